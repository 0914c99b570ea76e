"""A recurrent network over a clip's frames, with attention pooling.

After Parthasarathy, Lotfian and Busso (2017) for the ranker, and Mirsamadi, Barsoum and Zhang (2017) for the pooling.
"""

import torch
from torch import Tensor, nn

from qapref.models.base import Model, ModelSpec

_CELLS = {"gru": nn.GRU, "lstm": nn.LSTM}


class Recurrent(Model):
    """A bidirectional GRU or LSTM over steps of `stride` stacked frames, with attention pooling for each output.

    The directions are separate modules, and each reads a clip before its padding. Packed sequences would do the same,
    but without the fused kernels. Submodule names are tensor names in stored rankers.
    """

    max_grad_norm = 1.0

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        settings = spec.settings
        hidden_size = settings["hidden"]

        def create_recurrent_layers() -> nn.ModuleList:
            cell = _CELLS[settings["cell"]]
            return nn.ModuleList(
                cell(2 * hidden_size, hidden_size, batch_first=True) for _ in range(settings["layers"])
            )

        self._stride = settings["stride"]
        self.dropout = nn.Dropout(settings["dropout"])
        self.steps = nn.Sequential(
            nn.Linear(self._stride * spec.width, 2 * hidden_size), nn.LayerNorm(2 * hidden_size), nn.GELU()
        )
        self.onward = create_recurrent_layers()
        self.backward = create_recurrent_layers()
        self.attention = nn.Linear(2 * hidden_size, spec.output_count, bias=False)
        self.values = nn.Linear(2 * hidden_size, spec.output_count)

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        frames = nn.functional.pad(frames, (0, 0, 0, -frames.shape[1] % self._stride))
        states = self.steps(frames.reshape(len(frames), frames.shape[1] // self._stride, -1)).float()
        step_indices = torch.arange(states.shape[1], device=states.device)
        last_step = (lengths[:, None] - 1) // self._stride
        clip_indices = torch.arange(len(states), device=states.device)[:, None]
        # An index that reverses each clip's steps, and leaves its padding at the end.
        reversal = clip_indices, torch.where(step_indices <= last_step, last_step - step_indices, step_indices)
        with torch.autocast(states.device.type, enabled=False):
            for forward_layer, backward_layer in zip(self.onward, self.backward, strict=True):
                states = self.dropout(states)
                states = torch.cat([forward_layer(states)[0], backward_layer(states[reversal])[0][reversal]], dim=2)
            states = self.dropout(states)
            is_padding = (step_indices > last_step)[..., None]
            attention_weights = self.attention(states).masked_fill(is_padding, -torch.inf).softmax(1)
            return (attention_weights * self.values(states)).sum(1).T
