import numpy as np
import pytest
from scipy import stats

from qapref.evaluation.significance import (
    compute_jackknife_interval,
    run_fisher_test,
    run_proportion_test,
    run_welch_test,
)

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # other tests' garbage is collected here


def test_the_interval_over_two_test_sets_is_welchs():
    small_sample, large_sample = np.split(np.random.default_rng(0).normal(size=108), [8])
    replicates = ((sample.sum() - sample) / (len(sample) - 1) for sample in (small_sample, large_sample))
    expected = stats.ttest_ind(small_sample, large_sample, equal_var=False).confidence_interval()
    assert compute_jackknife_interval(small_sample.mean() - large_sample.mean(), *replicates) == pytest.approx(
        tuple(expected)
    )


def test_rounding_error_does_not_count_as_variance():
    assert np.isnan(run_welch_test(np.array([[0.1 + 0.2, 0.3, 0.3], [0.1] * 3])).p).all()


def test_welchs_test_is_defined_when_only_one_side_varies():
    values = np.array([[0.42, 0.44, 0.41], [0.4] * 3])
    expected = stats.ttest_1samp(values[0], 0.4, alternative="greater").pvalue
    assert run_welch_test(values).p[0, 1] == pytest.approx(expected)


def test_perfect_or_tiny_results_have_no_z_score():
    assert np.isnan(run_proportion_test(np.array([1.0, 1.0]), 20).p[0, 1])
    assert np.isnan(run_fisher_test(np.array([1.0, 0.5]), 100).p[0, 1])
    assert np.isnan(run_fisher_test(np.array([0.6, 0.3]), 4).p[0, 1])
