"""Serializes pairs to Parquet: one row per attribute and group, holding its equivalence classes or its edges."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from qapref.labels.edge_list import EdgeList
from qapref.labels.equivalence_classes import Histograms, ResolvedRule
from qapref.labels.pairs import EquivalenceClasses, PairGroup, Pairs


def write_pairs(pairs: dict[str, Pairs], path: Path | str) -> None:
    """Write `pairs`, by attribute, to the Parquet file `path`. Attributes without a labelled pair are omitted."""
    rows = [
        pl.DataFrame({"attribute": attribute} | _serialize_fields(group))
        for attribute, attribute_pairs in pairs.items()
        if attribute_pairs.count()
        for group in attribute_pairs.groups
    ]
    pl.concat([pl.DataFrame(schema={"attribute": pl.String}), *rows], how="diagonal_relaxed").write_parquet(path)


def read_pairs(path: Path | str, clips: Sequence[str]) -> dict[str, Pairs]:
    """Return the pairs by attribute that `write_pairs` wrote to `path`. Their row indices refer to `clips`."""
    groups: dict[str, list[PairGroup]] = {}
    for row in pl.read_parquet(path, glob=False).iter_slices(1):
        group_type = EdgeList if row["scope"][0] == "edges" else EquivalenceClasses
        groups.setdefault(row["attribute"][0], []).append(_deserialize_fields(group_type, row))
    return {attribute: Pairs(clips, attribute_groups) for attribute, attribute_groups in groups.items()}


def _serialize_fields(instance: Any) -> dict[str, Any]:
    """Return the fields of the dataclass `instance` as one-row columns, with its rule and histograms flattened."""
    columns: dict[str, Any] = {}
    for field in fields(ResolvedRule if isinstance(instance, ResolvedRule) else instance):
        value = getattr(instance, field.name)
        if field.type in (ResolvedRule, Histograms):
            columns |= _serialize_fields(value)
        else:
            columns[field.name] = pl.Series([pl.Series(value) if field.type is np.ndarray else value])
    return columns


def _deserialize_fields(dataclass_type: Any, row: pl.DataFrame) -> Any:
    """Build a `dataclass_type` from the one-row table `row`: the inverse of `_serialize_fields`."""

    def deserialize_field(name: str, field_type: object) -> Any:
        if field_type in (ResolvedRule, Histograms):
            return _deserialize_fields(field_type, row)
        return row[name][0].to_numpy() if field_type is np.ndarray else row[name][0]

    return dataclass_type(*(deserialize_field(field.name, field.type) for field in fields(dataclass_type)))
