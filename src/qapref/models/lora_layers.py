"""An encoder's top layers, with LoRA adapters (Hu et al., 2022) as their only trainable weights."""

import warnings

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.helpers import disable_input_dtype_casting
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from qapref.config.features import FeatureSet
from qapref.features.encoder import WINDOW_FRAMES, count_frozen_layers, load_encoder
from qapref.features.encoder_download import locate_or_download_encoder
from qapref.features.wav2vec import WAVLM_MASK_WARNING, Wav2VecFrontend, get_hidden_states
from qapref.features.whisper import WhisperFrontend

_ATTENTION_MODULES = ["q_proj", "k_proj", "v_proj", "out_proj"]
_FEED_FORWARD_MODULES = ["fc1", "fc2", "intermediate_dense", "output_dense"]
_CONVOLUTION_MEMORY_FACTOR = 32  # wav2vec's convolutions run at up to 64 steps a frame
_FRONTEND_MODULE_PATTERN = r"conv[12]|convolutions\..*\.conv|projection\.projection"


class TunedLayers(nn.Module):
    """The tuned layers of `feature_set`'s encoder, with LoRA adapters of `rank`, which initially change no output.

    If the input is the waveform, `front` holds the modules before the first layer, with adapters on its convolutions.
    Submodule names are tensor names in stored rankers.
    """

    def __init__(self, feature_set: FeatureSet, rank: int) -> None:
        super().__init__()
        with torch.random.fork_rng([]):  # loading may initialise random weights that it then discards
            model = load_encoder(feature_set, feature_set.layers)
        self.frozen_layer_count = count_frozen_layers(feature_set)
        self.window_frames = WINDOW_FRAMES // (1 if feature_set.halve_after is None else 2)
        self.width = model.config.hidden_size
        self.layers = model.encoder.layers[self.frozen_layer_count :]
        # WavLM's first layer holds the position bias of all layers. Its attention reads weights directly, not adapters.
        self.positions = model.encoder.layers[0].attention if model.config.model_type == "wavlm" else None
        target_modules = _FEED_FORWARD_MODULES + _ATTENTION_MODULES if self.positions is None else _FEED_FORWARD_MODULES
        for module in self.layers.modules():
            if type(module) is nn.Linear:
                module.__class__ = _FrozenLinear
        _inject_lora(self.layers, target_modules, rank)
        self.front: nn.Module | None = None
        self.frontend_units = 0  # the width of a transformer layer whose activations take as much memory as `front`
        if feature_set.waveform:
            if model.config.model_type == "whisper":
                self.front = WhisperFrontend(model)
                self.frontend_units = self.width
            else:
                self.front = Wav2VecFrontend(model, locate_or_download_encoder(feature_set)[0])
                self.frontend_units = _CONVOLUTION_MEMORY_FACTOR * model.config.conv_dim[0]
            _inject_lora(self.front, _FRONTEND_MODULE_PATTERN, rank)

    def forward(self, hidden_states: Tensor, frame_mask: Tensor, *, recompute: bool = False) -> list[Tensor]:
        """Return each layer's output for `hidden_states` [windows, frames, width]. `frame_mask` is False for padding.

        `recompute` enables gradient checkpointing: only these outputs are kept, and each layer runs again in backward.
        """
        attention_arguments = self._create_attention_arguments(frame_mask)
        outputs = []
        for layer in self.layers:
            if recompute:
                hidden_states = checkpoint(_run_layer, layer, hidden_states, attention_arguments, use_reentrant=False)
            else:
                hidden_states = _run_layer(layer, hidden_states, attention_arguments)
            outputs.append(hidden_states)
        return outputs

    def embed_waveforms(self, signals: list[Tensor], *, recompute: bool = False) -> list[Tensor]:
        """Return the first layer's input for each of `signals`. `recompute` checkpoints each signal's gradient."""
        assert self.front
        if recompute:
            return [checkpoint(self.front, [signal], use_reentrant=False)[0] for signal in signals]
        return self.front(signals)

    def _create_attention_arguments(self, frame_mask: Tensor) -> dict[str, Tensor]:
        """Return a layer's keyword arguments for `frame_mask`: the attention mask and, for WavLM, position bias."""
        if self.positions is None:
            return {"attention_mask": frame_mask.float().log()[:, None, None]}
        window_count, frame_count = frame_mask.shape
        bias = self.positions.compute_bias(frame_count, frame_count).repeat(window_count, 1, 1)
        return {"attention_mask": frame_mask, "position_bias": bias}


class _FrozenLinear(nn.Linear):
    """A linear layer that runs CPU inference through oneDNN, which in float32 is faster than MKL on AMD processors."""

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not (inputs.is_cpu and torch.backends.mkldnn.is_available()):
            return super().forward(inputs)
        return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), self.weight, self.bias, "none", [], "")


def _inject_lora(module: nn.Module, target_modules: list[str] | str, rank: int) -> None:
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=target_modules), module)


def _run_layer(layer: nn.Module, hidden_states: Tensor, attention_arguments: dict[str, Tensor]) -> Tensor:
    # Under autocast, peft would copy each input to float32 only for it to be cast back.
    with disable_input_dtype_casting(layer), warnings.catch_warnings():
        warnings.filterwarnings("ignore", WAVLM_MASK_WARNING)
        output = layer(hidden_states, **attention_arguments)
    return get_hidden_states(output)
