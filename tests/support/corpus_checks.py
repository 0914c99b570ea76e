"""Ingest a corpus in a published format and inspect the result."""

import os

import polars as pl

from qapref.config.corpus import CorpusSettings
from qapref.corpora.corpus import DIMENSIONS
from qapref.importers.ingest import ingest_corpus
from qapref.schema_inference.format_detection import detect_format


def ingest_detected_format(path, **settings):
    return ingest_corpus(CorpusSettings(name="x", **(detect_format(path) | settings)))


def get_scores_by_clip(corpus):
    rated = corpus.ratings.drop_nulls("arousal")
    return {clip: rows.select(DIMENSIONS).rows() for (clip,), rows in rated.group_by("clip")}


def assert_audio_found(corpus):
    assert all(map(os.path.isfile, corpus.clips["audio"]))
    assert corpus.clips.n_unique(["audio", "start"]) == corpus.clips.height


def get_clip_row(corpus, name):
    return corpus.clips.row(by_predicate=pl.col("clip") == name, named=True)
