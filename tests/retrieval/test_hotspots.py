import numpy as np

from qapref.retrieval.hotspots import build_hotspot_timeline


def list_hotspots(scores, step=5.0):
    start = np.arange(len(scores)) * step
    return [
        (hotspot.start, hotspot.end, hotspot.direction)
        for hotspot in build_hotspot_timeline(start, start + 4, np.array(scores)).hotspots
    ]


def test_hotspots_are_relative_to_the_recordings_own_median():
    scores = np.array([0.1, 0, 2, -2, -0.1, 0, 0.2])
    assert list_hotspots(scores) == list_hotspots(scores + 3) == [(10, 14, "high"), (15, 19, "low")]


def test_uniform_high_variance_and_short_recordings_have_no_hotspots():
    assert (
        list_hotspots([0, 0, 0, 0.5, 0, 0]) == list_hotspots([-2, 2, -1, 1, 0, 3, -3]) == list_hotspots([0, 0, 5]) == []
    )


def test_a_long_pause_separates_two_hotspots():
    assert len(list_hotspots([0, 0, 3, 3, 0])) == 1
    assert len(list_hotspots([0, 0, 3, 3, 0], step=60)) == 2
