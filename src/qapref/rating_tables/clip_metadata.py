"""Add metadata to clips from patterns on their file names and from the `speakers` table."""

import re
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from qapref.audio.name_matching import match_audio_file_names
from qapref.config.corpus import CorpusSettings, UserTableSettings
from qapref.corpora.corpus import DIMENSIONS, get_metadata_column_name
from qapref.corpora.id_normalization import map_unique_values, normalize_id
from qapref.errors import QaprefError
from qapref.rating_tables.batch_clips import build_recording_code_expression, strip_common_directory
from qapref.rating_tables.column_aliases import METADATA_ROLES, ROLES
from qapref.rating_tables.rating_parsing import parse_partition_column
from qapref.tables.reader import read_table
from qapref.tables.table import Table, normalize_header


def add_clip_metadata(
    clips: pl.DataFrame,
    files: pl.Series,
    settings: CorpusSettings,
    speaker_table: Table | None = None,
    *,
    source_paths: pl.Series | None = None,
) -> pl.DataFrame:
    """Return `clips` with the metadata from `settings.fields`, `settings.speaker_pattern` and `speaker_table`.

    `files` has each clip's file name. A `split` column is parsed into `part` and `test_set`. For a batch, the patterns
    apply to `source_paths`, and `speaker_table` may list those or `files`. A recording code in `speaker` is replaced by
    any known speaker, and becomes the default `session`.
    """
    recording_codes = (
        clips.select(build_recording_code_expression("speaker")).to_series() if "speaker" in clips else pl.Series()
    )
    groups = _extract_regex_groups_from_paths(files, settings.fields, "fields", source_paths) if settings.fields else {}
    table_settings = settings if isinstance(settings, UserTableSettings) else None
    if table_settings and table_settings.speaker_pattern:
        speaker_groups = _extract_regex_groups_from_paths(
            files, table_settings.speaker_pattern, "speaker_pattern", source_paths
        )
        groups["speaker"] = speaker_groups.get("speaker", next(iter(speaker_groups.values())))
    clips = clips.with_columns(
        values.alias(_get_column_name_for_metadata_field(name)) for name, values in groups.items()
    )
    if table_settings and speaker_table:
        clips = _join_speaker_table(clips, files, speaker_table, table_settings, source_paths)
    if recording_codes.count():
        clips = clips.with_columns(
            (clips[name].fill_null(recording_codes) if name in clips else recording_codes).alias(name)
            for name in ("speaker", "session")
        )
    if "split" in clips and clips["split"].count():
        split_table = Table((table_settings and table_settings.speakers) or settings.location, clips, "of " + files)
        clips = clips.with_columns(parse_partition_column(split_table, "split"))
    return clips


def read_speaker_table(settings: UserTableSettings) -> Table | None:
    """Read the table at `settings.speakers`, if any, ignoring the layout options of the rating table."""
    table_settings = settings.model_copy(update=dict.fromkeys(("header", "first_row", "separator", "sheet")))
    return read_user_table(settings.speakers, table_settings) if settings.speakers else None


def read_user_table(path: Path, settings: UserTableSettings, extra_columns: Iterable[str] = ()) -> Table:
    """Read the table at `path` with the layout options in `settings`.

    The header row is located by the role aliases, the dimensions, the declared columns and any extra column names.
    """
    declared_names = (name for name in settings.columns.values() if isinstance(name, str))
    expected_columns = [
        *(name for names in ROLES.values() for name in names),
        *DIMENSIONS,
        *declared_names,
        *extra_columns,
    ]
    read_options = settings.model_dump(include={"header", "first_row", "separator", "sheet", "encoding"})
    return read_table(path, expected_columns=expected_columns, **read_options)


def look_up_values(query_keys: pl.Series, table: Table, keys: pl.Series, values: pl.Series, key_name: str) -> pl.Series:
    """Map `query_keys` through the aligned columns `keys` and `values` of `table`. An unknown key maps to null.

    Raise `QaprefError` if two rows give one key different values. `key_name`, such as "clip", is for that message.
    """
    rows = (
        pl.DataFrame({"key": keys, "value": values, "normalized": map_unique_values(values, normalize_id)})
        .with_row_index()
        .drop_nulls()
    )
    rows = rows.unique(["key", "normalized"], keep="first", maintain_order=True)
    for index, key, value, _ in rows.filter(~pl.col("key").is_first_distinct()).head(1).rows():
        earlier_index, _, earlier_value, _ = rows.filter(key=key).row(0)
        location = table.format_row_location(earlier_index)
        problem = f"{values.name} is {value!r}, but {earlier_value!r} for the same {key_name} in {location}."
        table.raise_row_error(
            index, f"{problem} Correct one: as it is used here, that column has one value for each {key_name}."
        )
    return query_keys.replace_strict(rows["key"], rows["value"], default=None, return_dtype=pl.String)


