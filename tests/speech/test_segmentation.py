from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qapref.speech.segmentation import (
    MAX_SEGMENT_SECONDS,
    MIN_SEGMENT_SECONDS,
    detect_voiced_frames,
    find_speech_segments,
)
from qapref.speech.vad import FRAME_SECONDS


def make_probabilities(*runs):
    """Return frame-level speech probabilities from `runs` of (seconds, probability)."""
    return np.concatenate([np.full(round(seconds / FRAME_SECONDS), value) for seconds, value in runs])


def get_intervals_in_seconds(segments, field="shown"):
    return (np.array([getattr(segment, field) for segment in segments]) * FRAME_SECONDS).tolist()


@given(st.lists(st.tuples(st.floats(0.03, 0.9) | st.floats(0, 30), st.sampled_from([0, 0.2, 0.6, 1])), min_size=1))
def test_segments_are_disjoint_bounded_and_cover_all_voiced_frames(runs):
    speech_probability = make_probabilities(*runs)
    segments, is_voiced = find_speech_segments(speech_probability), detect_voiced_frames(speech_probability)
    intervals = [segment.shown for segment in segments]
    assert all(previous[1] <= following[0] for previous, following in pairwise(intervals))
    for start, end in intervals:
        assert 0 <= start < end <= len(speech_probability)
        assert (end - start) * FRAME_SECONDS <= MAX_SEGMENT_SECONDS
        assert is_voiced[start:end].any()
    for (padded_start, padded_end), (start, end) in segments:
        assert padded_start <= start < end <= padded_end
        is_voiced[start:end] = False
    assert not is_voiced.any()


def test_a_short_utterance_is_padded_and_the_padding_is_not_scored():
    segments = find_speech_segments(make_probabilities((10, 0), (1, 1), (10, 0)))
    assert get_intervals_in_seconds(segments) == [pytest.approx([9, 12], abs=0.05)]
    assert get_intervals_in_seconds(segments, "scored") == [pytest.approx([9.7, 11.3], abs=0.05)]


def test_a_long_turn_is_split_at_its_pauses():
    intervals = get_intervals_in_seconds(
        find_speech_segments(make_probabilities((2, 0), (5, 1), (0.4, 0), (1, 1), (0.1, 0), (5, 1), (2, 0)))
    )
    assert np.ravel(intervals) == pytest.approx([1.7, 7.2, 7.2, 13.8], abs=0.1)


def test_speech_without_pauses_is_split_within_the_duration_limits():
    lengths = np.diff(get_intervals_in_seconds(find_speech_segments(np.random.default_rng(0).uniform(0.5, 1, 8000))))
    assert MIN_SEGMENT_SECONDS <= lengths.min() <= lengths.max() <= MAX_SEGMENT_SECONDS


def test_a_click_and_low_probability_frames_are_not_speech():
    assert find_speech_segments(make_probabilities((1, 0), (0.06, 1), (1, 0), (5, 0.2))) == []
