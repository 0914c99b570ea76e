import numpy as np
import pytest
from support.trace_reference import (
    compute_reference_consensus,
    compute_reference_hotspots,
    compute_reference_label,
    make_random_traces,
)

from qapref.agreement.trace_consensus import compute_consensus_matrix, compute_single_rater_trend_matrix, label_hotspots
from qapref.errors import QaprefError
from qapref.labels.trace_votes import BinComparison, TrendLabel

SETTINGS = [(0.1, 0.66), (0.2, 0.6), (0.3, 0.7), (0.15, 0.75), (0.1, 1), (0.2, 0.51)]


@pytest.mark.parametrize("seed", range(60))
def test_matrices_and_hotspots_equal_the_reference_loops(seed, monkeypatch):
    for module in ("agreement.trace_consensus", "labels.trace_votes"):
        monkeypatch.setattr(f"qapref.{module}.MAX_BLOCK_CELLS", 40)
    values, (threshold, consensus) = make_random_traces(seed), SETTINGS[seed % len(SETTINGS)]
    expected = compute_reference_consensus(values, threshold, consensus)
    assert compute_consensus_matrix(values, threshold, consensus).tolist() == expected
    streamed = [
        label
        for _, votes in BinComparison(values, threshold).iter_pair_votes()
        for label in votes.compute_consensus_labels(consensus)
    ]
    assert streamed == [label for i, row in enumerate(expected) for label in row[i + 1 :]]
    assert label_hotspots(values, threshold, consensus).tolist() == compute_reference_hotspots(
        values, threshold, consensus
    )
    trace = values[0].tolist()
    expected_individual = [
        [TrendLabel.NONE if np.isnan(a - b) else compute_reference_label(a, b, threshold) for b in trace] for a in trace
    ]
    assert compute_single_rater_trend_matrix(values[0], threshold).tolist() == expected_individual


@pytest.mark.parametrize("constant", [0.7, -33.3, 1 / 3, 1 / 1024, 9999.9])
def test_a_raters_offset_changes_nothing(constant):
    values = make_random_traces(1, raters=3, bins=60)
    shifted = values + np.array([[constant], [0], [0]])
    assert np.array_equal(compute_consensus_matrix(shifted, 0.2), compute_consensus_matrix(values, 0.2))
    assert np.array_equal(label_hotspots(shifted, 0.2), label_hotspots(values, 0.2))


@pytest.mark.parametrize(
    ("agreeing_count", "rater_count", "consensus", "is_labelled"),
    [
        (2, 3, 0.66, True),
        (2, 3, 2 / 3, True),
        (2, 3, 0.67, False),
        (14, 25, 0.56, True),  # 0.56 * 25 is over 14 in floats
        (13, 25, 0.56, False),
        (198, 300, 0.66, True),  # more raters than a byte counts
        (197, 300, 0.66, False),
        (255, 255, 1, True),
        (1, 1, 0.66, False),
    ],
)
def test_the_consensus_boundary_is_exact(agreeing_count, rater_count, consensus, is_labelled):
    values = np.array([[4.9, 4.0]] * agreeing_count + [[4.0, 4.0]] * (rater_count - agreeing_count))
    assert compute_consensus_matrix(values, 0.9, consensus)[0, 1] == (
        TrendLabel.ABOVE if is_labelled else TrendLabel.NONE
    )


@pytest.mark.parametrize("bins", [255, 256, 257])
def test_ranks_do_not_overflow(bins):
    values = np.tile(np.arange(bins, dtype=float), (2, 1))
    assert np.array_equal(compute_consensus_matrix(values, 1), np.sign(values[0, :, None] - values[0]))


@pytest.mark.parametrize(("threshold", "consensus"), [(1, 0.5), (1, 0.5 + 1e-12), (1, 66), (0, 0.66), (np.nan, 0.66)])
def test_an_invalid_threshold_or_consensus_is_rejected(threshold, consensus):
    for function in (compute_consensus_matrix, label_hotspots):
        with pytest.raises(QaprefError, match="Give"):
            function(np.zeros((2, 2)), threshold, consensus)
