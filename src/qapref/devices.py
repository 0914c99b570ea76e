"""Selection of the CPU or a GPU. torch is imported only when a GPU may be used."""

import math
import warnings
from functools import cache
from typing import TYPE_CHECKING, Literal

from qapref.errors import QaprefError
from qapref.progress import log_message

if TYPE_CHECKING:
    import torch

Device = Literal["auto", "cpu", "cuda"]

_NO_GPU_MESSAGE = "PyTorch finds no GPU here"
_RESERVED_BYTES = 1.5e9  # for a model, its optimizer state and its activations


@cache
def select_device(requested_device: str) -> Literal["cpu", "cuda"]:
    """Resolve `requested_device`, which is `auto`, `cpu` or `cuda`, to `cpu` or `cuda`.

    `auto` selects a working GPU, and logs once why it falls back from one that fails.
    """
    if requested_device not in ("auto", "cpu", "cuda"):
        raise QaprefError(f"The device {requested_device!r} is not known. Choose from: auto, cpu, cuda.")
    if requested_device == "cpu":
        return "cpu"
    if (problem := find_gpu_problem()) is None:
        return "cuda"
    if requested_device == "cuda":
        raise QaprefError(
            f"The device is set to cuda, but {problem}. Set it to auto, or use a GPU with a PyTorch built for it."
        )
    if problem != _NO_GPU_MESSAGE:
        log_message(f"Using the CPU, because {problem}.")
    return "cpu"


def find_gpu_problem() -> str | None:
    """Return the reason why no GPU is usable, or None. A test kernel checks that PyTorch supports the GPU."""
    import torch

    with warnings.catch_warnings(record=True) as caught_warnings:  # an outdated driver causes only a warning
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            return (
                f"PyTorch cannot start CUDA ({_get_first_line(caught_warnings[0].message)})"
                if caught_warnings
                else _NO_GPU_MESSAGE
            )
        try:
            torch.ones(1, device="cuda").add(1).item()
        except RuntimeError as error:
            return f"PyTorch {torch.__version__} cannot run on this GPU ({_get_first_line(error)})"
    return None


def _get_first_line(message: object) -> str:
    return str(message).strip().partition("\n")[0]


def get_available_device_bytes(device: torch.device) -> float:
    """Return the bytes of memory on `device` that are available for input data. It is infinite for the CPU."""
    import torch

    return torch.cuda.mem_get_info(device)[0] - _RESERVED_BYTES if device.type == "cuda" else math.inf


def copy_to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return `tensor` on `device`, copied asynchronously through pinned memory."""
    return (tensor.pin_memory() if tensor.is_cpu and device.type == "cuda" else tensor).to(device, non_blocking=True)


def supports_bfloat16(device: str) -> bool:
    """Return whether `device`, `cpu` or `cuda`, has native bfloat16 instructions."""
    import torch

    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
