"""Reads data in the formats of qapref 0.1, which recorded neither a study's owner nor the files that it wrote.

File names and headers are literals here, because they describe what that release wrote and must not follow today's
code. A field or file that was merely added later needs no migration: its reader has a default.
"""

import csv
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from qapref.progress import log_message
from qapref.result_paths import ResultPaths, make_safe_file_name
from qapref.storage.atomic_write import write_atomically

_TRACE_HEADERS = {
    "consensus.csv": b"recording,attribute,bin_i,bin_j,mark",
    "hotspots.csv": b"recording,attribute,bin,start,end,mark,raters",
    "agreement.csv": b"attribute,bin,threshold,consensus,compared,ordered,equal",
}


def list_legacy_outputs(kind: str, directory: Path) -> Iterable[Path]:
    """Return the files in `directory` that qapref 0.1 wrote for this `kind` of `OutputDirectory`."""
    return _OUTPUT_LISTERS[kind](directory) if kind in _OUTPUT_LISTERS and directory.is_dir() else ()


def find_conflicting_ratings_file(result_paths: ResultPaths, corpus_paths: list[Path]) -> Path | None:
    """Return an existing ratings file of the stored study, or None if any such file is under `corpus_paths`."""
    import polars as pl

    sources: list[Path] = []
    with suppress(OSError, ValueError, KeyError, pl.exceptions.PolarsError):
        for name in (
            pl.read_parquet(result_paths.study_directory / "split.parquet", glob=False)["source"].unique().sort()
        ):
            source_paths = json.loads((result_paths.get_corpus_directory(name) / "corpus.json").read_bytes())["sources"]
            sources += filter(Path.is_file, map(Path, source_paths[:1]))
    is_same_study = any(source.resolve().is_relative_to(path) for source in sources for path in corpus_paths)
    return None if is_same_study else next(iter(sources), None)


def back_up_legacy_study(directory: Path) -> None:
    """Back up the report, tables and figures in a study `directory` that has no owner record."""
    tables = (directory / f"{name}.csv" for name in ("metrics", "tests", "labels"))
    _copy_to_backup(directory, [*tables, *_iter_legacy_report_outputs(directory)])


def back_up_legacy_outputs(kind: str, directory: Path, paths: Iterable[Path]) -> None:
    """Back up those `paths` from `list_legacy_outputs` that a user may have edited: not audio, and not a ranker.

    A report is covered by `back_up_legacy_study`.
    """
    if kind in ("rank", "traces"):
        _copy_to_backup(directory, [path for path in paths if path.parent.name not in ("listen", "top")])


def _copy_to_backup(directory: Path, paths: list[Path]) -> None:
    """Copy those `paths` that exist to a new `before-upgrade` subdirectory of `directory`, and log its path."""
    if not (files := sorted(set(filter(Path.is_file, paths)))):
        return
    candidates = (directory / f"before-upgrade{number or ''}" for number in count())
    backup_directory = next(path for path in candidates if not path.exists())
    for file in files:
        with write_atomically(backup_directory / file.relative_to(directory)) as temporary_path:
            shutil.copy2(file, temporary_path)
    log_message(f"The earlier results have no record that would show edits, so they were copied to {backup_directory}")


def remove_legacy_audit_cache(cache: Path) -> None:
    """Delete the single file that qapref 0.1 kept where the cache directory is now."""
    if cache.is_file():
        cache.unlink()


def parse_model_descriptions(metadata: dict[str, str], attributes: Iterable[str]) -> list[dict[str, Any]]:
    """Return the description of each model in a safetensors file with this `metadata`.

    qapref 0.1 stored one MLP for each of `attributes`, standardised in its last layer, and only its activation.
    """
    if "models" in metadata:
        return json.loads(metadata["models"])
    return [{"kind": "mlp", "settings": metadata, "attributes": [attribute]} for attribute in attributes]


def _list_legacy_search_outputs(directory: Path) -> list[Path]:
    """Return the outputs of `qapref rank` in `directory`. Its manifest was a list of the files in subdirectories."""
    try:
        manifest_entries = json.loads((directory / ".qapref-rank.json").read_bytes())
        names = [name for name in manifest_entries if str(PurePosixPath(name).parent) in ("labels", "listen", "top")]
    except OSError, ValueError, TypeError:
        return []
    return [directory / name for name in ("ranking.csv", "hotspots.csv", "skipped.csv", "ranking.html", *names)]


def _list_legacy_ranker_outputs(directory: Path) -> list[Path]:
    """Return a ranker's files in `directory` by name pattern, since Snakemake may have removed its manifest."""
    models = ("models/method*-seed*-fold*.safetensors", "models/scaling[0-9]*.safetensors")
    patterns = ("ranker.json", "reference.safetensors", *models, f"encoders/{'[0-9a-f]' * 12}/*/*")
    return [path for pattern in patterns for path in directory.glob(pattern)]


def _iter_legacy_report_outputs(directory: Path) -> Iterator[Path]:
    """Yield the report in `directory`, which may be renamed as outdated, and the figures and tables it links to."""
    for page in filter(Path.is_file, (directory / "report.html", directory / "report.outdated.html")):
        if linked_files := _list_linked_figures_and_tables(page):
            yield from (*linked_files, page)


def _list_linked_figures_and_tables(page: Path) -> list[Path]:
    """Return the figures and tables to which the HTML file `page` links."""
    links = re.findall(r'<a href="((?:figures|tables)/[^"/]+)"', page.read_text(encoding="utf-8", errors="replace"))
    return [page.parent / unquote(link) for link in dict.fromkeys(links)]


def _list_legacy_trace_outputs(directory: Path) -> list[Path]:
    """Return the outputs of `qapref traces` in `directory`: tables by their headers, plots by hotspots.csv."""
    if not all(_file_starts_with(directory / name, header) for name, header in _TRACE_HEADERS.items()):
        return []
    with (directory / "hotspots.csv").open(encoding="utf-8", errors="replace", newline="") as file:
        stems = {f"{row['recording']}.{row['attribute']}" for row in csv.DictReader(file)}
    encoded_stems = (stem.encode(sys.getfilesystemencoding(), "backslashreplace") for stem in sorted(stems))
    plots = [f"{make_safe_file_name(os.fsdecode(stem))}.png" for stem in encoded_stems]
    return [directory / name for name in (*_TRACE_HEADERS, "agreement.png", *plots)]


def _file_starts_with(path: Path, prefix: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(prefix)) == prefix


_OUTPUT_LISTERS: dict[str, Callable[[Path], Iterable[Path]]] = {
    "rank": _list_legacy_search_outputs,
    "ranker": _list_legacy_ranker_outputs,
    "report": _iter_legacy_report_outputs,
    "traces": _list_legacy_trace_outputs,
}
