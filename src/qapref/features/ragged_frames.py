"""Variable-length frame sequences, packed as float16 and unpacked one batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from qapref.features.standardization import MAX_Z_SCORE, Standardizer

_SAMPLE_FRAME_COUNT = 50_000  # for fitting a `Standardizer`


def pack_frames_as_float16(frames: np.ndarray) -> np.ndarray:
    """Return `frames` as float16 [1 + frames, width], whose first row holds each column's base-2 exponent.

    Values keep three significant digits over openSMILE's range of 1e-9 to 1e13. Non-finite values become 0.

    >>> packed = pack_frames_as_float16(np.array([[2.0**40, 0.5], [-(2.0**30), np.nan]]))
    >>> unpack_frames(packed).tolist() == [[2**40, 0.5], [-(2**30), 0]]
    True
    """
    frames = np.nan_to_num(np.asarray(frames, np.float32), posinf=0, neginf=0)
    exponents = (np.frexp(np.abs(frames).max(axis=0))[1] - 15).clip(min=-100)
    return np.vstack([exponents, np.ldexp(frames, -exponents)], dtype=np.float16, casting="unsafe")


def unpack_frames(packed: np.ndarray, frame_indices: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Invert `pack_frames_as_float16`, returning the frames at `frame_indices` as float32."""
    return packed[1:][frame_indices] * np.exp2(packed[0], dtype=np.float32)


@dataclass(frozen=True)
class RaggedFrames:
    """The frames of many clips, with feature sets concatenated by column and subsampled to the lowest frame rate."""

    packed: Sequence[Sequence[np.ndarray]]  # by feature set and clip; they may be views of mapped files
    width: int
    standardizer: Standardizer | None = None

    @classmethod
    def from_arrays(cls, frames_by_set: Sequence[Sequence[np.ndarray]]) -> Self:
        """Pack arrays [frames, width], indexed by feature set and clip, with the same rounding as `FrameStore`."""
        return cls.from_packed([list(map(pack_frames_as_float16, clips)) for clips in frames_by_set])

    @classmethod
    def from_packed(cls, frames_by_set: Sequence[Sequence[np.ndarray]]) -> Self:
        return cls(frames_by_set, sum(clips[0].shape[1] for clips in frames_by_set))

    def __len__(self) -> int:
        return len(self.packed[0])

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, packed=[clips[rows] for clips in self.packed])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each clip's frame count at the lowest frame rate."""
        return np.array([min(map(len, arrays)) - 1 for arrays in zip(*self.packed, strict=True)], np.int64)

    def copy_with_standardizer(self, standardizer: Standardizer | None) -> Self:
        """Return a copy whose `build_padded_batch` applies `standardizer`."""
        return replace(self, standardizer=standardizer)

    def build_padded_batch(self, rows: np.ndarray) -> np.ndarray:
        """Return the standardised clips at `rows` as float32 [rows, max frames, width], padded with zeros."""
        lengths = self.lengths[rows]
        batch = np.zeros((len(rows), lengths.max(), self.width), np.float32)
        if self.standardizer:
            mean, gain = self.standardizer.mean.astype(np.float32), self.standardizer.gain.astype(np.float32)
        for batch_index, (row, length) in enumerate(zip(rows, lengths, strict=True)):
            clip_frames = np.concatenate(
                self._unpack_subsampled_frames(row, length), axis=1, out=batch[batch_index, :length]
            )
            if self.standardizer:
                clip_frames -= mean
                clip_frames *= gain
        return batch.clip(-MAX_Z_SCORE, MAX_Z_SCORE, out=batch) if self.standardizer else batch

    def sample_frames(self, rows: np.ndarray) -> np.ndarray:
        """Return unstandardised frames [frames, width]: about as many from each clip in `rows`, evenly spaced."""
        frames_per_clip = max(_SAMPLE_FRAME_COUNT // len(rows), 1)
        return np.vstack(
            [np.hstack(self._unpack_subsampled_frames(row, min(frames_per_clip, self.lengths[row]))) for row in rows]
        )

    def _unpack_subsampled_frames(self, row: int, length: int) -> list[np.ndarray]:
        """Return `length` evenly spaced frames of the clip at `row`, for each feature set."""
        return [
            unpack_frames(clips[row], _compute_evenly_spaced_indices(length, len(clips[row]) - 1))
            for clips in self.packed
        ]


def _compute_evenly_spaced_indices(count: int, total: int) -> np.ndarray | slice:
    """Return an index that selects `count` evenly spaced items out of `total`."""
    return slice(None) if count == total else (2 * np.arange(count) + 1) * total // (2 * count)
