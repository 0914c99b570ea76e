"""Estimates of each model's size, computed without torch, for a training job's memory and time requests."""

from typing import NamedTuple

from qapref.config.training import FineTuneSettings, MlpSettings, RecurrentSettings

ACTIVATIONS_MB = 2000  # of one training step on frames; the model bounds the frames that keep activations
_MB_PER_TRAINED_WEIGHT = 32e-6  # with its gradient, the optimizer's state and copies


class EncoderShape(NamedTuple):
    width: int
    feed_forward_width: int
    layer_count: int  # of the layers in use

    @property
    def weights_mb(self) -> float:
        """The size in MB of the encoder's weights in float32, estimated from its shape."""
        layer_width = 4 * self.width + 2 * self.feed_forward_width
        return 4e-6 * (self.layer_count * layer_width + 12 * self.width) * self.width


class ModelInput(NamedTuple):
    width: float  # of a vector or a frame
    attribute_count: int
    encoder: EncoderShape  # of the first feature set, if that has an encoder


class ModelSize(NamedTuple):
    multiply_adds: float  # of the forward pass, per vector or frame
    memory_mb: float  # in training, without the inputs


def estimate_mlp_size(settings: MlpSettings, model_input: ModelInput) -> ModelSize:
    network_weight_count = settings.hidden * (model_input.width + settings.hidden * settings.layers)
    weight_count = model_input.attribute_count * network_weight_count
    return ModelSize(weight_count, _MB_PER_TRAINED_WEIGHT * weight_count)


def estimate_recurrent_size(settings: RecurrentSettings, model_input: ModelInput) -> ModelSize:
    recurrent_width = 12 * settings.hidden * settings.layers // settings.stride
    multiply_adds = 2 * settings.hidden * (model_input.width + recurrent_width)
    return ModelSize(multiply_adds, _MB_PER_TRAINED_WEIGHT * multiply_adds * settings.stride + ACTIVATIONS_MB)


def estimate_fine_tune_size(settings: FineTuneSettings, model_input: ModelInput) -> ModelSize:
    encoder = model_input.encoder
    tuned_count = encoder.layer_count if settings.tuned_layers == "all" else settings.tuned_layers
    layer_weight_count = (4 * encoder.width + 2 * encoder.feed_forward_width) * encoder.width
    memory_mb = 1.3 * encoder.weights_mb + 2 * ACTIVATIONS_MB  # the backward pass doubles the activations
    return ModelSize(min(tuned_count, encoder.layer_count) * layer_weight_count, memory_mb)
