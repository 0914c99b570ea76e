"""External features: a user's table with one row per clip, and values in numeric columns or in Parquet lists."""

import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from qapref.audio.validation import MAX_UNUSABLE_FRACTION
from qapref.corpora.corpus import Corpus, build_mean_rating_expression, resolve_study_attributes
from qapref.errors import QaprefError
from qapref.progress import log_message
from qapref.rating_tables.clip_table import CLIP_HEADERS, ClipTable
from qapref.rating_tables.column_aliases import SUMMARY_NAMES, match_attribute_alias, split_words
from qapref.tables.reader import read_table
from qapref.tables.table import Table, normalize_header

_RATER_NUMBER_PATTERN = r"(?i)^[a-z]{0,9}[\W_]?\d+[\W_]|[\W_]([a-z]{0,9}[\W_]?)\d+$"
_LABEL_WORDS = ("label", "truth", "true", "target")
_MIN_COMPARED_CLIPS = 10  # to test whether a column equals the ground truth
_MAX_COMPARED_CLIPS = 1000
_LEAKAGE_ADVICE = "This leaks the labels into the features. Remove the column"


def audit_feature_tables(
    clips: dict[str, pl.DataFrame],
    audits: dict[str, pl.DataFrame],
    tables: Iterable[Path],
    corpora: dict[str, Corpus] | None = None,
    requested_attributes: Sequence[str] | None = None,
) -> dict[str, pl.DataFrame]:
    """Return each corpus's audit, with a problem for each clip that one of `tables` lacks.

    `clips`, `audits` and `corpora` are by corpus name; `audits` is empty in a study without audio. Raise `QaprefError`
    if a table lacks more than 5% of a corpus, as for audio, or leaks the ratings of `requested_attributes`.
    """
    corpora = corpora or {}
    null = pl.lit(None, pl.String)
    audit = pl.concat(
        audits.get(name, corpus_clips.with_columns(key=null, problem=null)).select(
            "clip", "key", "problem", source=pl.lit(name)
        )
        for name, corpus_clips in clips.items()
    )
    for path in tables:
        table = VectorTable(path)
        rows = table.find_rows(audit)
        audit = audit.with_columns(row=rows, is_missing=rows < 0)
        for name, corpus in corpora.items():
            matched_clips = audit.filter(source=name, is_missing=False)
            for attribute in corpus.select_available_attributes(
                resolve_study_attributes(corpora, requested_attributes)
            ):
                mean_ratings = corpus.ratings.group_by("clip").agg(
                    build_mean_rating_expression(attribute).alias("truth")
                )
                truth = mean_ratings.drop_nulls().join(matched_clips, "clip")
                table.check_no_column_named_like_attribute(attribute, corpus.ratings["rater"])
                table.check_no_column_equals_truth(attribute, truth["row"].to_numpy(), truth["truth"].to_numpy())
        for (name,), corpus_audit in audit.group_by("source", maintain_order=True):
            missing_clips = corpus_audit.filter("is_missing")["clip"]
            if len(missing_clips) > MAX_UNUSABLE_FRACTION * corpus_audit.height:
                raise QaprefError(
                    f"{path} has no vector for {len(missing_clips):,} of the {corpus_audit.height:,} clips of {name}, "
                    f"such as {missing_clips[0]}, and only {MAX_UNUSABLE_FRACTION:.0%} may be excluded. Use the clip "
                    "names of the ratings, add their rows, or remove them from the ratings."
                )
        problem = pl.when("is_missing").then(pl.lit(f"no vector in {path.name}"))
        audit = audit.with_columns(pl.coalesce("problem", problem))
    return {
        name: audits.get(name, clips[name].select("clip")).with_columns(
            *audit.filter(source=name).select("clip", "key", "problem")
        )
        for name in clips
    }


