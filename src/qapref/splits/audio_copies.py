"""Finds clips of which a re-encoded copy is in a later partition, such as a WAV file in train and its MP3 in test."""

from functools import cache

import numpy as np
import polars as pl
from scipy import fft

from qapref.audio.loading import SAMPLE_RATE, load_waveform
from qapref.audio.signatures import match_signatures, stack_signatures

_QUERY_BLOCK_ROWS = 512  # bounds the number of pairs in memory where all signatures match, as for stationary noise
_MAX_CANDIDATE_DISTANCE = 42.0  # between signatures; it admits codecs at about 10 kbit/s
_MIN_HERTZ, _MAX_HERTZ = 300, 3_400  # the band that every speech codec transmits
_SPECTRAL_FLOOR = 1e-8  # of the highest cross-power; weaker bins hold only leakage and rounding errors
_MIN_COHERENCE = 0.3  # copies at 10 kbit/s have 0.3 to 0.9, and independent noises of 0.1 s under 0.25


def detect_audio_copies_in_later_partitions(rows: pl.DataFrame) -> pl.Series:
    """Return whether each of `rows` has a copy with a higher `order` in the same `fold`.

    `rows` also has `signature`, `audio`, `start` and `end`. A row with a null `order` or `signature` is ignored. The
    nearest matching signature is only a candidate, which the two waveforms must confirm: all sustained vowels or noises
    of one kind have similar signatures.
    """
    clips = rows.select("fold", "order", "signature", "audio", "start", "end").with_row_index()
    clips = clips.drop_nulls(["order", "signature"])
    compute_interval_coherence = cache(
        lambda first, second: _compute_whitened_cross_correlation_peak(load_waveform(*first), load_waveform(*second))
    )
    is_copied = np.zeros(rows.height, bool)
    for (fold, order), queries in clips.group_by("fold", "order"):
        references = clips.filter(pl.col("order") > order, fold=fold)
        query_intervals, reference_intervals = (
            table.select("audio", "start", "end") for table in (queries, references)
        )
        for query, reference in _find_nearest_signature_matches(queries["signature"], references["signature"]):
            coherence = compute_interval_coherence(query_intervals.row(query), reference_intervals.row(reference))
            is_copied[queries["index"][query]] = coherence >= _MIN_COHERENCE
    return pl.Series(is_copied)


def _find_nearest_signature_matches(queries: pl.Series, references: pl.Series) -> list[tuple[int, int]]:
    """Return the index of each signature in `queries` that has a match, with that of the nearest of `references`."""
    query_vectors, reference_vectors = stack_signatures(queries), stack_signatures(references)
    nearest_pairs = []
    for offset in range(0, len(queries), _QUERY_BLOCK_ROWS):
        matches = match_signatures(queries.slice(offset, _QUERY_BLOCK_ROWS), reference_vectors, _MAX_CANDIDATE_DISTANCE)
        for query, candidates in matches.group_by("query").agg("reference").iter_rows():
            differences = reference_vectors[candidates].astype(np.float32) - query_vectors[offset + query]
            nearest_pairs.append((offset + query, candidates[np.linalg.norm(differences, axis=1).argmin()]))
    return nearest_pairs


def _compute_whitened_cross_correlation_peak(first: np.ndarray, second: np.ndarray) -> float:
    """Return the peak, from 0 to 1, of the whitened cross-correlation (GCC-PHAT) of two 16 kHz waveforms.

    It is near 1 for a copy, whatever its gain, polarity and delay, and near 0 for two sounds with similar spectra.
    """
    size = fft.next_fast_len(len(first) + len(second))
    first_spectrum, second_spectrum = (fft.rfft(signal * np.hanning(len(signal)), size) for signal in (first, second))
    frequencies = fft.rfftfreq(size, 1 / SAMPLE_RATE)
    is_in_band = (frequencies >= _MIN_HERTZ) & (frequencies <= _MAX_HERTZ)
    cross_spectrum = first_spectrum * second_spectrum.conj()
    magnitudes = np.abs(cross_spectrum)
    whitened = is_in_band * cross_spectrum / (magnitudes + (_SPECTRAL_FLOOR * magnitudes.max() or 1))
    return float(np.abs(fft.ifft(whitened, size, norm="forward")).max() / is_in_band.sum())
