import polars as pl
import pytest
from support.corpus_factories import make_study

from qapref.corpora.corpus import AttributeInfo
from qapref.result_paths import ResultPaths
from qapref.training.score_aggregation import collect_scores


def test_ridge_is_repeated_for_every_seed_and_an_ensemble_weights_members_equally(tmp_path):
    study = make_study(
        seeds=2, methods=["regression", "ridge", {"name": "both", "average_of": ["regression", "ridge"]}]
    )
    layout = ResultPaths("study", tmp_path)
    for method, seed, score in [
        ("regression", 0, 1.0),
        ("regression", 1, 3.0),
        ("regression", 2, 99.0),
        ("ridge", 0, 8.0),
    ]:
        path = layout.get_model_path(method, seed, 0).with_suffix(".scores.parquet")
        path.parent.mkdir(parents=True, exist_ok=True)
        row = {"attribute": "arousal", "part": "test", "corpus": "a", "clip": "c", "score": score, "truth": 1.0}
        pl.DataFrame([row]).write_parquet(path)
    assert collect_scores(study, layout, {"a": {"arousal": AttributeInfo(1, 7)}}).select(
        "method", "seed", "score"
    ).rows() == [
        ("regression", 0, 1),
        ("regression", 1, 3),
        ("ridge", 0, 8),
        ("ridge", 1, 8),
        ("both", 0, 5),
    ]


def test_ratings_are_calibrated_on_dev_clips_and_never_on_test_clips(tmp_path):
    study, layout = (
        make_study({}, {"name": "b", "use": "test"}, seeds=1, methods=["ridge"]),
        ResultPaths("study", tmp_path),
    )
    rows = [
        ("dev", "a", -1, 3),
        ("dev", "a", 1, 5),
        ("test", "a/Test1", 2, 1),
        ("test", "b", 3, 0),
        ("test", "b", 0, 7),
    ]
    table = pl.DataFrame(rows, {"part": pl.String, "corpus": pl.String, "score": float, "truth": float}, orient="row")
    path = layout.get_model_path("ridge", 0, 0).with_suffix(".scores.parquet")
    path.parent.mkdir(parents=True)
    table.with_columns(attribute=pl.lit("arousal"), clip=pl.lit("c")).write_parquet(path)
    scales = {"a": {"arousal": AttributeInfo(1, 7)}, "b": {"arousal": AttributeInfo(0, 100)}}
    assert collect_scores(study, layout, scales)["rating"].to_list() == pytest.approx([3, 5, 6, 100, 50])
