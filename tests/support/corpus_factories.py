"""Small synthetic corpora and studies for tests."""

from pathlib import Path

import polars as pl

from qapref.config.corpus import CorpusSettings
from qapref.config.loading import parse_study
from qapref.corpora.corpus import AttributeInfo, Corpus
from qapref.importers.ingest import clean_and_sort_corpus_tables, ingest_corpus


def make_corpus(ratings, attribute_info=None, **clip_columns):
    """Return a corpus of arousal ratings. `ratings` has an entry per clip: a list of values, or a dict by rater."""
    rows = [
        (f"c{number:04}", str(rater), float(value))
        for number, clip_ratings in enumerate(ratings)
        for rater, value in (clip_ratings.items() if isinstance(clip_ratings, dict) else enumerate(clip_ratings))
    ]
    clips = pl.DataFrame({"clip": [f"c{number:04}" for number in range(len(ratings))], **clip_columns})
    table = pl.DataFrame(rows, schema=["clip", "rater", "arousal"], orient="row")
    return clean_and_sort_corpus_tables(
        Corpus(clips, table, {"arousal": attribute_info or AttributeInfo(1, 7)}), "test"
    )


def ingest_text(directory, text, requested_attributes=None, **settings):
    """Write `text`, whose rows are separated by " | ", to ratings.csv in `directory`, and ingest it."""
    path = directory / "ratings.csv"
    path.write_text(text.replace(" | ", "\n") + "\n", encoding="utf-8")
    return ingest_corpus(CorpusSettings(name="x", path=path, **settings), requested_attributes=requested_attributes)


def ingest_votes(directory, **settings):
    """Return a corpus of five class votes on two clips."""
    rows = "a.wav,r0,anger | a.wav,r1,neutral | a.wav,r2,other | b.wav,r3,sadness | b.wav,r4,sadness"
    path = directory / "votes.csv"
    path.write_text(f"file,rater,emotion | {rows}".replace(" | ", "\n"))
    return ingest_corpus(CorpusSettings(name="votes", path=path, **settings))


def make_study(*corpora, **settings):
    """Return a parsed study with `settings`, whose corpus entries are `corpora` merged over a default entry."""
    entries = [{"name": "a", "path": "a.csv"} | corpus for corpus in corpora or [{}]]
    return parse_study({"corpora": entries} | settings, Path("study.yaml"))