class VectorTable:
    """The feature table at `path`. `vectors` is float32 [rows, width], with NaN for an empty cell."""

    def __init__(self, path: Path) -> None:
        table = read_table(path, expected_columns=CLIP_HEADERS)
        clip_table = ClipTable(table)
        feature_columns = clip_table.value_columns
        if not feature_columns or table.cells.is_empty():
            raise QaprefError(f"{path} has no vectors. Give a `file` column, and numeric feature columns.")
        arrays = [_parse_feature_column(table, name) for name in feature_columns]
        self.vectors = np.hstack(arrays) if len(arrays) > 1 else arrays[0]
        self._column_names = np.repeat(feature_columns, [array.shape[1] for array in arrays])  # one per feature
        self._path = table.path
        self._clip_table = clip_table

    def get_width(self) -> int:
        return self.vectors.shape[1]

    def read(self, clips: pl.DataFrame, out: np.ndarray) -> None:
        """Write the vector of each of `clips` (source, clip) into `out`, and log the number of missing values."""
        rows = self.find_rows(clips)
        if (rows < 0).any():
            raise QaprefError(f"{self._path} has no vector for {clips['clip'].filter(rows < 0)[0]}. Add a row.")
        out[:] = self.vectors[rows]
        if missing_count := np.count_nonzero(~np.isfinite(out)):
            log_message(
                f"{self._path}: {missing_count:,} of {out.size:,} values are missing, and are set to their train mean."
            )

    def find_rows(self, clips: pl.DataFrame) -> np.ndarray:
        """Return the row index of each of `clips` (source, clip), or -1 if it has no values. No row matches twice."""
        rows = self._clip_table.find_row_indices_for_clips(clips)
        return np.array([row if row < 0 or np.isfinite(self.vectors[row]).any() else -1 for row in rows], np.int64)

    def check_no_column_named_like_attribute(self, attribute: str, raters: pl.Series) -> None:
        """Raise `QaprefError` if a column is named like `attribute`, or like its ratings by one of `raters`."""
        rater_names = raters.drop_nulls().unique()[:100]
        rater_words = {word for name in rater_names for word in split_words(name) if len(word) > 1}
        ignored_words = {*SUMMARY_NAMES, *_LABEL_WORDS, *(rater_words - set(split_words(attribute)))}
        for column in dict.fromkeys(self._column_names.tolist()):
            words = split_words(re.sub(_RATER_NUMBER_PATTERN, "", column))
            base_name = " ".join(word for word in words if word not in ignored_words)
            if normalize_header(attribute) in (
                normalize_header(column),
                normalize_header(base_name),
                match_attribute_alias(base_name, allow_initials=False),
            ):
                raise QaprefError(
                    f"{self._path}: column {column!r} is named like the attribute {attribute}. {_LEAKAGE_ADVICE}, or "
                    "rename it if it holds no ratings."
                )

    def check_no_column_equals_truth(self, attribute: str, rows: np.ndarray, truth: np.ndarray) -> None:
        """Raise `QaprefError` if a column at `rows` equals the mean ratings `truth`, rescaled or rounded."""
        sample = np.argsort(rows)[:_MAX_COMPARED_CLIPS]
        if len(sample) < _MIN_COMPARED_CLIPS or not np.ptp(truth[sample]):
            return
        is_leaked = _compute_leaked_column_mask(self.vectors[rows[sample]].astype(np.float64), truth[sample])
        if is_leaked.any():
            column = str(self._column_names[is_leaked][0])
            raise QaprefError(
                f"{self._path}: column {column!r} equals the mean rating of {attribute}. {_LEAKAGE_ADVICE}."
            )


def _compute_leaked_column_mask(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return a mask of the columns of `values` [clips, width] that are a linear map or a rounding of `truth`."""
    is_finite = np.isfinite(values)
    truth = np.where(is_finite, truth[:, None], np.nan)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        centred_values = np.nan_to_num(values - np.nanmean(values, axis=0))
        centred_truth = np.nan_to_num(truth - np.nanmean(truth, axis=0))
        norm_product = np.linalg.norm(centred_values, axis=0) * np.linalg.norm(centred_truth, axis=0)
        correlation = np.abs((centred_values * centred_truth).sum(axis=0)) / norm_product
        is_match = correlation > 0.9998
        for step in (1, 0.1, 0.01):
            is_close = np.abs(values - truth) <= 0.501 * step
            is_multiple = np.abs(values / step - np.rint(values / step)) < 1e-3
            is_match |= ((is_close & is_multiple) | ~is_finite).all(axis=0) & (correlation > 0.8)
    return is_match & (is_finite.sum(axis=0) >= _MIN_COMPARED_CLIPS)


def _parse_feature_column(table: Table, column: str) -> np.ndarray:
    """Return `column` as float32 [rows, width]. The width is 1 unless the column holds lists or arrays."""
    cells = table.cells[column]
    if isinstance(cells.dtype, pl.List | pl.Array) and cells.dtype.inner.is_numeric():
        if isinstance(cells.dtype, pl.List):
            lengths = cells.list.len().cast(pl.Float64)
            width = int(lengths.drop_nulls().mode().to_numpy().max(initial=0))
            message = f"{column} has {{}} values, and most rows {width}. Give every row the same number."
            table.raise_if_any_row_invalid(lengths != width, message, lengths)
        else:
            width = cells.dtype.size
        return cells.cast(pl.Array(pl.Float32, width)).to_numpy()
    if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
        cells = table.parse_numbers(column)
    return cells.cast(pl.Float32).to_numpy()[:, None]
