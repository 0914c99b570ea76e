"""The keys of `training`: those of the training loop, and those of each model and loss."""

from typing import Annotated, Literal

from pydantic import Field

from qapref.config.base_model import Section
from qapref.devices import Device

Epochs = Annotated[int, Field(ge=1)]
BatchSize = Annotated[int, Field(ge=2, le=8192)]
LearningRate = Annotated[float, Field(gt=0)]
Depth = Annotated[int, Field(ge=0, le=16)]
Width = Annotated[int, Field(ge=1, le=8192)]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]


class PairsSettings(Section):
    pairs: int | None = Field(None, ge=1, le=50_000_000)
    """Pairs per epoch under `sampling: pairs` (default 200,000), or in total for `ranksvm` (default 10,000)."""


class RankNetSettings(Section):
    sigma: float = Field(1.0, gt=0)
    """RankNet's σ."""


class LoopSettings(PairsSettings):
    """The settings of the training loop. A subclass adds one model's keys, and may override these defaults."""

    epochs: Epochs | None = None
    """The maximum. Default: 100, and [more for a small corpus](methods.md#learning-rate-and-early-stopping)."""
    patience: Epochs | None = None
    """Early stopping: the number of epochs without a better τ on dev. Default: 10, and more for a small corpus."""
    sampling: Literal["blocks", "pairs"] = "blocks"
    """`blocks` uses every labelled pair within a batch of clips; `pairs` is the papers' literal recipe."""
    batch: BatchSize | None = None
    """The batch size in clips or pairs. Default: 128 pairs, or 64–512 clips by the size of the corpus."""
    learning_rate: LearningRate | None = None
    """Adam's learning rate. Default: 1e-4, and more for a large batch or few features."""
    fixed_pairs: bool = False
    """Sample the `pairs` once, instead of every epoch."""
    balance: bool = False
    """Oversample smaller corpora: repeat each by the square root of the largest corpus's size over its own."""
    device: Device = "auto"
    """`auto` uses a GPU if one is available."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The precision of matrix products in training. `auto` uses bfloat16 where the hardware supports it."""

    def has_equal_common_fields(self, other: LoopSettings) -> bool:
        """Return whether every field that `other` also has is equal in both."""
        return all(getattr(other, key, value) == value for key, value in self)


class MlpSettings(LoopSettings):
    layers: Depth = 2
    """Hidden layers."""
    hidden: Width = 256
    """Units in each hidden layer."""
    activation: Literal["relu", "sigmoid"] = "relu"
    """The activation function of the hidden layers."""
    dropout: DropoutRate = 0.5
    """Dropout between the hidden layers."""
    input_dropout: DropoutRate | Literal["auto"] = 0.0
    """Dropout of the input features. `auto` is the rate that leaves 2,000 of them, and at most 0.8."""
    shared: bool = False
    """Share the hidden layers among the attributes, with one output each. No effect on sampled pairs."""
    altered_copies: int = Field(0, ge=0, le=16)
    """Data augmentation: also train on this many [copies of each clip](features.md#augmentation) with noise,
    reverberation and codecs."""


class RecurrentSettings(LoopSettings):
    epochs: Epochs = 40
    patience: Epochs = 6
    batch: BatchSize = 32
    learning_rate: LearningRate = 1e-3
    layers: Depth = 1
    hidden: Width = 64
    dropout: DropoutRate = 0.3
    cell: Literal["lstm", "gru"] = "lstm"
    """The recurrent cell."""
    stride: int = Field(4, ge=1, le=100)
    """Frames per recurrent step. openSMILE gives 100 per second, and an encoder 50."""


class FineTuneSettings(LoopSettings):
    epochs: Epochs = 3
    patience: Epochs = 3
    batch: BatchSize = 32
    learning_rate: LearningRate = 1e-3
    tuned_layers: Annotated[int, Field(ge=1)] | Literal["all"] = 4
    """The number of top encoder layers to fine-tune. The frozen layers below run only once per clip. `all` also
    trains the convolutions, from the waveform."""
    lora_rank: int = Field(16, ge=1, le=256)
    """The rank of each LoRA adapter."""
