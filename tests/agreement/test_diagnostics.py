import numpy as np
import polars as pl
import pytest

from qapref.agreement import diagnostics
from qapref.config.corpus import CorpusSettings
from qapref.config.methods import LabelSettings
from qapref.corpora.corpus import AttributeInfo, Corpus
from qapref.importers.ingest import clean_and_sort_corpus_tables, ingest_corpus
from qapref.labels.dispatch import build_pairs


def make_rating_corpus(values, attribute_info):
    """Return a corpus whose attribute `x` has the ratings `values` [clips, raters]."""
    ratings = pl.DataFrame({"clip": np.indices(values.shape)[0].ravel().astype(str), "x": values.ravel()})
    return clean_and_sort_corpus_tables(
        Corpus(ratings.select("clip").unique(), ratings, {"x": attribute_info}), "synthetic"
    )


def compute_pair_yield(corpus, labels, attribute="x"):
    return diagnostics.compute_label_diagnostics(corpus, [attribute], labels)["attributes"][attribute]["pair_yield"]


@pytest.mark.parametrize("inclusive", [False, True])
def test_pair_yield_matches_comparing_every_two_ratings(inclusive):
    values = np.random.default_rng(0).integers(1, 6, (40, 5))
    pair_yield = compute_pair_yield(
        make_rating_corpus(values, AttributeInfo(1, 5)), LabelSettings(consensus=0.64, inclusive=inclusive)
    )
    win_percent = 4 * (values[:, None, :, None] > values[None, :, None, :]).sum(axis=(2, 3))
    assert (pair_yield["clips"], pair_yield["pairs_possible"], pair_yield["assumed"]) == (40, 780, False)
    assert 0.64 in pair_yield["consensus"]
    assert (0.5 in pair_yield["consensus"]) != inclusive
    assert pair_yield["pairs_kept"] == [
        (win_percent + inclusive > round(100 * level)).sum() for level in pair_yield["consensus"]
    ]


def test_sliders_are_counted_on_a_sample_with_an_assumed_threshold(monkeypatch):
    monkeypatch.setattr(diagnostics, "MAX_CLASSES", 300)
    rng = np.random.default_rng(0)
    corpus = make_rating_corpus(
        rng.uniform(0, 70, (600, 1)) + rng.uniform(0, 30, (600, 3)), AttributeInfo(0, 100, declared=False)
    )
    pair_yield = compute_pair_yield(corpus, LabelSettings())
    assert (pair_yield["clips"], pair_yield["threshold"], pair_yield["assumed"]) == (300, pytest.approx(100 / 6), True)
    exact = build_pairs(corpus, "x", LabelSettings(threshold=16.7))
    fraction = pair_yield["pairs_kept"][pair_yield["consensus"].index(0.6)] / pair_yield["pairs_possible"]
    assert fraction == pytest.approx(exact.count() / exact.possible, abs=0.03)


def test_crema_d_is_counted_in_full(crema_d):
    pair_yield = compute_pair_yield(
        ingest_corpus(CorpusSettings(name="c", format="crema-d", path=crema_d)), LabelSettings(), "anger"
    )
    assert (pair_yield["pairs_possible"], pair_yield["pairs_kept"][pair_yield["consensus"].index(0.6)]) == (
        27_687_961,
        3_532_286,
    )
