"""Match the rows of a user-supplied per-clip table, such as feature vectors or predictions, to a study's clips."""

import numpy as np
import polars as pl

from qapref.audio.name_matching import match_audio_file_names
from qapref.rating_tables.segment_times import build_clip_name_expression, parse_segment_times
from qapref.tables.table import Table, normalize_header

CLIP_HEADERS = ("clip", "file", "filename", "path", "audio", "name", "id", "__index_level_0__")
_METADATA_HEADERS = ("corpus", "start", "end", "speaker", "gender", "session", "split", "recording", "rater")
_ROW_NUMBER_HEADERS = ("column 1", "unnamed: 0", "index")  # as pandas and R write them. `column_1` is a value


class ClipTable:
    """A table with one row per clip. `value_columns` are the columns that hold neither clip names nor metadata.

    The clip names are in `name_column`, by default one of `CLIP_HEADERS` or else the first column.
    """

    def __init__(self, table: Table, name_column: str | None = None) -> None:
        name_column = name_column or table.find_column(*CLIP_HEADERS) or table.cells.columns[0]
        if normalize_header(name_column) == "clip" and is_row_counter(table.get_column_as_text(name_column)):
            name_column = table.find_column("file", "filename", "path", "audio") or name_column
        non_value_headers = {normalize_header(name) for name in (name_column, *CLIP_HEADERS, *_METADATA_HEADERS)}
        self.value_columns = [
            name
            for name in table.cells.columns
            if normalize_header(name) not in non_value_headers and name.lower() not in _ROW_NUMBER_HEADERS
        ]

        files = table.get_column_as_text(name_column)
        table.raise_if_any_row_invalid(files.is_null(), f"{name_column} is empty. Name the clip, or remove the row.")
        segments = parse_segment_times(table, table.find_column("start"), table.find_column("end")).with_columns(
            file=files
        )
        corpus_column = table.find_column("corpus")
        names = segments.select(build_clip_name_expression("file")).to_series()
        # openSMILE's own tables give an unsegmented file the interval from 0 to its end.
        unsegmented_names = names.str.replace(r"#0-[\d.]*$", "").zip_with(files.is_unique(), names)
        corpora = (
            table.get_column_as_text(corpus_column)
            if corpus_column
            else pl.Series([None] * len(files), dtype=pl.String)
        )
        self._names = pl.concat(
            pl.DataFrame({"name": name_variant, "corpus": corpora}).with_row_index("row")
            for name_variant in (names, unsegmented_names)
        ).unique(maintain_order=True)
        self._table, self._name_column, self._corpus_column = table, name_column, corpus_column

    def describe_why_no_clip_matches(self, sources: list[str]) -> str:
        """Return the cause and the remedy for a table in which no row matches a clip of the corpora `sources`."""
        corpora = self._names["corpus"]
        if not corpora.is_in(sources).fill_null(True).any():
            return (
                f"Its column {self._corpus_column!r} holds {corpora[0]!r}, not {' or '.join(map(repr, sources))}. "
                "Correct that column, or remove it."
            )
        return f"Give each a row, and under {self._name_column!r} its name as in the ratings, or without any directory."

    def find_row_indices_for_clips(self, clips: pl.DataFrame) -> np.ndarray:
        """Return the row index for each of `clips` (columns `source`, `clip`), or -1 if no row matches.

        Raise `QaprefError` if a clip matches several rows, or a row several clips.
        """
        row_by_clip: dict[tuple[str, str], int] = {}
        clip_by_row: dict[int, tuple[str, str]] = {}
        for (source,), source_clips in clips.partition_by("source", as_dict=True).items():
            rows_by_name = dict(
                self._names.filter(pl.col("corpus").fill_null(source) == source).group_by("name").agg("row").rows()
            )
            matches = match_audio_file_names(source_clips["clip"], sorted(rows_by_name))
            for clip, names in (matches.ambiguous | {clip: [name] for clip, name in matches.matched.items()}).items():
                row, *other_rows = sorted(row for name in names for row in rows_by_name[name])
                if other_rows:
                    self._table.raise_row_error(
                        other_rows[0],
                        f"it fits {clip}, as does {self._table.format_row_location(row)}. Keep one of them.",
                    )
                if (owner := clip_by_row.setdefault(row, (source, clip))) != (source, clip):
                    remedy = "Add a `corpus` column." if owner[0] != source else "Name clips as the ratings do."
                    self._table.raise_row_error(
                        row, f"it fits both {owner[1]} in {owner[0]} and {clip} in {source}. {remedy}"
                    )
                row_by_clip[source, clip] = row
        return np.array([row_by_clip.get(clip_key, -1) for clip_key in clips.select("source", "clip").rows()], np.int64)


def is_row_counter(cells: pl.Series) -> bool:
    """Return whether `cells` count the rows, from 0 or 1."""
    numbers = cells.cast(pl.Int64, strict=False).to_list()
    return any(numbers == list(range(start, start + len(cells))) for start in (0, 1))
