import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import percentileofscore

from qapref.ranker.percentiles import scores_to_percentiles


@given(st.lists(st.integers(-5, 5), min_size=1))
def test_percentiles_match_scipy_at_the_reference_and_increase_strictly(reference):
    reference = np.array(reference)
    expected = percentileofscore(reference, reference, kind="mean")
    assert scores_to_percentiles(reference, reference) == pytest.approx(expected)
    percentiles = scores_to_percentiles(np.linspace(-50, 50, 2001, dtype=np.float32), reference)
    assert (np.diff(np.concatenate([[0], percentiles, [100]])) > 0).all()
