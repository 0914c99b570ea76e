import numpy as np
import polars as pl
import pytest
from support.corpus_factories import ingest_votes, make_corpus, make_study
from support.study_runner import run_study

from qapref import read_corpus
from qapref.config.label_rules import LabelSettings
from qapref.corpora.corpus import resolve_study_attributes
from qapref.errors import QaprefError
from qapref.labels.pair_counts import build_train_pairs_and_pair_counts
from qapref.ranker.inference import Ranker

CLASS_VALUES = {"arousal": {"anger": 1, "neutral": 0, "sadness": -0.5}}


def test_an_attribute_needs_a_corpus_and_a_corpus_an_attribute(tmp_path):
    corpora = {"plain": ingest_votes(tmp_path), "placed": ingest_votes(tmp_path, place=CLASS_VALUES)}
    assert resolve_study_attributes(corpora, ["arousal", "anger"]) == ["arousal", "anger"]
    with pytest.raises(QaprefError, match="no ratings of 'valence'"):
        resolve_study_attributes(corpora, ["valence", "anger"])
    with pytest.raises(QaprefError, match="plain has none of the study's"):
        resolve_study_attributes(corpora, ["arousal"])


@pytest.mark.slow
def test_each_attribute_is_learnt_and_tested_where_it_was_rated(tmp_path):
    rng, vectors = np.random.default_rng(0), []
    for name, attribute, column in (("one", "arousal", 0), ("two", "warmth", 1)):
        files, features = [f"{name}{number}.wav" for number in range(200)], rng.normal(size=(200, 3))
        vectors.append(pl.DataFrame({"file": files, "vector": features}))
        pl.concat(
            pl.DataFrame({"file": files, "speaker": [f"{name}{number % 10}" for number in range(200)]}).with_columns(
                rater=pl.lit(rater),
                **{attribute: (4 + features[:, column] + rng.normal(0, 0.4, 200)).round().clip(1, 7)},
            )
            for rater in "abc"
        ).write_csv(tmp_path / f"{name}.csv")
    pl.concat(vectors).write_parquet(tmp_path / "vectors.parquet")
    settings = {
        "corpora": [{"name": name, "path": f"{name}.csv"} for name in ("one", "two")],
        "attributes": ["arousal", "warmth"],
        "features": {"table": "vectors.parquet"},
        "methods": [{"name": "shared", "loss": "ranknet", "shared": True, "epochs": 20}, "ridge"],
        "seeds": 1,
    }
    assert "Corpus one has no ratings of warmth, only of arousal." in run_study(tmp_path, settings).stderr
    taus = pl.read_csv(tmp_path / "results/studies/study/metrics.csv").filter(metric="tau").drop_nulls("value")
    assert set(taus.select("corpus", "attribute").rows()) == {("one", "arousal"), ("two", "warmth")}
    assert taus["value"].min() > 0.7
    assert read_corpus(tmp_path / "study.yaml", name="two").attributes == ["warmth"]

    settings["corpora"][1]["use"] = "train"
    run_study(tmp_path, settings)
    assert Ranker.load(tmp_path / "results/studies/study/ranker").attributes == ["arousal", "warmth"]
    assert set(pl.read_csv(tmp_path / "results/studies/study/metrics.csv")["attribute"]) == {"arousal"}


def test_a_methods_threshold_may_name_an_attribute_of_any_corpus(tmp_path):
    corpora = {"a": make_corpus([[1], [3], [7]]), "b": ingest_votes(tmp_path)}
    fold = pl.DataFrame({"clip": corpora["a"].clips["clip"], "source": "a", "corpus": "a", "part": "train", "fold": 0})

    def count_pairs(threshold):
        settings = make_study({}, {"name": "b"}).corpora
        return build_train_pairs_and_pair_counts(
            corpora, settings, ["arousal"], LabelSettings(threshold=threshold), fold
        )[0]["arousal"].count()

    assert count_pairs({"anger": 1, "arousal": 3}) == 2
    with pytest.raises(QaprefError, match=r"names 'angre'.*Did you mean 'anger'"):
        count_pairs({"angre": 1})
