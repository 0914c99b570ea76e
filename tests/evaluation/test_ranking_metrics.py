import math
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kendalltau

from qapref.errors import QaprefError
from qapref.evaluation.ranking_metrics import kendall_tau, local_tau, precision_at


@pytest.mark.parametrize("by", ["truth", "score"])
@pytest.mark.parametrize(("end", "percent"), [("hi", 10), ("hi", 20), ("lo", 10), ("lo", 20)])
def test_local_tau_matches_scipy_with_every_tie_at_the_cutoff(by, end, percent):
    rng = np.random.default_rng(0)
    truth = rng.integers(5, 36, 400) / 5
    score = (truth + rng.normal(size=400)).round(0)
    values = {"truth": truth, "score": score}[by] * (-1 if end == "hi" else 1)
    is_extreme = values <= sorted(values)[4 * percent - 1]
    expected = kendalltau(score[is_extreme], truth[is_extreme]).statistic
    assert local_tau(score, truth, percent, end=end, by=by) == pytest.approx(expected, nan_ok=True)


@settings(derandomize=True, deadline=None, max_examples=120)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=2, max_size=6), st.integers(1, 50))
def test_precision_is_the_mean_over_every_order_of_equal_scores(clips, percent):
    score, truth = np.array(clips).T
    count = min(math.floor(len(clips) * percent / 100 + 0.5), len(clips) // 2)
    if not count or len(set(truth)) == 1:
        assert math.isnan(precision_at(score, truth, percent))
        return
    median = np.median(truth)
    high = min((truth > median, truth >= median), key=lambda side: abs(2 * side.sum() - len(clips)))
    orders = (sorted(order, key=score.__getitem__) for order in permutations(range(len(clips))))
    expected = np.mean([[*high[order[-count:]], *~high[order[:count]]] for order in orders])
    assert precision_at(score, truth, percent) == pytest.approx(expected)


def test_votes_of_zero_at_the_median_form_the_low_side():
    assert precision_at(range(10), [0] * 7 + [0.2, 0.5, 1], 30) == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda: kendall_tau([1, 2], [1, 2, 3]),
        lambda: kendall_tau([1, 2, 3], [1, None, 3]),
        lambda: local_tau([1, 2], [1, 2], 0),
        lambda: local_tau([1, 2], [1, 2], end="top"),
        lambda: precision_at([1, 2], [1, 2], 51),
    ],
)
def test_bad_arguments_are_rejected(call):
    with pytest.raises(QaprefError):
        call()
