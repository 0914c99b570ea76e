"""Convert class votes into ratings of dimensions, using the class values under the study file's `place`."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from qapref.corpora.corpus import AttributeInfo, Corpus
from qapref.errors import QaprefError, format_name_suggestion


def add_dimension_ratings_from_class_votes(
    corpus: Corpus, class_values: Mapping[str, Mapping[str, float]], corpus_name: str
) -> Corpus:
    """Return `corpus` with a new attribute for each dimension in `class_values` (dimension → class → value).

    Each rating is the value of the class that the rater chose, or the mean value if they chose several.
    """
    classes = [class_name for class_name, info in corpus.attributes.items() if info.kind == "vote"]
    for dimension, value_by_class in class_values.items():
        if dimension in (*corpus.ratings.columns, *corpus.attributes):
            raise QaprefError(
                f"Corpus {corpus_name} has {dimension} already, so `place` cannot add it. Choose another name."
            )
        for unknown_class in sorted(set(value_by_class) - set(classes)):
            suggestion = format_name_suggestion(unknown_class, classes)
            raise QaprefError(
                f"Corpus {corpus_name}: `place` names {unknown_class!r}, not a class of votes. {suggestion}"
            )
        if len(set(value_by_class.values())) < 2:
            raise QaprefError(
                f"Corpus {corpus_name}: `place` must give at least two classes different values of {dimension}."
            )
        vote_count = pl.sum_horizontal(corpus.ratings[class_name].cast(pl.Float64) for class_name in value_by_class)
        value_sum = pl.sum_horizontal(
            corpus.ratings[class_name].cast(pl.Float64) * value for class_name, value in value_by_class.items()
        )
        ratings = corpus.ratings.with_columns(pl.when(vote_count > 0).then(value_sum / vote_count).alias(dimension))
        note = f"{dimension} was not rated: each vote stands for its class's value under `place`."
        if unmapped_count := ratings[dimension].null_count():
            note += f" {unmapped_count:,} votes are for no such class, and were left out of it."
        info = AttributeInfo(min(value_by_class.values()), max(value_by_class.values()))
        corpus = replace(
            corpus, ratings=ratings, attributes=corpus.attributes | {dimension: info}, notes=[*corpus.notes, note]
        )
    return corpus
