"""Prepacks an encoder's linear weights into oneDNN's layout. By default torch repacks them for every clip."""

import ctypes
import mmap
from collections.abc import Collection

import torch
from torch import Tensor, nn

_TYPICAL_FRAME_COUNT = 128  # the input size for which oneDNN chooses the layout


class _PackedLinear(nn.Module):
    """An inference-only copy of `linear` with prepacked weights of `dtype`."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self._bias = None if linear.bias is None else linear.bias.detach().to(dtype)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().to(dtype), _TYPICAL_FRAME_COUNT)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs.to(self._dtype), self._weight, self._bias, "none", [], "")


def prepack_linear_layers(module: nn.Module, bfloat16_names: Collection[str] = ()) -> None:
    """Replace the linear layers of `module` with prepacked ones, in bfloat16 if their name is in `bfloat16_names`.

    Each original layer's memory is released at once, so only one is ever held twice, and it becomes unusable.
    """
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return
    for name, child in module.named_children():
        if not isinstance(child, nn.Linear):
            prepack_linear_layers(child, bfloat16_names)
        elif type(module).__name__ != "WavLMAttention":  # reads its layers' weights directly
            setattr(module, name, _PackedLinear(child, torch.bfloat16 if name in bfloat16_names else torch.float32))
            _release_memory_pages(child.weight)


def _release_memory_pages(weight: Tensor) -> None:
    """Free the pages of a discarded `weight`. File-mapped pages otherwise stay while the mapping has any user."""
    if hasattr(mmap, "MADV_DONTNEED") and weight.is_contiguous():
        start_address = weight.data_ptr() + -weight.data_ptr() % mmap.PAGESIZE
        byte_count = (weight.data_ptr() + weight.nbytes - start_address) // mmap.PAGESIZE * mmap.PAGESIZE
        if byte_count > 0:
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start_address), ctypes.c_size_t(byte_count), mmap.MADV_DONTNEED)
