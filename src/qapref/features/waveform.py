"""The identity extractor, for models that take raw waveforms. Samples are stored as frames of width 1."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # job planning imports this module
    import numpy as np

SAMPLES_PER_FRAME = 320  # an encoder's 20 ms frame, the unit of batch size limits


class WaveformExtractor:
    def __init__(self) -> None:
        self.names = ["sample"]

    def __call__(self, signal: np.ndarray) -> np.ndarray:
        return signal[:, None]
