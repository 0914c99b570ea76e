"""A cheap approximation of attention to the silent padding that Whisper expects after a clip (the key `silence`).

Whisper was trained on clips padded to 30 seconds, and its upper layers use the padding as an attention sink. The
padding's keys and values hardly depend on the clip. So padding is encoded once and clustered, and each head attends to
a few centroids instead: a cluster's mean key and value, weighted by its size.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.functional import one_hot, scaled_dot_product_attention

from qapref.audio.loading import SAMPLE_RATE
from qapref.features.whisper import create_whisper_forward
from qapref.storage.atomic_write import write_atomically

_CENTROID_COUNT = 16  # per head
_KMEANS_ITERATIONS = 4
_CLIP_FRAMES = 200  # the first four seconds, which a clip would occupy, are not clustered
_TENSOR_NAMES = ("keys", "values", "log_sizes")


class PaddingAttention(nn.Module):
    """One layer's self-attention, over the clip's frames and the padding centroids."""

    def __init__(self, attention: Any, centroids: list[Tensor], stride: int) -> None:
        """`centroids` are in the order of `_TENSOR_NAMES`. `stride` is the number of clip frames averaged into one."""
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj = attention.q_proj, attention.k_proj, attention.v_proj
        self.out_proj = attention.out_proj
        keys, values, log_sizes = centroids
        self.keys = nn.Buffer(keys[None], persistent=False)
        self.values = nn.Buffer(values[None], persistent=False)
        self.log_sizes = nn.Buffer(log_sizes[None, :, None] - float(np.log(stride)), persistent=False)

    def forward(self, hidden_states: Tensor, attention_mask: Tensor | None = None, **_: object) -> tuple[Tensor, None]:
        clip_count, frame_count = hidden_states.shape[:2]
        head_count = self.keys.shape[1]
        query = _split_attention_heads(self.q_proj(hidden_states), head_count)
        key = _split_attention_heads(self.k_proj(hidden_states), head_count)
        value = _split_attention_heads(self.v_proj(hidden_states), head_count)
        bias = hidden_states.new_zeros(frame_count) if attention_mask is None else attention_mask

        def append_centroids(clip_tensor: Tensor, centroid_tensor: Tensor, dim: int) -> Tensor:
            return torch.cat([clip_tensor.to(query), centroid_tensor.to(query).expand(clip_count, -1, -1, -1)], dim)

        key = append_centroids(key, self.keys, 2)
        value = append_centroids(value, self.values, 2)
        bias = append_centroids(bias.expand(clip_count, head_count, 1, frame_count), self.log_sizes, 3)
        return self.out_proj(scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2)), None


def add_padding_attention(model: Any, revision: str, halve_after: int | None) -> None:
    """Replace the self-attention of every layer of a Whisper `model`, still on the CPU, with `PaddingAttention`.

    The centroids are stored in the Hugging Face cache, by `revision` and layer count.
    """
    from huggingface_hub.constants import HF_ASSETS_CACHE

    layers = model.encoder.layers
    path = Path(HF_ASSETS_CACHE, "qapref", "silence", f"{revision}-{len(layers)}-v1.safetensors")
    try:
        centroids = load_file(path)
    except OSError, SafetensorError:
        centroids = _compute_padding_centroids(model)
        with suppress(OSError), write_atomically(path) as temporary_path:
            temporary_path.write_bytes(save(centroids))
    for layer_index, layer in enumerate(layers):
        stride = 2 if halve_after is not None and layer_index >= halve_after else 1
        layer_centroids = [centroids[f"{layer_index}.{name}"] for name in _TENSOR_NAMES]
        layer.self_attn = PaddingAttention(layer.self_attn, layer_centroids, stride)


@torch.no_grad()
def _compute_padding_centroids(model: Any) -> dict[str, Tensor]:
    """Return the centroids of the padding after a short tone, named `<layer index>.<one of _TENSOR_NAMES>`.

    The tone is needed because Whisper floors a spectrogram at 80 dB below its peak.
    """
    signal = np.zeros(30 * SAMPLE_RATE, np.float32)
    signal[:400] = 0.3 * np.sin(0.3 * np.arange(400))
    attentions = [layer.self_attn for layer in model.encoder.layers]
    padding_outputs: dict[nn.Module, Tensor] = {}

    def record_padding_output(projection: nn.Module, _: object, output: Tensor) -> None:
        padding_outputs[projection] = output[:, _CLIP_FRAMES:]

    hooks = [
        projection.register_forward_hook(record_padding_output)
        for attention in attentions
        for projection in (attention.k_proj, attention.v_proj)
    ]
    create_whisper_forward(model)([signal])
    for hook in hooks:
        hook.remove()
    centroids = {}
    for layer_index, attention in enumerate(attentions):
        keys = _split_attention_heads(padding_outputs[attention.k_proj], attention.num_heads)[0]
        values = _split_attention_heads(padding_outputs[attention.v_proj], attention.num_heads)[0]
        for name, tensor in zip(_TENSOR_NAMES, _cluster_attention_keys(keys, values), strict=True):
            centroids[f"{layer_index}.{name}"] = tensor.contiguous()
    return centroids


def _cluster_attention_keys(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Cluster each head's `keys` [heads, frames, width] by k-means. Return the mean keys, mean `values` and log sizes.

    Farthest-point initialisation gives an outlying key its own cluster.
    """
    centroids = keys[:, :1]
    while centroids.shape[1] < _CENTROID_COUNT:
        farthest = torch.cdist(keys, centroids).amin(2).argmax(1)
        centroids = torch.cat([centroids, keys.take_along_dim(farthest[:, None, None], 1)], 1)
    for _ in range(_KMEANS_ITERATIONS):
        membership = one_hot(torch.cdist(keys, centroids).argmin(2), _CENTROID_COUNT).float().mT
        mean_weights = membership / membership.sum(2, keepdim=True).clamp(min=1)
        centroids = mean_weights @ keys
    return centroids, mean_weights @ values, membership.sum(2).log()


def _split_attention_heads(values: Tensor, head_count: int) -> Tensor:
    """Reshape `values` [clips, frames, width] to [clips, heads, frames, width / heads]."""
    return values.unflatten(-1, (head_count, -1)).transpose(1, 2)
