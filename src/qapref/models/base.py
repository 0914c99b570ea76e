"""The model interface of the training loop and the ranker. A subclass needs only `__init__` and `forward`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn

from qapref.errors import QaprefError
from qapref.models.fitted_model import FittedModel

if TYPE_CHECKING:
    from qapref.config.features import FeatureSet


class ModelSpec(NamedTuple):
    """The arguments from which a model is constructed, in training and again in a ranker."""

    output_count: int
    width: int  # of an input vector or frame
    settings: Mapping[str, Any]  # the study-file keys of this model type
    features: Sequence[FeatureSet] = ()  # with pinned encoder revisions
    full_width: int | None = None  # of the features, if the inputs are coordinates in a `TrainingSubspace`


class Model(nn.Module):
    """`forward` takes a batch of its inputs (see models/batching.py), and returns float32 scores [outputs, clips].

    In training it may return [heads, outputs, clips], for a loss on each head.
    A clip's scores must not depend on other clips in the batch, or on padding. Use torch's global random generator.
    """

    max_frames_per_pass = 16_000  # padding included. A vector counts as one frame.
    max_retained_frames = 200_000  # per step, whose activations stay in memory. The rest use gradient checkpointing.
    max_grad_norm: float | None = None  # for gradient clipping
    stops_per_output = (
        False  # early stopping for each output, which needs `set_active_outputs` and `get_weights_for_outputs`
    )
    checkpoint_seconds = 0.0  # the minimum interval between checkpoints, which are written at the end of an epoch

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()

    def calibrate(self, batches: Iterable[tuple[Tensor, ...]]) -> None:
        """Initialise buffers from `batches` of a few hundred train clips. Runs first, without dropout or gradients."""

    def warm_start(self, models: Sequence[FittedModel], attributes: Sequence[str], seed: int) -> None:
        """Initialise the weights from fitted `models` of the same architecture, to train on `attributes`."""
        raise NotImplementedError

    def get_parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        """Return AdamW's parameter groups: `params`, `lr` and optionally a decoupled `weight_decay`."""
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [{"params": trainable, "lr": learning_rate}]

    def get_learning_rate_factor(self, step: int, steps_per_epoch: int, epoch_count: int) -> float:
        """Return the factor on every learning rate at `step`, counted from 0 across epochs."""
        return 1.0

    def benefits_from_bfloat16(self) -> bool:
        """Whether `precision: auto` should train under autocast, on hardware that has bfloat16."""
        return False

    def get_trainable_state(self) -> dict[str, Tensor]:
        """Return the state dict without frozen parameters, as checkpoints and rankers store it."""
        parameters = self.named_parameters(remove_duplicate=False)
        frozen_names = {name for name, parameter in parameters if not parameter.requires_grad}
        return {name: tensor for name, tensor in self.state_dict().items() if name not in frozen_names}

    def load_trainable_state(self, saved_state: Mapping[str, Tensor]) -> None:
        """Load a result of `get_trainable_state`. Raise `QaprefError` if its names or shapes differ."""
        state = self.get_trainable_state()
        expected_shapes = {name: tensor.shape for name, tensor in state.items()}
        if {name: tensor.shape for name, tensor in saved_state.items()} != expected_shapes:
            raise QaprefError("The saved weights do not match this version of the model. Run the study again.")
        for name, tensor in state.items():
            tensor.detach().copy_(saved_state[name])

    def get_weights_for_outputs(self, output_indices: Sequence[int]) -> dict[str, Tensor]:
        """Return the tensors needed to compute the outputs at `output_indices`."""
        return self.get_trainable_state()

    def set_active_outputs(self, output_indices: Sequence[int]) -> None:
        """Restrict later forward passes to the outputs at `output_indices`."""
