from fractions import Fraction

import numpy as np
import pytest

from qapref.traces.binning import Binning, TracePanel


def compute_means(trace, binning, scale=1):
    return TracePanel("talk", "arousal", {"ann": trace}, binning).compute_bin_means(scale)[0]


@pytest.mark.parametrize(("width", "lag"), [("0.1", "0"), ("0.04", "0.12"), ("0.7", "-0.3"), ("3", "2.2")])
@pytest.mark.parametrize("slices", [1, 2])
def test_samples_fall_in_the_bins_that_exact_fractions_give(width, lag, slices):
    rng = np.random.default_rng(0)
    hundredths, values = rng.integers(0, 2000, 900), rng.normal(size=900)
    index = np.array([(Fraction(int(t), 100) - Fraction(lag)) // Fraction(width) for t in hundredths])
    expected = [values[index == k].mean() if k in index else np.nan for k in range(index.max() + 1)]
    binning = Binning(float(width), float(lag), slices)
    trace = binning.bin_samples(hundredths / 100, values)
    np.testing.assert_allclose(compute_means(trace, binning), expected, atol=1e-12)
    assert trace.early_count == (index < 0).sum()
    reordered = binning.bin_samples(hundredths[::-1] / 100, values[::-1])
    assert np.array_equal(reordered.totals, trace.totals)


@pytest.mark.parametrize("scale", [0.5, 2, 8])
def test_merged_slices_equal_binning_again(scale):
    rng = np.random.default_rng(1)
    times, values = rng.integers(0, 5000, 400) / 100, rng.normal(size=400)
    sliced, direct = Binning(0.6, slices=2), Binning(0.6 * scale)
    np.testing.assert_allclose(
        compute_means(sliced.bin_samples(times, values), sliced, scale),
        compute_means(direct.bin_samples(times, values), direct),
    )


@pytest.mark.parametrize("seed", range(10))
def test_episodes_equal_their_trace_sampled_finely(seed):
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, 300, 15)
    ends, values = starts + rng.integers(1, 40, 15), rng.choice([-1, 0.3, 1], 15)
    values_by_tenth = {tenth: values[(starts <= tenth) & (tenth < ends)] for tenth in range(ends.max())}
    trace = {tenth / 10: active_values.mean() for tenth, active_values in values_by_tenth.items() if len(active_values)}
    binning = Binning(0.7, lag=1.3)
    expected = compute_means(binning.bin_samples(np.array(list(trace)), np.array(list(trace.values()))), binning)
    np.testing.assert_allclose(
        compute_means(binning.bin_episodes(starts / 10, ends / 10, values), binning), expected, atol=1e-12
    )
