"""Converts weights published as pytorch_model.bin to safetensors. Nothing else in qapref reads a pickle."""

import pickle
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path

from qapref.errors import QaprefError
from qapref.storage.atomic_write import write_atomically


def convert_to_safetensors(config_paths: Sequence[Path], pickle_paths: Sequence[Path], output_path: Path) -> None:
    """Write the tensors of `pickle_paths` to `output_path`, after copying `config_paths` into its directory."""
    import torch
    from safetensors.torch import save_file

    tensors: dict[str, torch.Tensor] = {}
    for path in pickle_paths:
        try:
            with warnings.catch_warnings(action="ignore"):
                state_dict = torch.load(path, map_location="cpu", weights_only=True)  # builds tensors, and runs no code
            # Each is copied, since safetensors refuses tied weights, and dropped, so that none is held twice.
            tensors |= {name: state_dict.pop(name).detach().contiguous().clone() for name in list(state_dict)}
        except pickle.UnpicklingError, AttributeError, TypeError:
            raise QaprefError(
                f"{path} holds something other than weights, and qapref runs no code from a model. Download it again, "
                "or give a directory written by `save_pretrained`."
            ) from None
        except RuntimeError, EOFError, LookupError, ValueError, OSError:
            raise QaprefError(f"{path} is damaged. Download or save it again.") from None
    for path in config_paths:
        with write_atomically(output_path.with_name(path.name)) as temporary_path:
            shutil.copyfile(path, temporary_path)
    with write_atomically(output_path) as temporary_path:
        save_file(tensors, temporary_path, {"format": "pt"})
