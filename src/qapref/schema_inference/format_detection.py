"""Detect a corpus's format from its files."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from qapref.config.corpus import FORMATS, USER_TABLE_FORMATS
from qapref.errors import QaprefError
from qapref.importers.ingest import import_corpus_format_module
from qapref.rating_tables.column_aliases import ROLES, VOTES, match_attribute_alias
from qapref.rating_tables.concatenation import list_rating_table_paths
from qapref.rating_tables.wide_to_long import LongTable
from qapref.schema_inference.audio_and_speakers import list_candidate_tables, list_subdirectories
from qapref.schema_inference.column_types import is_answer_name
from qapref.schema_inference.pairwise import detect_judgement_format
from qapref.schema_inference.proposal import Proposal
from qapref.schema_inference.rating_table import draft_table
from qapref.schema_inference.trace_table import contains_traces


def detect_format(path: Path) -> dict[str, Any]:
    """Return `format`, an absolute `path` and any `files` for a label file, a corpus's root or its parent `path`."""
    path = path.expanduser().resolve()
    if not path.exists():
        raise QaprefError(f"{path} does not exist. Give a ratings file, or a corpus's directory.")
    entries = _find_published_corpora(path)[:1]
    entries = entries or [entry for child in list_subdirectories(path) for entry in _find_published_corpora(child)]
    if len(entries) > 1:
        raise QaprefError(
            f"{path} holds several corpora: {', '.join(entry['path'].name for entry in entries)}. Give one."
        )
    if entries:
        return entries[0]
    if path.is_file() and (judgement_format := detect_judgement_format(path)):
        return {"format": judgement_format, "path": path}
    if contains_traces(path):
        return {"format": "traces", "path": path}
    return {"format": "table"} | (find_rating_tables(path) if path.is_dir() else {"path": path})


def find_rating_tables(directory: Path) -> dict[str, Any]:
    """Return the `path` of the only table in `directory`, or `path` and any `files` for one per listener or scale."""
    formats = {path: detect_judgement_format(path) for path in list_candidate_tables(directory)}
    judgement_paths = [path for path, name in formats.items() if name]
    tables: dict[Path, LongTable] = {}
    for path in (path for path, name in formats.items() if not name):
        with suppress(QaprefError):
            draft = draft_table(Proposal({"name": "ratings", "path": path}))
            if draft.proposal.settings.get("columns"):  # something is certain
                tables[path] = LongTable(draft.proposal.build_settings(), as_text=True)
    rating_tables = {path: table for path, table in tables.items() if _has_rating_names(table)}
    if judgement_paths and not rating_tables:
        if len(judgement_paths) > 1:
            raise QaprefError(
                f"{directory} holds several tables of judgements: {', '.join(path.name for path in judgement_paths)}. "
                "Give the one that you mean, or add `--format comparisons` to read a directory's tables as one."
            )
        return {"format": formats[judgement_paths[0]], "path": judgement_paths[0]}
    tables = rating_tables or tables
    if not tables:
        raise QaprefError(
            f"{directory} holds no known corpus, and no table with audio names and ratings. Give the ratings file."
        )
    if len(tables) == 1:
        return {"path": next(iter(tables))}
    has_same_attributes = len({frozenset(table.rating_keys) for table in tables.values()}) == 1
    is_one_per_scale = all(match_attribute_alias(path.stem) for path in tables)
    if not (has_same_attributes and (is_one_per_scale or all(map(_has_one_listener, tables.values())))):
        names = ", ".join(str(path.relative_to(directory)) for path in tables)
        raise QaprefError(
            f"{directory} holds several tables of ratings: {names}. Give the one that you mean, or add "
            "`--format table` to read them as one."
        )
    parent, *other_parents = {path.parent for path in tables}
    suffix = Counter(path.suffix for path in tables).most_common(1)[0][0]
    if other_parents:
        return {"path": directory, "files": f"*/*{suffix}"}
    default_paths = list_rating_table_paths(Proposal({"name": "ratings", "path": parent}).build_settings())
    return {"path": parent} | ({} if {path.suffix for path in default_paths} == {suffix} else {"files": f"*{suffix}"})


def _find_published_corpora(path: Path) -> list[dict[str, Any]]:
    names = (name for name in sorted(FORMATS) if name not in (*USER_TABLE_FORMATS, "synthetic"))
    finders = {name: getattr(import_corpus_format_module(name), "find_label_file", None) for name in names}
    return [
        {"format": name, "path": path} for name, find_labels in finders.items() if find_labels and find_labels(path)
    ]


def _has_rating_names(table: LongTable) -> bool:
    """Return whether `table` names raters or answers. A table of durations has audio names and numbers too."""
    entries = {key: str(entry) for key, entry in table.settings.columns.items() if entry and key not in ROLES}
    return table.rows.cells["rater"].count() > 0 or any(
        match_attribute_alias(key) not in (None, VOTES) or "{" in entry or is_answer_name(entry)
        for key, entry in entries.items()
    )


def _has_one_listener(table: LongTable) -> bool:
    """Return whether `table` names at most one rater, and has no several anonymous ratings of each clip."""
    rows = table.rows.cells
    attribute_count = rows["attribute"].n_unique() if "attribute" in rows else 1
    is_rated_once = rows.height <= 2 * attribute_count * rows["file"].n_unique()
    return rows["rater"].drop_nulls().n_unique() <= 1 and (is_rated_once or not rows["rater"].null_count())