def _get_column_name_for_metadata_field(name: str) -> str:
    """Return the column of the clip table that stores the metadata field `name`."""
    return normalize_header(name) if normalize_header(name) in METADATA_ROLES else get_metadata_column_name(name)


def _extract_regex_groups_from_paths(
    files: pl.Series, pattern: str, setting_name: str, source_paths: pl.Series | None
) -> dict[str, pl.Series]:
    """Return the text of each named group of `pattern` in each of `files`.

    If `setting_name` is "fields", the base name is searched before the path. If it is "speaker_pattern", base names
    are searched only if no path matches, and the first group is also returned under the key "". `source_paths`
    replace `files`, without their common directory unless the pattern needs it.
    """
    regex = re.compile(pattern)
    is_fields = setting_name == "fields"
    if source_paths is not None:
        files = strip_common_directory(source_paths)
        if not any(regex.search(file) or regex.search(Path(file).name) for file in files):
            files = source_paths
    paths = [file.replace("\\", "/") for file in files]
    matches = [(is_fields and regex.search(Path(path).name)) or regex.search(path) for path in paths]
    if not any(matches):
        matches = [regex.search(Path(path).name) for path in paths]
    if not any(matches):
        raise QaprefError(f"`{setting_name}` {pattern} matches no path, such as {files[0]}. Correct the pattern.")
    group_indices = {} if is_fields else {"": min(regex.groups, 1)}
    group_indices.update(regex.groupindex)
    return {
        name: pl.Series([match and match[index] for match in matches], dtype=pl.String)
        for name, index in group_indices.items()
    }


def _match_file_names(files: pl.Series, listed_files: pl.Series) -> pl.Series:
    """Return the entry of `listed_files` that matches each of `files`, or null."""
    matches = match_audio_file_names(files.unique().sort(), listed_files.drop_nulls(), ignore_directories=True).matched
    return files.replace_strict(matches, default=None, return_dtype=pl.String)


def _join_speaker_table(
    clips: pl.DataFrame, files: pl.Series, table: Table, settings: UserTableSettings, source_paths: pl.Series | None
) -> pl.DataFrame:
    """Fill the null metadata of `clips` from `table`, which has one row per file or per speaker."""
    columns = _find_speaker_table_columns(table, settings)
    key_role = "file" if "file" in columns else "speaker"
    if key_role not in columns or (key_role == "speaker" and key_role not in clips) or len(columns) < 2:
        raise QaprefError(
            f"{table.path} needs the columns `file` and `speaker`, or, where the speakers are known, `speaker` and "
            "`gender`."
        )
    table_keys = table.get_column_as_text(columns.pop(key_role))
    if key_role == "file":
        example = files[0]
        clip_keys = _match_file_names(files, table_keys)
        if source_paths is not None:
            clip_keys = clip_keys.fill_null(_match_file_names(source_paths, table_keys))
    else:
        example = clips["speaker"][0]
        table_keys = map_unique_values(table_keys, normalize_id)
        clip_keys = map_unique_values(clips["speaker"], normalize_id)
    if not clip_keys.is_in(table_keys.implode()).any():
        raise QaprefError(
            f"{table.path} lists no {key_role} of the clips, such as {example!r}. Write them alike in both."
        )
    for name, column in columns.items():
        cells = (
            table.get_column_as_text_with_na_as_null(column)
            if name in ("gender", "split")
            else table.get_column_as_text(column)
        )
        values = look_up_values(clip_keys, table, table_keys, cells, key_role)
        target = _get_column_name_for_metadata_field(name)
        if target == "speaker" and target in clips:
            clips = clips.with_columns(pl.when(build_recording_code_expression(target).is_null()).then(target))
            if (map_unique_values(values, normalize_id) != map_unique_values(clips[target], normalize_id)).any():
                table.raise_error_with_suggested_settings(
                    "its speakers are not those in the ratings. Remove one of them.", "columns: {speaker: null}"
                )
        if target in clips:
            values = clips[target].fill_null(values)
        clips = clips.with_columns(values.alias(target))
    return clips


def _find_speaker_table_columns(table: Table, settings: UserTableSettings) -> dict[str, str]:
    """Return the column of `table` for `file`, each metadata role, and each other field that `settings` uses."""
    candidates = {
        name: [name] for name in (*settings.where, *settings.wanted_columns) if normalize_header(name) not in ROLES
    }
    for role in ("file", *METADATA_ROLES):
        declared_name = settings.columns.get(role)
        candidates[role] = [declared_name, *ROLES[role]] if isinstance(declared_name, str) else ROLES[role]
    return {field: column for field, names in candidates.items() if (column := table.find_column(*names))}
