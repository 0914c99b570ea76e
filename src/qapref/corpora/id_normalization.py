"""Normalize speaker and rater ids. Ids are text, and are equal if they differ only in case, spacing or Unicode form."""

import re
import unicodedata
from collections.abc import Callable

import polars as pl


def normalize_id(text: str) -> str:
    """Return `text` in NFKC form and case-folded, without whitespace except between digits.

    >>> normalize_id("Zoë  Lee") == normalize_id("ZOE\\u0308Lee"), normalize_id("1 11") == normalize_id("11 1")
    (True, False)
    """
    spaced = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)


def map_unique_values(cells: pl.Series, transform: Callable[[str], str | None]) -> pl.Series:
    """Return `cells` mapped through `transform`, which is called once per distinct non-null value."""
    replacements = {
        cell: new_cell for cell in cells.drop_nulls().unique().sort() if (new_cell := transform(cell)) != cell
    }
    return cells.replace(replacements) if replacements else cells


def unify_id_spellings(ids: pl.Series, role: str) -> tuple[pl.Series, list[str]]:
    """Return `ids` with one spelling for each normalized id, and a note if any changed. `role` is for the note."""
    first_spellings: dict[str, str] = {}
    names = ids.drop_nulls().unique().sort()
    replacements = {
        name: canonical_name
        for name in names
        if (canonical_name := first_spellings.setdefault(normalize_id(name), name)) != name
    }
    if not replacements:
        return ids, []
    examples = "; ".join(f"{name!r} and {canonical_name!r}" for name, canonical_name in list(replacements.items())[:3])
    return ids.replace(replacements), [
        f"{len(replacements):,} spellings of a {role}'s name count as one with another: {examples}."
    ]
