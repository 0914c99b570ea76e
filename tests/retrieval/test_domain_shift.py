import numpy as np
import polars as pl

from qapref.retrieval.domain_shift import list_extreme_median_warnings


def test_a_recording_whose_median_is_extreme_is_named():
    segments = pl.DataFrame({"file": [*"aaabbbcc"], "track": 1})
    percentiles = np.array([[91, 99, 20, 50, 99, 1, 99, 99], [50] * 8]).T
    [warning] = list_extreme_median_warnings(segments, percentiles, ["arousal", "valence"])
    assert "median arousal is extreme in 1 of 2 recordings, such as a (percentile 91)" in warning
