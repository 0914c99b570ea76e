import json

import krippendorff
import numpy as np
import polars as pl
import pytest
from scipy.stats import kendalltau

from qapref.agreement.rater_statistics import compute_rating_statistics
from qapref.corpora.corpus import AttributeInfo, Corpus

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # other tests' garbage is collected here


def simulate_panel(raters=6, clips=120, missing=0.3, seed=0):
    """Synthetic ratings from 1 to 7 as [raters, clips], with NaN for a missing one."""
    rng = np.random.default_rng(seed)
    values = np.clip(4 + 1.2 * rng.normal(size=clips) + rng.normal(0, 0.8, (raters, clips)), 1, 7)
    return np.where(rng.random(values.shape) < missing, np.nan, values)


def describe_panel(values, named=True):
    """Return the statistics of `values` [raters, clips] after a JSON round trip. Unless `named`, omit rater ids."""
    rater, clip = np.indices(values.shape).reshape(2, -1)
    ratings = pl.DataFrame({"clip": clip, "rater": rater, "x": values.ravel()}, nan_to_null=True).select(
        "x", pl.col("clip").cast(pl.String), pl.when(named).then(pl.col("rater").cast(pl.String))
    )
    corpus = Corpus(ratings.select("clip").unique(), ratings, {"x": AttributeInfo(1, 7)})
    return json.loads(json.dumps(compute_rating_statistics(corpus, ["x"]), allow_nan=False))["attributes"]["x"]


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("values", "level"),
    [
        (simulate_panel(missing=0.6).round(), "interval"),
        (simulate_panel(clips=40).round(2), "interval"),
        ((simulate_panel() / 9).round(), "nominal"),
    ],
    ids=["likert", "slider", "votes"],
)
def test_alpha_matches_the_krippendorff_package(values, level, named):
    expected = krippendorff.alpha(values, level_of_measurement=level)
    assert describe_panel(values, named)["alpha"] == pytest.approx(expected)


def test_rater_tau_matches_leaving_each_rater_out():
    values = simulate_panel(missing=0.5).round()
    rater_values, other_means = [], []
    for rater, row in enumerate(values):
        other_rows = np.delete(values, rater, axis=0)
        is_shared = ~np.isnan(row) & ~np.isnan(other_rows).all(axis=0)
        rater_values.append(row[is_shared])
        other_means.append(np.nanmean(other_rows[:, is_shared], axis=0))
    taus = [kendalltau(*pair).statistic for pair in zip(rater_values, other_means, strict=True)]
    assert describe_panel(values)["rater_tau"] == pytest.approx(np.average(taus, weights=list(map(len, rater_values))))
    pooled = kendalltau(np.concatenate(rater_values), np.concatenate(other_means)).statistic
    assert describe_panel(values, named=False)["rater_tau"] == pytest.approx(pooled)


def test_counts_and_distributions():
    statistics = describe_panel(np.array([[1, 2, np.nan, np.nan], [1, 7, 2, np.nan], [np.nan] * 4]))
    assert (statistics["clips"], statistics["ratings"], statistics["raters"]) == (3, 5, 2)
    assert statistics["raters_per_clip"] == {"min": 1, "median": 2, "max": 2, "values": [1, 2], "counts": [1, 2]}
    assert statistics["distribution"] == {"values": [1, 2, 7], "counts": [2, 2, 1], "width": None}
    sliders = describe_panel(simulate_panel(missing=0))["distribution"]
    assert (len(sliders["values"]), sum(sliders["counts"]), sliders["width"]) == (20, 720, pytest.approx(0.3))


def test_exactly_the_injected_outlier_raters_are_reported():
    values = simulate_panel(raters=30, clips=200, missing=0).round()
    assert describe_panel(values)["standing_out"] == []
    values[0], values[1], values[2] = 8 - values[0], 4, values[2] + 2
    values[3] = np.random.default_rng(1).permutation(values[3])
    assert {outlier["rater"]: outlier["why"] for outlier in describe_panel(values)["standing_out"]} == {
        "0": "orders clips unlike the others",
        "1": "gives every clip the same rating",
        "2": "rates higher than the others",
        "3": "orders clips no better than chance",
    }


def test_never_choosing_a_rare_class_is_not_an_outlier():
    votes = np.random.default_rng(0).random((40, 50)) < 0.02
    assert describe_panel(votes.astype(float))["standing_out"] == []


@pytest.mark.parametrize(
    ("values", "reason"), [([[1, 2, 3]], "no clip has two ratings"), ([[2, 2], [2, 2]], "all ratings are equal")]
)
def test_undefined_agreement_has_a_reason(values, reason):
    statistics = describe_panel(np.array(values, float))
    assert [statistics[key] for key in ("alpha", "alpha_reason", "rater_tau", "rater_tau_reason")] == [None, reason] * 2


def test_one_clip_has_an_alpha_but_no_ranking():
    statistics = describe_panel(np.array([[1.0], [3.0]]))
    assert (statistics["alpha"], statistics["rater_tau"]) == (0, None)
    assert statistics["rater_tau_reason"]


def simulate_weak_panel(seed):
    """Twenty raters who agree little, with τ near 0.17."""
    rng = np.random.default_rng(seed)
    return (4 + 0.3 * rng.normal(size=300) + rng.normal(0, 1, (20, 300))).round()


def test_where_agreement_is_low_a_random_rater_is_listed_first_and_bias_flags_nobody():
    values = simulate_weak_panel(0)
    values[1:4] += 2
    shuffles = [np.random.default_rng(seed).permutation(values[0]) for seed in range(20)]
    values[0] = min(shuffles, key=lambda shuffle: abs(kendalltau(shuffle, values[1:].mean(axis=0)).statistic))
    statistics = describe_panel(values)
    assert [(outlier["rater"], outlier["flagged"]) for outlier in statistics["standing_out"][:1]] == [("0", True)]
    assert {outlier["rater"]: outlier["flagged"] for outlier in statistics["standing_out"][1:]} == dict.fromkeys(
        "123", False
    )
    assert len(statistics["every_rater"]) == 20
    expected, without_flagged = describe_panel(values[1:]), statistics["without_flagged"]
    assert [without_flagged[key] for key in ("ratings", "alpha", "reliability")] == pytest.approx(
        [expected[key] for key in ("ratings", "alpha", "reliability")]
    )
    assert without_flagged["truth_tau"] == pytest.approx(
        kendalltau(values.mean(axis=0), values[1:].mean(axis=0)).statistic
    )


def test_equally_good_raters_are_seldom_flagged():
    assert sum("without_flagged" in describe_panel(simulate_weak_panel(seed)) for seed in range(30)) <= 3


def test_the_reliability_of_fewer_raters_is_predicted():
    values = simulate_panel(raters=8, clips=2000, missing=0)
    statistics, two_rater_reliability = describe_panel(values), describe_panel(values[:2])["reliability"]
    assert statistics["reliability_by_raters"]["reliability"][1] == pytest.approx(two_rater_reliability, abs=0.02)
    assert statistics["reliability_by_raters"]["reliability"][7] == pytest.approx(statistics["reliability"])
    assert statistics["raters_enough"] == 1 + np.argmax(
        np.array(statistics["reliability_by_raters"]["reliability"]) >= 0.8
    )
