from itertools import product

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import kendalltau
from support.corpus_factories import make_corpus

from qapref.agreement.reliability import RatingArrays, estimate_noise_ceiling, get_individual_ratings
from qapref.evaluation.human_baseline import compute_human_baseline

CLIPS = 300


def simulate_study(get_panel_size, folds=1, recordings=None):
    """Return synthetic ratings from 1 to 7, two seeds' scores, the split and the corpora.

    Each fold's scores have their own offset.
    """
    rng = np.random.default_rng(0)
    true_values = rng.normal(4, 1, CLIPS)
    ratings = [
        (value + rng.normal(0, 1, get_panel_size(clip))).round().clip(1, 7) for clip, value in enumerate(true_values)
    ]
    corpus, clip_index = make_corpus(ratings), np.arange(CLIPS)
    split = corpus.clips.select(
        "clip",
        corpus=pl.lit("a"),
        source=pl.lit("a"),
        part=pl.lit("test"),
        fold=clip_index % folds,
        recording=pl.Series(clip_index % recordings).cast(pl.String) if recordings else pl.lit(None, pl.String),
    )
    scores = pl.concat(
        split.with_columns(
            method=pl.lit("m"),
            attribute=pl.lit("arousal"),
            seed=seed,
            score=true_values + rng.normal(0, 0.5 + seed, CLIPS) + 10 * (clip_index % (recordings or folds)),
        )
        for seed in range(2)
    )
    return ratings, scores, split, {"a": corpus}


@pytest.mark.parametrize("groups", [{}, {"folds": 3}, {"recordings": 3}], ids=str)
def test_listener_and_model_are_measured_against_the_same_mean_of_the_other_ratings(groups):
    ratings, scores, split, corpora = simulate_study(lambda clip: 1 + clip % 5, **groups)
    count, rng, taus = 3 if groups else 1, np.random.default_rng(1), []
    for _, seed, group in product(range(40), range(2), range(count)):
        clips = [clip for clip in range(group, CLIPS, count) if len(ratings[clip]) > 1]
        held_out, other_means = zip(
            *((values[0], values[1:].mean()) for values in (rng.permutation(ratings[clip]) for clip in clips)),
            strict=True,
        )
        score = scores.filter(seed=seed)["score"].to_numpy()[clips]
        taus.append([kendalltau(values, other_means).statistic for values in (held_out, score)])
    baseline = compute_human_baseline(scores, split, corpora, ["m", "absent"])
    assert baseline.select("listener_tau", "model_tau").row(0) == pytest.approx(np.mean(taus, axis=0), abs=0.01)
    assert baseline["model_tau"][1] is None
    assert_frame_equal(baseline, compute_human_baseline(scores.reverse(), split.reverse(), corpora, ["m", "absent"]))


def test_the_ceiling_is_that_of_the_scored_clips():
    _, scores, split, corpora = simulate_study(lambda _: 4)
    ratings = get_individual_ratings(corpora["a"], "arousal").filter(pl.col("clip") < "c0100")
    baseline = compute_human_baseline(scores.filter(pl.col("clip") < "c0100"), split, corpora, ["m"])
    assert baseline["ceiling"].item() == pytest.approx(estimate_noise_ceiling(RatingArrays.from_table(ratings)))


def test_one_rating_a_clip_gives_no_rows():
    assert compute_human_baseline(*simulate_study(lambda _: 1)[1:], ["m"]).is_empty()
