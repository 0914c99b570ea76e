"""Reads external models' predictions from tables with a row per clip and a column per attribute."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from qapref.corpora.corpus import Corpus
from qapref.errors import QaprefError
from qapref.evaluation.correlations import pearson_correlation
from qapref.evaluation.prediction_tables import open_prediction_table
from qapref.rating_tables.clip_table import is_row_counter
from qapref.rating_tables.column_aliases import VOTES, match_attribute_alias, normalize_attribute_name, split_words
from qapref.splits.speaker_split import SCORE_DEV_SUGGESTION
from qapref.tables.table import Table, normalize_header

_MARKER_WORDS = {"pred", "preds", "predict", "predicted", "prediction", "predictions", "hat"}
_MARKER = f"(?:{'|'.join(sorted(_MARKER_WORDS))})"
_BARE_MARKER = f"(y|score)?{_MARKER}(score)?"
_NON_PREDICTION_WORDS = {
    *("true", "truth", "gt", "gold", "target", "label", "std", "sd", "var", "variance", "ci", "error", "loss"),
    *("n", "num", "count", "votes", "duration", "length", "seconds", "sr", "fold", "epoch", "seed", "id", "idx"),
}
_COPY_CORRELATION = 0.999  # rounding to one decimal leaves more, for a standard deviation above 0.65
_MIN_CORRELATED_CLIPS = 8  # fewer can reach `_COPY_CORRELATION` by chance, so their values are compared
_ROUNDING_TOLERANCE = 0.005


def read_predictions(
    files: Mapping[str, Path], corpora: dict[str, Corpus], split: pl.DataFrame
) -> tuple[pl.DataFrame, list[str]]:
    """Return the predictions in `files` (paths by method name) for the rated test clips of `split`, and notes.

    `split` has the struct column `truth`. The result has the columns `fold`, `part`, `corpus`, `clip`, `method`,
    `attribute`, `score` (null without a prediction) and `truth`. The notes count the rows and clips not scored.
    """
    clips = pl.concat(corpus.clips.select("clip", source=pl.lit(name)) for name, corpus in corpora.items())
    test_rows = split.filter(part="test")
    tables, notes = [], []
    attributes = test_rows["truth"].struct.fields
    for method, path in files.items():
        table, clip_table = open_prediction_table(path, clips["clip"], attributes)
        matched = clips.with_columns(row=pl.Series(clip_table.find_row_indices_for_clips(clips)).replace(-1, None))
        rows = test_rows.join(matched, ["source", "clip"], "left", maintain_order="left")
        if not rows["row"].count():
            suggestion = (
                f"Its rows name clips of other parts. Predict the test part, or {SCORE_DEV_SUGGESTION}."
                if matched["row"].count()
                else clip_table.describe_why_no_clip_matches(list(corpora))
            )
            raise QaprefError(
                f"{path} predicts none of the {rows['clip'].n_unique():,} test clips, such as {rows['clip'][0]}. "
                + suggestion
            )
        columns, column_notes = _map_attributes_to_prediction_columns(table, clip_table.value_columns, rows, corpora)
        notes += [f"{path.name}: {note}" for note in column_notes]
        method_scores = pl.concat(
            rows.select(
                *("fold", "part", "corpus", "clip"),
                method=pl.lit(method),
                attribute=pl.lit(attribute),
                score=table.parse_numbers(column).gather(rows["row"]),
                truth=pl.col("truth").struct.field(attribute),
            ).drop_nulls("truth")
            for attribute, column in columns.items()
        )
        tables.append(method_scores)
        unused_columns = [column for column in clip_table.value_columns if column not in columns.values()]
        method_notes = _iter_prediction_coverage_notes(
            method_scores,
            matched["row"].drop_nulls(),
            rows["row"].drop_nulls().n_unique(),
            table,
            attributes,
            unused_columns,
        )
        notes += [f"{path.name}: {note}" for note in method_notes]
    predictions = pl.concat(tables)
    complete = predictions.group_by("attribute", "corpus", "clip").agg(all=pl.col("score").is_not_null().all())
    coverage = complete.group_by("attribute").agg(pl.col("all").any())
    for attribute in coverage.filter(~pl.col("all"))["attribute"].sort():
        raise QaprefError(
            f"No test clip has a prediction of {attribute} in every one of {', '.join(map(str, files.values()))}. "
            "Methods are compared on the same clips, so fill in the column, or remove it."
        )
    return predictions, notes


def strip_prediction_marker(column: str) -> str:
    """Return the name `column` without a leading or trailing word that marks predictions.

    >>> [strip_prediction_marker(name) for name in ("pred_arousal", "MOS (predicted)", "predictability")]
    ['arousal', 'MOS', 'predictability']
    """
    return re.sub(rf"(?i)^{_MARKER}[\W_]+(?=\w)|(?<=\w)[\W_]+{_MARKER}\W*$", "", column)


def _map_attributes_to_prediction_columns(
    table: Table, value_columns: list[str], rows: pl.DataFrame, corpora: dict[str, Corpus]
) -> tuple[dict[str, str], list[str]]:
    """Return the one of `value_columns` to score for each attribute that has one, and notes.

    `rows` has each test clip's `truth` and its `row` in `table`. A column that equals the truth is scored only if
    there is nothing else to score. Raise `QaprefError` if no column, or several, could be an attribute's prediction.
    """
    attributes = rows["truth"].struct.fields
    rated_attributes = {*attributes, *(name for corpus in corpora.values() for name in corpus.attributes)}
    numbers = {name: table.parse_numbers_or_null(name) for name in table.get_columns_as_text(columns=value_columns)}
    unnamed_columns = [
        name for name, values in numbers.items() if _may_hold_predictions(values.alias(name), rated_attributes)
    ]
    predictions, truth_copies, notes = {}, {}, []
    for attribute in attributes:
        truth = rows["truth"].struct.field(attribute)
        named_columns = _find_columns_named_after_attribute(value_columns, attribute)
        copies = [
            name
            for name in (*named_columns, *unnamed_columns)
            if name in numbers and _is_copy_of_truth(numbers[name].gather(rows["row"]), truth)
        ]
        candidates = [name for name in named_columns if name not in copies]
        if not candidates and (copies or len(attributes) == 1):
            candidates = [name for name in unnamed_columns if name not in copies]
            candidates = list(filter(_has_prediction_marker, candidates)) or candidates
            if candidates and len(attributes) > 1:
                table.raise_error_with_suggested_settings(
                    f"column {copies[0]!r} equals the truth of {attribute}. Remove it, and give that name to the "
                    f"column of predictions, such as {candidates[0]!r}."
                )
            notes += [f"column {name!r} was scored as {attribute}." for name in candidates]
        elif len(attributes) == 1 and not any(map(_has_prediction_marker, candidates)):
            # Beside `prediction`, the attribute's own name may head a truth from other raters.
            candidates += [name for name in unnamed_columns if re.fullmatch(_BARE_MARKER, normalize_header(name))]
        if len(candidates) > 1:
            table.raise_error_with_suggested_settings(
                f"both {candidates[0]!r} and {candidates[1]!r} may be the prediction of {attribute}. "
                f"Head only that one {attribute!r} or 'pred_{attribute}'."
            )
        if candidates:
            predictions[attribute] = candidates[0]
        if copies:
            truth_copies[attribute] = copies[0]
    for attribute, name in truth_copies.items():
        outcome = "was not scored" if predictions else "is no model's prediction"
        notes.append(f"column {name!r} equals the truth of {attribute}, so it {outcome}.")
    if not predictions and not truth_copies:
        option = ", or choose one with `--attribute`" if len(unnamed_columns) == 1 else ""
        raise QaprefError(
            f"{table.path} has the columns {', '.join(table.cells.columns[:12])}, and none is named after an "
            f"attribute. Head each column of predictions {' or '.join(attributes)}{option}."
        )
    return predictions or truth_copies, notes


def _has_prediction_marker(column: str) -> bool:
    return not _MARKER_WORDS.isdisjoint(split_words(column))


def _find_columns_named_after_attribute(value_columns: list[str], attribute: str) -> list[str]:
    """Return the `value_columns` that match `attribute` by its name, or else by an alias such as EmoAct."""
    stems = {column: (column, strip_prediction_marker(column)) for column in value_columns}
    return [
        column for column in value_columns if normalize_header(attribute) in map(normalize_header, stems[column])
    ] or [column for column in value_columns if attribute in map(normalize_attribute_name, stems[column])]


def _may_hold_predictions(values: pl.Series, attributes: Collection[str]) -> bool:
    """Return whether `values` are varying numbers, named after neither one of `attributes` nor another quantity."""
    words = split_words(values.name)
    if any(
        _find_columns_named_after_attribute([values.name], name) for name in attributes
    ) or _NON_PREDICTION_WORDS & set(words):
        return False
    if any(match_attribute_alias(word, allow_initials=False) not in (None, VOTES) for word in words):
        return False
    is_constant = len(values) > 1 and values.drop_nulls().n_unique() == 1
    return bool(values.count()) and not is_constant and not (len(values) > 2 and is_row_counter(values))


def _is_copy_of_truth(values: pl.Series, truth: pl.Series) -> bool:
    """Return whether `values` equal `truth`, possibly rounded, rescaled or reversed."""
    pairs = pl.DataFrame({"value": values, "truth": truth}).drop_nulls().to_numpy()
    if len(pairs) < _MIN_CORRELATED_CLIPS:
        return len(pairs) > 1 and np.allclose(pairs[:, 0], pairs[:, 1], atol=_ROUNDING_TOLERANCE)
    return abs(pearson_correlation(*pairs.T)) > _COPY_CORRELATION


def _iter_prediction_coverage_notes(
    method_scores: pl.DataFrame,
    matched_rows: pl.Series,
    test_row_count: int,
    table: Table,
    attributes: Sequence[str],
    unused_columns: list[str],
) -> Iterator[str]:
    """Yield notes on the missing attributes, unused columns, unscored rows and unpredicted clips of one `table`.

    `matched_rows` are the indices of its rows that name a rated clip, and `test_row_count` of them name a test clip.
    """
    if missing_attributes := [name for name in attributes if name not in method_scores["attribute"]]:
        yield f"there is no column for {', '.join(missing_attributes)}."
    if unused_columns:
        ellipsis = ", …" if len(unused_columns) > 12 else ""
        yield f"columns not used: {', '.join(unused_columns[:12])}{ellipsis}."
    row_count = len(table.row_numbers)
    if unmatched_rows := sorted(set(range(row_count)) - set(matched_rows)):
        yield (
            f"{len(unmatched_rows):,} of {row_count:,} rows name no rated clip, and were not scored. The first is "
            f"{table.format_row_location(unmatched_rows[0])}."
        )
    if non_test_count := len(matched_rows) - test_row_count:
        yield (
            f"{non_test_count:,} of {row_count:,} rows name clips outside the test part, and were not scored. "
            "If no model has trained on them, `use: test` in a study file tests a whole corpus."
        )
    is_missing = method_scores.group_by("corpus", "clip").agg(pl.col("score").is_null().any())["score"]
    if is_missing.any():
        yield (
            f"{is_missing.sum():,} of {len(is_missing):,} test clips lack a prediction, and are left out for every "
            "method."
        )
