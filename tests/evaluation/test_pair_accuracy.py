from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from support.judgement_reference import count_outcomes, read_judgements, split_corpus
from support.study_runner import run_study
from support.synthetic_judgements import simulate_judgements

from qapref.evaluation.metric_tables import compute_metric_tables
from qapref.evaluation.pair_accuracy import collect_majority_winner_test_pairs
from qapref.labels.ground_truth import add_ground_truth
from qapref.report.sections.summary import _is_leader_near_chance
from qapref.report.study_results import EvaluationCase


def test_pair_accuracy_and_its_jackknife_match_a_reference_loop(tmp_path):
    table, metadata = simulate_judgements(90, 9, 6000)
    corpus = read_judgements(tmp_path, table)
    split, (comparison_counts, win_counts) = split_corpus(corpus, split={"folds": 3}), count_outcomes(table)
    score = dict(zip(metadata["file"], metadata["level"].round(0), strict=True))
    test_rows = add_ground_truth(split, {"a": corpus.corpus}, ["preference"]).filter(part="test")
    scores = test_rows.select(
        *("fold", "corpus", "clip", pl.col("truth").struct.field("preference").alias("truth")),
        **{"method": pl.lit("m"), "attribute": pl.lit("preference"), "seed": 0},
        score=pl.col("clip").replace_strict(score),
    )
    metrics, groups = compute_metric_tables(
        scores, split, ["m"], judged_pairs=collect_majority_winner_test_pairs({"a": corpus.corpus}, split)
    )

    def compute_reference_accuracy(excluded_speaker):
        folds = [
            set(fold.filter(pl.col("speaker") != excluded_speaker)["clip"]) for fold in test_rows.partition_by("fold")
        ]
        pairs = [
            [(a, b) for a, b in comparison_counts if {a, b} <= clips and win_counts[a, b] > win_counts[b, a]]
            for clips in folds
        ]
        return np.mean(
            [np.mean([(score[a] > score[b]) + (score[a] == score[b]) / 2 for a, b in fold]) for fold in pairs]
        )

    assert metrics.filter(metric="pair_accuracy")["value"].item() == pytest.approx(compute_reference_accuracy(""))
    for speaker, replicate in groups.filter(by="speaker")["group", "pair_accuracy_without"].rows():
        assert replicate == pytest.approx(compute_reference_accuracy(speaker))


@pytest.mark.slow
def test_judgements_train_together_with_ratings_and_are_evaluated_by_pair_accuracy(tmp_path):
    (table, metadata), rng = simulate_judgements(400, 40, 8000), np.random.default_rng(0)
    table.write_csv(tmp_path / "ab.csv")
    rated = metadata.with_columns(file="r" + pl.col("file"))
    rated.select("file", "speaker", arousal=(pl.col("level") + 4).round().clip(1, 7)).write_csv(tmp_path / "rated.csv")
    vectors = pl.concat([metadata, rated]).select(
        "file", x=pl.col("level") + rng.normal(0, 0.3, 800), y=rng.random(800)
    )
    vectors.write_csv(tmp_path / "vectors.csv")
    judged = {"format": "comparisons", "columns": {"arousal": "choice"}, "speaker_pattern": r"^(s\d+)"}
    study = {
        "corpora": [{"name": "ab", "path": "ab.csv"} | judged, {"name": "rated", "path": "rated.csv"}],
        "features": {"table": "vectors.csv"},
        "seeds": 1,
        "training": {"epochs": 10},
        "methods": ["ranknet-qa", "ridge"],
    }
    assert "are left out, as their clips are not in one part" in run_study(tmp_path, study, "--cores", "1").stderr
    directory = tmp_path / "results/studies/study"
    compute_reference_accuracy = pl.read_csv(directory / "metrics.csv").filter(metric="pair_accuracy")
    assert set(compute_reference_accuracy["corpus"]) == {"ab"} and compute_reference_accuracy["value"].min() > 0.85
    verdicts = pl.read_csv(directory / "tests.csv").drop_nulls("verdict")
    assert set(verdicts["corpus", "metric"].rows()) == {("ab", "pair_accuracy"), ("rated", "tau")}
    assert "Pair accuracy" in (directory / "report.html").read_text() and (directory / "tables/judgements.csv").exists()


@pytest.mark.parametrize(("low", "expected"), [(None, False), (0.46, True)])
def test_a_good_accuracy_is_near_chance_only_if_its_interval_includes_chance(low, expected):
    results = SimpleNamespace(
        rank_methods=lambda _: ["ridge"],
        get_metric=lambda *_: SimpleNamespace(value=0.9, low=low),
        metrics=pl.DataFrame({"attribute": "arousal", "corpus": "ab", "clips": 89}),
    )
    assert _is_leader_near_chance(results, EvaluationCase("arousal", "ab", "arousal", "pair_accuracy")) == expected
