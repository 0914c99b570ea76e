"""Converts frame-level speech probabilities into segments that resemble the speaking turns of a rated corpus."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from qapref.speech.vad import FRAME_SECONDS

MIN_SEGMENT_SECONDS, MAX_SEGMENT_SECONDS = 3.0, 11.0

# Hysteresis thresholds. They are low because whispers and shouts have lower probabilities than neutral speech.
_ONSET_THRESHOLD, _OFFSET_THRESHOLD = 0.35, 0.15
_MIN_SEGMENT_FRAMES = int(np.ceil(MIN_SEGMENT_SECONDS / FRAME_SECONDS))
_MAX_SEGMENT_FRAMES = int(MAX_SEGMENT_SECONDS / FRAME_SECONDS)
_MIN_VOICED_FRAMES = round(0.16 / FRAME_SECONDS)  # a shorter run is a click, not a syllable
_MIN_SPLIT_PAUSE_FRAMES = round(0.3 / FRAME_SECONDS)  # a pause that ends a segment if both sides are long enough
_TURN_PAUSE_FRAMES = round(0.8 / FRAME_SECONDS)  # a pause that always ends one
_MARGIN_FRAMES = round(0.3 / FRAME_SECONDS)  # padding on each side of the speech

FrameInterval = tuple[int, int]  # start frame and exclusive end frame


class Segment(NamedTuple):
    """A speech segment, whose extension to the minimum duration is reported but not scored.

    Rated clips contain little silence, and more of it shifts the scores.
    """

    shown: FrameInterval  # the reported interval: extended to `MIN_SEGMENT_SECONDS` as far as the adjacent pauses allow
    scored: FrameInterval  # the speech and its margins


def detect_voiced_frames(speech_probability: np.ndarray) -> np.ndarray:
    """Return a mask of the frames with speech, by hysteresis thresholding of `speech_probability`.

    A run above the offset threshold counts if it reaches the onset threshold and lasts at least a syllable.
    """
    is_voiced = np.zeros(len(speech_probability), bool)
    for start, end in _find_true_runs(speech_probability >= _OFFSET_THRESHOLD):
        is_voiced[start:end] = (
            end - start >= _MIN_VOICED_FRAMES and speech_probability[start:end].max() >= _ONSET_THRESHOLD
        )
    return is_voiced


def find_split_frame(speech_probability: np.ndarray) -> int:
    """Return the frame index at the middle of the longest pause, or else that of the lowest `speech_probability`."""
    pauses = _find_true_runs(speech_probability < _OFFSET_THRESHOLD)
    return sum(max(pauses, key=_get_interval_length)) // 2 if pauses else int(speech_probability.argmin())


def find_speech_segments(speech_probability: np.ndarray) -> list[Segment]:
    """Return sorted, disjoint segments of at most `MAX_SEGMENT_SECONDS` that cover all voiced frames."""
    turns: list[FrameInterval] = []
    for start, end in _find_true_runs(detect_voiced_frames(speech_probability)):
        if turns and start - turns[-1][1] < _TURN_PAUSE_FRAMES:
            start = turns.pop()[0]
        turns.append((start, end))
    speech_intervals = [
        speech_interval for turn in turns for speech_interval in _split_turn_at_pauses(turn, speech_probability)
    ]
    midpoints = [(previous[1] + following[0]) // 2 for previous, following in pairwise(speech_intervals)]
    boundaries = [0, *midpoints, len(speech_probability)]
    return [
        _build_padded_segment(speech_interval, min_frame, max_frame)
        for speech_interval, min_frame, max_frame in zip(speech_intervals, boundaries, boundaries[1:], strict=False)
    ]


def _split_turn_at_pauses(turn: FrameInterval, speech_probability: np.ndarray) -> Iterator[FrameInterval]:
    """Split `turn` recursively at its longest pause, if both sides stay long enough, and wherever it is too long."""
    start, end = turn
    min_frame, max_frame = start + _MIN_SEGMENT_FRAMES - _MARGIN_FRAMES, end - _MIN_SEGMENT_FRAMES + _MARGIN_FRAMES
    is_too_long = end - start > _MAX_SEGMENT_FRAMES - 2 * _MARGIN_FRAMES
    pauses = []
    if min_frame < max_frame:
        pauses = _find_true_runs(speech_probability[min_frame:max_frame] < _OFFSET_THRESHOLD)
    pause = max(pauses, key=_get_interval_length, default=(0, 0))
    if _get_interval_length(pause) >= _MIN_SPLIT_PAUSE_FRAMES:
        left_end, right_start = min_frame + pause[0], min_frame + pause[1]
    elif is_too_long:
        search_start, search_end = min_frame + _MARGIN_FRAMES, max_frame - _MARGIN_FRAMES
        left_end = right_start = search_start + find_split_frame(speech_probability[search_start:search_end])
    else:
        yield turn
        return
    yield from _split_turn_at_pauses((start, left_end), speech_probability)
    yield from _split_turn_at_pauses((right_start, end), speech_probability)


def _build_padded_segment(speech_interval: FrameInterval, min_frame: int, max_frame: int) -> Segment:
    """Add margins to `speech_interval` and extend it to the minimum duration, within `min_frame` and `max_frame`."""
    start = max(min_frame, speech_interval[0] - _MARGIN_FRAMES)
    end = min(max_frame, speech_interval[1] + _MARGIN_FRAMES)
    scored = (start, end)
    if (missing_frames := _MIN_SEGMENT_FRAMES - (end - start)) > 0:
        start = max(min_frame, min(start - missing_frames // 2, max_frame - _MIN_SEGMENT_FRAMES))
        end = min(max_frame, start + _MIN_SEGMENT_FRAMES)
    return Segment((start, end), scored)


def _find_true_runs(mask: np.ndarray) -> list[FrameInterval]:
    """Return the interval of each run of true values in `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _get_interval_length(interval: FrameInterval) -> int:
    return interval[1] - interval[0]
