"""Acoustic signatures, which identify a clip whose samples differ: after a decoder upgrade, a codec or a gain.

A signature has 32 bytes: 16 magnitudes of the power envelope's spectrum, and 16 band amplitudes. Both are relative to
the total power and have no phase, so gain, delay and silent padding do not change them, and no speech can be recovered.
Rankers and search results store signatures: a change to `compute_signature` makes the stored ones useless.
"""

import numpy as np
import polars as pl
import soxr

SIGNATURE_BYTES = 32

_SAMPLE_RATE, _FRAME_SAMPLES, _HOP_SAMPLES = 8_000, 256, 128
_WINDOW = np.sin(np.pi * (np.arange(_FRAME_SAMPLES) + 0.5) / _FRAME_SAMPLES).astype(np.float32)
_BAND_EDGES = np.array([4, 7, 10, 13, 17, 21, 26, 31, 37, 44, 51, 59, 68, 78, 88, 98, 109])  # FFT bins, 125 to 3,400 Hz
_MODULATION_HERTZ = 0.75 * np.arange(1, 17)
_BLOCK_PAIRS = 1 << 19  # compared at once
_MAX_DISTANCE = 18.0  # Euclidean; codecs move a signature by up to 16, and distinct utterances are 45 or more apart
_MIN_ENVELOPE_DISTANCE = 30.0  # from a constant envelope; noises that match one another have up to 25


def compute_signature(mono: np.ndarray, sample_rate: int) -> bytes | None:
    """Return the signature of the finite waveform `mono`, or None if it has no power between 125 and 3,400 Hz."""
    signal = soxr.resample(np.float32(mono / (np.abs(mono).max() or 1)), sample_rate, _SAMPLE_RATE)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(signal, _FRAME_SAMPLES), _FRAME_SAMPLES)[::_HOP_SAMPLES]
    bin_powers = np.abs(np.fft.rfft(frames * _WINDOW)[:, : _BAND_EDGES[-1]]) ** 2
    powers = np.add.reduceat(bin_powers, _BAND_EDGES[:-1], axis=1)
    if not (total_power := powers.sum()):
        return None
    phases = 2 * np.pi * np.outer(_MODULATION_HERTZ, np.arange(len(powers)) * _HOP_SAMPLES / _SAMPLE_RATE)
    modulations = np.abs((np.exp(1j * phases) * powers.sum(axis=1)).sum(axis=1)) / total_power
    return np.rint(255 * np.r_[modulations, np.sqrt(powers.sum(axis=0) / total_power)]).astype(np.uint8).tobytes()


def stack_signatures(signatures: pl.Series) -> np.ndarray:
    """Return the non-null `signatures` as uint8 [clips, SIGNATURE_BYTES]."""
    return np.frombuffer(b"".join(signatures.drop_nulls()), np.uint8).reshape(-1, SIGNATURE_BYTES)


def mask_stationary_signatures(signatures: pl.Series) -> pl.Series:
    """Return `signatures` with null for each clip whose power is nearly constant while it sounds, such as noise.

    Such an envelope's spectrum is |sinc(frequency * duration)|, so independent clips of one duration would match. An
    impulse is the limit of a short duration. Stored signatures suffice for this test.
    """
    from scipy.spatial import KDTree

    constant_spectra = 255 * np.abs(np.sinc(np.outer(np.arange(0, 10, 0.005), _MODULATION_HERTZ)))
    distances, _ = KDTree(constant_spectra).query(
        stack_signatures(signatures)[:, : len(_MODULATION_HERTZ)], distance_upper_bound=_MIN_ENVELOPE_DISTANCE
    )
    return signatures.clone().scatter(signatures.is_not_null().arg_true().filter(np.isfinite(distances)), None)


def match_signatures(queries: pl.Series, references: np.ndarray, max_distance: float = _MAX_DISTANCE) -> pl.DataFrame:
    """Return the index pairs (`query`, `reference`) of the `queries` and `references` that are the same clip.

    `references` is a result of `stack_signatures`. A null query matches nothing. `max_distance` is Euclidean.
    """
    query_indices = queries.is_not_null().arg_true().to_numpy()
    query_vectors, reference_vectors = stack_signatures(queries).astype(np.float32), references.astype(np.float32)
    # |q - r|² ≤ d² is rearranged around one matrix product. All terms are small enough to be exact in float32.
    thresholds = ((query_vectors**2).sum(axis=1, keepdims=True) - max_distance**2) / 2
    offsets = (reference_vectors**2).sum(axis=1) / 2
    pairs = [np.empty((2, 0), np.uint32)]
    block_rows = 1 + _BLOCK_PAIRS // max(1, len(references))
    for block_start in range(0, len(query_vectors), block_rows):
        block = slice(block_start, block_start + block_rows)
        is_close = query_vectors[block] @ reference_vectors.T - offsets >= thresholds[block]
        rows, columns = np.unravel_index(np.flatnonzero(is_close), is_close.shape)
        pairs.append(np.array([query_indices[block][rows], columns], np.uint32))
    return pl.DataFrame(dict(zip(("query", "reference"), np.hstack(pairs), strict=True)))
