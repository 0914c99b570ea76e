"""The columns that all tables of comparative judgements share: clips, segments, rater, attribute and metadata.

A row names several clips, its *sides*. A column belongs to one side if its name has that side's marker, as `speaker_a`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NoReturn

import polars as pl

from qapref.config.corpus import JudgementSettings
from qapref.corpora.id_normalization import unify_id_spellings
from qapref.errors import QaprefError
from qapref.rating_tables.column_aliases import ROLES, split_words, strip_bracketed_suffix
from qapref.rating_tables.column_mapping import (
    format_name_list,
    list_referenced_columns,
    resolve_column_reference_to_cells,
    varies_within_groups,
)
from qapref.rating_tables.segment_times import build_clip_name_expression, filter_valid_segments, parse_segment_times
from qapref.rating_tables.stimulus_names import AUDIO_SUFFIX_PATTERN, extract_file_names
from qapref.rating_tables.table_schema import SOURCE_FILE_COLUMN
from qapref.tables.table import Table, normalize_header

DEFAULT_PAIRWISE_ATTRIBUTE = "preference"  # the attribute of judgements that name none
FILE_ALIASES = ("", *ROLES["file"], "stim", "sample", "sound", "item", "id", "url", "audiourl")
SYSTEM_WORDS = ("system", "sys", "model", "condition", "cond", "method", "algorithm", "codec")
SYSTEM_ALIASES = [word + suffix for word in SYSTEM_WORDS for suffix in ("", "id", "name")]
SENTENCE_WORDS = {"sentence", "sent", "utterance", "utt", "scene", "excerpt"}
# These name the sentence beside two systems, but may number the trials beside two clips.
CONTENT_WORDS = {"item", "stimulus", "sample", "content", "text", "file", "filename", "audio", "wav", "clip", "song"}
RATER_WORDS = {
    *("rater", "annotator", "listener", "worker", "judge", "participant", "subject", "subj", "user", "username"),
    *("assessor", "observer", "evaluator", "respondent"),
}
ID_WORDS = {"id", "name", "input", "nr", "no", "num", "number", "code", "idx", "index"}
METADATA_ALIASES = {name: ROLES[name] for name in ("speaker", "gender", "session", "split")}
SHARED_ROLES = {"rater": ROLES["rater"], "attribute": ROLES["attribute"], "weight": ["weight", "count"], "sentence": []}
# Further names by which to locate the header row.
HEADER_NAMES = [*RATER_WORDS, *SENTENCE_WORDS, *(word + marker for word in SYSTEM_WORDS for marker in "ab12")]
_SIDE_FIELD_ALIASES = METADATA_ALIASES | {"system": SYSTEM_ALIASES, "start": ROLES["start"], "end": ROLES["end"]}


def combine_aliases_with_side_markers(names: Iterable[str], markers: Iterable[str]) -> list[str]:
    """Return each of `names` with each of `markers` as a suffix and as a prefix, such as `filea` and `leftfile`."""
    return [key for name in names for marker in markers for key in (name + marker, marker + name)]


def is_id_header(name: str, words: Collection[str]) -> bool:
    """Return whether the header `name` consists of at least one of `words`, and otherwise only of `ID_WORDS`.

    >>> [is_id_header(name, RATER_WORDS) for name in ("Observer", "user_id", "listener_age", "id")]
    [True, True, False, False]
    """
    header_words = set(split_words(strip_bracketed_suffix(name)))
    return not header_words.isdisjoint(words) and header_words <= {*words, *ID_WORDS}


def hash_rows_ignoring_column_order(columns: Sequence[pl.Series]) -> pl.Series:
    """Return a hash of each row's values in `columns` that is independent of the order of `columns`."""
    hashes = pl.DataFrame({str(index): cells.hash() // len(columns) for index, cells in enumerate(columns)})
    return hashes.sum_horizontal()


class JudgementSchema:
    """The column assignment of a table of judgements. A subclass assigns the columns of clips and outcomes.

    `roles` maps each role to its column, and `clip_roles` are the roles of the sides. `side_markers` has each side's
    markers, by the suffix of its keys in the `columns` setting. `answer_columns` maps each attribute to its column of
    answers, with the key None if the header does not name the attribute. `has_positions` is true if the order of the
    sides is that of presentation.
    """

    clip_roles: tuple[str, ...]
    side_markers: Mapping[str, Sequence[str]]
    has_positions = False

    def __init__(self, table: Table, settings: JudgementSettings, role_aliases: Mapping[str, Sequence[str]]) -> None:
        self.table = table
        self.role_aliases = role_aliases
        self.name_template = settings.names
        self.declared_columns = _get_single_column_entries(settings)
        self.roles = {role: name for role, name in self.declared_columns.items() if name and role in role_aliases}
        self.answer_columns: dict[str | None, str] = {}
        self.used_columns = {
            column for name in self.declared_columns.values() if name for column in list_referenced_columns(table, name)
        }
        self.ignored_columns = {table.find_column(key) for key, name in self.declared_columns.items() if not name}

    @property
    def declared_attributes(self) -> dict[str, str]:
        """The entries of the `columns` setting that are neither roles nor fields of a side."""
        suffixes = ("", *(f"_{side}" for side in ("a", "b", *range(1, 10))))
        reserved_keys = {*self.role_aliases, *(name + suffix for name in _SIDE_FIELD_ALIASES for suffix in suffixes)}
        return {key: name for key, name in self.declared_columns.items() if name and key not in reserved_keys}

    @property
    def unused_columns(self) -> list[str]:
        """The columns that nothing reads so far, except those that the `columns` setting sets to null."""
        excluded_columns = {*self.used_columns, *self.ignored_columns, SOURCE_FILE_COLUMN}
        return [name for name in self.table.cells.columns if name not in excluded_columns]

    @property
    def has_audio_names(self) -> bool:
        """Whether any side is named with an audio suffix."""
        names = pl.concat(cells.unique() for cells in self.get_compared_item_name_columns())
        return extract_file_names(names).str.contains(AUDIO_SUFFIX_PATTERN.removesuffix("$") + "(#|$)").any()

    @property
    def has_system_headers(self) -> bool:
        """Whether the headers of the sides call them systems, as `model_a` does."""
        return all(set(split_words(self.roles[role])) & set(SYSTEM_WORDS) for role in self.clip_roles)

    def get_cells_for_role(self, role: str) -> pl.Series:
        return resolve_column_reference_to_cells(self.table, self.roles[role])

    def get_compared_item_name_columns(self) -> list[pl.Series]:
        """Return the cells of `clip_roles`: names of clips, or of systems if there is a `sentence`."""
        return [self.get_cells_for_role(role) for role in self.clip_roles]

    def get_file_names(self, table: Table | None = None) -> list[pl.Series]:
        """Return each side's file name in each row of `table`, by default `self.table`."""
        table = table or self.table
        sides = [resolve_column_reference_to_cells(table, self.roles[role]) for role in self.clip_roles]
        if "sentence" in self.roles or self.has_system_headers:
            systems = unify_id_spellings(pl.concat(sides), "system")[0]
            sides = [
                systems.slice(index * len(cells), len(cells)).alias(cells.name) for index, cells in enumerate(sides)
            ]
        if "sentence" not in self.roles:
            return sides
        sentences = unify_id_spellings(resolve_column_reference_to_cells(table, self.roles["sentence"]), "sentence")[0]
        return [
            resolve_column_reference_to_cells(
                table.replace_all_columns(systems.alias("system"), sentences.alias("sentence")), self.name_template
            ).alias(f"{systems.name} or {sentences.name}")
            for systems in sides
        ]

    def describe_spellings(self) -> list[str]:
        """Return notes on the spellings of systems and sentences that `get_file_names` unifies."""
        notes = []
        if "sentence" in self.roles or self.has_system_headers:
            notes += unify_id_spellings(pl.concat(self.get_compared_item_name_columns()), "system")[1]
        if "sentence" in self.roles:
            notes += unify_id_spellings(self.get_cells_for_role("sentence"), "sentence")[1]
        return notes

    def get_clip_names(self, table: Table | None = None, *, skip_invalid: bool = False) -> list[pl.Series]:
        """Return each side's clip name, with any `#start-end`, in each row of `table`, by default `self.table`.

        An invalid segment raises `QaprefError`, unless `skip_invalid` drops its row.
        """
        table = table or self.table
        time_columns = self.find_segment_columns()
        if not time_columns:
            return self.get_file_names(table)
        if skip_invalid:
            for start_column, end_column in time_columns:
                table = filter_valid_segments(table, start_column, end_column)
        clip_names = []
        for files, columns in zip(self.get_file_names(table), time_columns, strict=True):
            # Milliseconds are recognized at the end of a name, where `start_ms_a` has its side marker.
            start, end = (
                resolve_column_reference_to_cells(table, name).alias(
                    f"{name} in ms" if "ms" in split_words(name) else name
                )
                for name in columns
            )
            segments = parse_segment_times(table.replace_all_columns(start, end), start.name, end.name)
            segments = segments.with_columns(file=extract_file_names(files))
            clip_names.append(segments.select(build_clip_name_expression("file")).to_series().alias(files.name))
        return clip_names

    def find_segment_columns(self) -> list[tuple[str, str]]:
        """Return the columns of each side's start and end, or an empty list unless the table has both."""
        starts, ends = (self.find_side_columns(name) for name in ("start", "end"))
        return list(zip(starts, ends, strict=True)) if starts and ends else []

    def find_side_columns(self, name: str) -> list[str]:
        """Return each side's column of the field `name`, as declared or with a side marker, or an empty list."""
        if name in self.declared_columns:
            column = self.declared_columns[name]
            return [column] * len(self.clip_roles) if column else []
        aliases = _SIDE_FIELD_ALIASES.get(name, [normalize_header(name)])
        columns = [
            self.declared_columns.get(f"{name}_{side}") or self._find_column_with_side_marker(aliases, [*markers, side])
            for side, markers in self.side_markers.items()
        ]
        return [column for column in columns if column] if all(columns) else []

    def find_metadata_columns(self, name: str) -> list[str]:
        """Return each side's column of the metadata field `name`, or an empty list.

        A column without a side marker applies to all sides, and is repeated.
        """
        if "sentence" in self.roles and name not in self.declared_columns.keys() - {"sentence"}:
            if name == "sentence":
                return [self.roles["sentence"]] * len(self.clip_roles)
            if name == "system":
                return [self.roles[role] for role in self.clip_roles]
        if (columns := self.find_side_columns(name)) or name in self.declared_columns:
            return columns
        column = self.table.find_column(*METADATA_ALIASES.get(name, [name]))
        return [column] * len(self.clip_roles) if column else []

    def _find_column_with_side_marker(self, aliases: Sequence[str], markers: Sequence[str]) -> str | None:
        """Return the column that has one of `aliases` and one of `markers`, such as `start_a_ms` or `file_a_start`."""
        if column := self.table.find_column(*combine_aliases_with_side_markers(aliases, markers)):
            return column
        for name in self.table.cells.columns:
            words = split_words(name)
            field = "".join(word for word in words if word not in (*markers, *FILE_ALIASES, "input"))
            if field in aliases and not set(words).isdisjoint(markers):
                return name
        return None

    def _assign_role(self, role: str, column: str) -> None:
        self.roles[role] = column
        self.used_columns.update(list_referenced_columns(self.table, column))

    def _assign_roles_by_alias(self, *roles: str, aliases: Sequence[str] | None = None) -> None:
        """Assign each undeclared one of `roles` to the unused column that has one of its aliases, or of `aliases`.

        If several match, the one named exactly as the role is taken. Without such a column, raise `QaprefError`.
        """
        for role in (role for role in roles if role not in self.declared_columns):
            names = [
                name
                for name in self.unused_columns
                if normalize_header(strip_bracketed_suffix(name)) in (aliases or self.role_aliases[role])
            ]
            names = [name for name in names if normalize_header(name) == normalize_header(role)] or names
            if len(names) > 1:
                raise QaprefError(
                    f"{self.table.path}: both {names[0]!r} and {names[1]!r} may hold the {role}. "
                    f"Choose one in the study file, such as `columns: {{{role}: {names[0]}}}`."
                )
            if names:
                self._assign_role(role, names[0])

    def _assign_weight_rater_and_sentence_roles(self) -> None:
        """Assign `weight`, `sentence`, the segment times and any remaining `rater`, once the sides are assigned."""
        self._assign_roles_by_alias("weight")
        self.used_columns.update(name for columns in self.find_segment_columns() for name in columns)
        if "rater" not in {*self.roles, *self.declared_columns}:
            if column := self._select_shortest_equivalent_column(self._find_unused_id_columns(RATER_WORDS)):
                self._assign_role("rater", column)
            elif self.table.source_files is not None:
                self.roles["rater"] = SOURCE_FILE_COLUMN
        if "sentence" not in self.declared_columns and (column := self._find_sentence_column()):
            self._assign_role("sentence", column)

    def _find_unused_id_columns(self, words: Collection[str]) -> list[pl.Series]:
        """Return the unused columns with several values whose headers are ids of one of `words`."""
        names = [name for name in self.unused_columns if is_id_header(name, words)]
        return [
            cells
            for cells in self.table.get_columns_as_text(columns=names).values()
            if cells.drop_nulls().n_unique() > 1
        ]

    @staticmethod
    def _select_shortest_equivalent_column(columns: Sequence[pl.Series]) -> str | None:
        """Return the name of the one of `columns` with the shortest values, if they all group the rows alike."""
        if not columns or {cells.n_unique() for cells in columns} != {pl.DataFrame(columns).n_unique()}:
            return None
        return min(columns, key=lambda cells: cells.str.len_bytes().sum()).name

    def _find_sentence_column(self) -> str | None:
        """Return the column that names the sentence, if the sides name systems that spoke several sentences.

        If several speakers have one sentence, return a template that joins both columns.
        """
        columns = self._find_unused_id_columns(SENTENCE_WORDS | CONTENT_WORDS)
        if not columns or self.has_audio_names:
            return None
        sides = self.get_compared_item_name_columns()
        if not self.has_system_headers:
            trials = hash_rows_ignoring_column_order(sides)
            columns = [
                cells
                for cells in columns
                if is_id_header(cells.name, SENTENCE_WORDS) and varies_within_groups(cells, trials)
            ]
        column = self._select_shortest_equivalent_column(columns)
        speakers = set(self.find_metadata_columns("speaker"))
        if column and len(speakers) == 1:
            speaker = speakers.pop()
            clips = [pl.DataFrame([cells, self.table.get_column_as_text(column)]).hash_rows() for cells in sides]
            if varies_within_groups(
                pl.concat([resolve_column_reference_to_cells(self.table, speaker)] * len(sides)), pl.concat(clips)
            ):
                return f"{{{speaker}}}_{{{column}}}"
        return column

    def _raise_missing_columns(self, problem: str, suggestion: str) -> NoReturn:
        column_list = format_name_list(self.table.cells.columns)
        raise QaprefError(
            f"{self.table.path} has {problem} among {column_list}. Add to the corpus's entry {suggestion}."
        )


def _get_single_column_entries(settings: JudgementSettings) -> dict[str, str | None]:
    """Return `settings.columns`, raising `QaprefError` if an entry is a list or a mapping."""
    entries = {key: name for key, name in settings.columns.items() if name is None or isinstance(name, str)}
    for key in sorted(set(settings.columns) - set(entries)):
        raise QaprefError(f"{settings.path}: in a table of comparisons, `columns` takes one column for {key}.")
    return entries
