"""The clips' values of the columns in `report.by`."""

from collections.abc import Sequence

import polars as pl

from qapref.corpora.corpus import Corpus
from qapref.corpora.filters import get_clip_column_for_condition
from qapref.corpora.id_normalization import unify_id_spellings
from qapref.errors import QaprefError
from qapref.evaluation.metric_tables import SUBSET_PREFIX
from qapref.tables.table import normalize_header

_BUILTIN_COLUMNS = ("speaker", "gender")


def build_clip_subset_table(corpora: dict[str, Corpus], columns: Sequence[str]) -> pl.DataFrame:
    """Return `source`, `clip` and each of `columns` with `SUBSET_PREFIX`, to be joined to the split.

    A column is null in a corpus that lacks it. Raise `QaprefError` if all `corpora` lack it.
    """
    table = pl.concat(corpus.clips.select("clip", source=pl.lit(name)) for name, corpus in corpora.items())
    unique_columns = {normalize_header(column): column for column in columns}
    for header, column in unique_columns.items():
        if header in _BUILTIN_COLUMNS:
            continue
        values, errors = [], []
        for name, corpus in corpora.items():
            try:
                values.append(get_clip_column_for_condition(corpus.clips, column, f"report: by: corpus {name}"))
            except QaprefError as error:
                values.append(pl.repeat(None, len(corpus.clips), dtype=pl.String, eager=True))
                errors.append(error)
        if len(errors) == len(corpora):
            raise errors[0]
        table = table.with_columns(unify_id_spellings(pl.concat(values), column)[0].alias(SUBSET_PREFIX + column))
    return table
