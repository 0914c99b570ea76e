"""Reliability and the noise ceiling on simulated raters, for clips whose true values are known."""

from itertools import combinations

import numpy as np
import pytest
from scipy.stats import kendalltau

from qapref.agreement.reliability import RatingArrays, apply_spearman_brown, compute_reliability, estimate_noise_ceiling

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # other tests' garbage is collected here
CLIPS = 4000
PANELS = {
    "fixed": lambda rng, clip: np.arange(5),
    "fixed, with gaps": lambda rng, clip: rng.permutation(5)[: 3 + clip % 3],
    "changing": lambda rng, clip: rng.choice(200, 5, replace=False),
    "changing, of one to nine": lambda rng, clip: rng.choice(200, 1 + clip % 9, replace=False),
    "three of six": lambda rng, clip: rng.permutation(6)[:3],
    "batches": lambda rng, clip: clip % 100 * 4 + np.arange(4),
    "each rates once": lambda rng, clip: clip * 3 + np.arange(3),
}


def simulate_ratings(panel, noise=1.0, clips=CLIPS):
    """Return true clip values and their ratings by `PANELS[panel]`. Rater biases vary as much as the clips."""
    rng = np.random.default_rng(0)
    raters = [PANELS[panel](rng, clip) for clip in range(clips)]
    clip, rater = np.repeat(np.arange(clips), list(map(len, raters))), np.concatenate(raters)
    true_values = rng.normal(size=clips)
    return true_values, RatingArrays(
        true_values[clip] + rng.normal(size=rater.max() + 1)[rater] + rng.normal(0, noise, len(clip)), clip, rater
    )


def compute_clip_means(ratings):
    return np.bincount(ratings.clip, ratings.value) / np.bincount(ratings.clip)


@pytest.mark.parametrize("noise", [0.5, 2])
@pytest.mark.parametrize("panel", PANELS)
def test_the_ceiling_is_the_tau_of_the_true_values(panel, noise):
    true_values, ratings = simulate_ratings(panel, noise)
    assert estimate_noise_ceiling(ratings) == pytest.approx(
        kendalltau(true_values, compute_clip_means(ratings)).statistic, abs=0.025
    )


@pytest.mark.parametrize("shape", [(0.3, 2), (2, 2)], ids=["rare", "common"])
def test_the_ceiling_of_votes_is_the_tau_of_the_true_fractions(shape):
    rng = np.random.default_rng(0)
    true_values, clip = rng.beta(*shape, CLIPS), np.repeat(np.arange(CLIPS), rng.integers(6, 12, CLIPS))
    votes = RatingArrays((rng.random(len(clip)) < true_values[clip]).astype(float), clip, np.arange(len(clip)))
    assert estimate_noise_ceiling(votes, votes=True) == pytest.approx(
        kendalltau(true_values, compute_clip_means(votes)).statistic, abs=0.02
    )


def test_a_fixed_panel_has_cronbachs_alpha():
    _, ratings = simulate_ratings("fixed", clips=50)
    table = ratings.value.reshape(-1, 5)
    assert compute_reliability(ratings) == pytest.approx(
        5 / 4 * (1 - table.var(axis=0).sum() / table.sum(axis=1).var())
    )


def test_reliability_equals_split_half_correlation_with_spearman_brown_correction():
    _, ratings = simulate_ratings("batches")
    table = np.random.default_rng(0).permuted(ratings.value.reshape(-1, 4), axis=1)
    halves = [(table[:, half].mean(1), np.delete(table, half, 1).mean(1)) for half in combinations(range(4), 2)]
    expected = apply_spearman_brown(np.mean([np.corrcoef(*half_means)[0, 1] for half_means in halves]), 2)
    assert compute_reliability(ratings) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("value", "clip"), [([1, 2, 3], [0, 1, 2]), ([1, 2], [0, 0]), ([1, 3, 2, 2], [0, 0, 1, 1])], ids=str
)
def test_without_repeats_or_differences_the_ceiling_is_undefined(value, clip):
    ratings = RatingArrays(np.array(value, float), np.array(clip), np.arange(len(clip)))
    assert np.isnan([estimate_noise_ceiling(ratings), estimate_noise_ceiling(ratings, votes=True)]).all()
