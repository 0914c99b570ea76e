"""The `Extractor` protocol, and the factory that creates the extractor of a feature set."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from qapref.config.features import FeatureSet
from qapref.errors import QaprefError
from qapref.features.waveform import WaveformExtractor


class Extractor(Protocol):
    names: list[str]  # of the features, one per column

    def __call__(self, signal: np.ndarray) -> np.ndarray:
        """Return the float32 vector, or frames [frames, width], of a `signal` from `resample_and_limit_waveform`."""
        ...


def extract_features(extractor: Extractor, signals: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the features of each of `signals`, in order. An encoder on a GPU reads ahead to form batches."""
    if hasattr(extractor, "extract_batched"):
        return extractor.extract_batched(signals)
    return map(extractor, signals)


def create_extractor(feature_set: FeatureSet, device: str = "auto") -> Extractor:
    """Return the extractor that computes `feature_set`. Only encoders use `device` (auto, cpu or cuda)."""
    if feature_set.waveform:
        return WaveformExtractor()
    if feature_set.opensmile:
        from qapref.features.opensmile import SmileExtractor, SmileFrameExtractor

        return (SmileFrameExtractor if feature_set.frames else SmileExtractor)(feature_set.opensmile)
    if feature_set.encoder:
        from qapref.features.encoder import EncoderExtractor, EncoderFrameExtractor

        return (EncoderFrameExtractor if feature_set.frames else EncoderExtractor)(feature_set, device)
    raise QaprefError(f"{feature_set.table} holds precomputed vectors, which qapref cannot compute from audio.")
