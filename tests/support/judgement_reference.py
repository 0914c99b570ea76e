"""Reads, counts and splits tables of synthetic A-or-B judgements, for the tests that compare with loops."""

from collections import Counter

import polars as pl

from qapref import read_corpus
from qapref.splits.speaker_split import build_speaker_independent_split
from support.corpus_factories import make_study


def read_judgements(directory, table):
    """Write the judgements in `table` to `directory`, and read them as a corpus."""
    table.write_csv(directory / "ab.csv")
    return read_corpus(directory / "ab.csv", format="comparisons", speaker_pattern=r"^(s\d+)")


def count_outcomes(table):
    """Return the numbers of comparisons and of wins per ordered pair of clips in the judgement `table`."""
    comparison_counts, win_counts = Counter(), Counter()
    for a, b, choice, _ in table.filter(pl.col("file_a") != pl.col("file_b")).rows():
        comparison_counts.update([(a, b), (b, a)])
        win_counts.update({"A": [(a, b)], "B": [(b, a)], "tie": []}[choice])
    return comparison_counts, win_counts


def split_corpus(corpus, **settings):
    return build_speaker_independent_split({"a": corpus.clips}, make_study(**settings), {}).table
