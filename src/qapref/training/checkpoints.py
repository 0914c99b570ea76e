"""The training state at the end of an epoch, from which a killed job resumes."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from qapref.storage.atomic_write import write_atomically


class Checkpoint(NamedTuple):
    tensors: dict[str, dict[str, Tensor]]  # by component, such as the model or the optimizer, and name
    metadata: dict[str, Any]  # JSON-serializable

    def write(self, path: Path) -> None:
        flat_tensors = {
            f"{component}/{name}": tensor.cpu().contiguous()
            for component, state in self.tensors.items()
            for name, tensor in state.items()
        }
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(save(flat_tensors, {"about": json.dumps(self.metadata)}))

    @classmethod
    def read(cls, path: Path) -> Checkpoint | None:
        """Return the checkpoint at `path`, or None if the file is missing or damaged."""
        tensors: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(path, "pt") as file:
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    component, _, name = key.partition("/")
                    tensors.setdefault(component, {})[name] = file.get_tensor(key).clone()
                return cls(tensors, json.loads(file.metadata()["about"]))
        except FileNotFoundError, SafetensorError, ValueError:
            return None
