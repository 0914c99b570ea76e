"""Build the clip table of a table of judgements: audio paths, segment times and metadata."""

from collections.abc import Sequence

import polars as pl

from qapref.audio.path_resolution import resolve_audio_paths
from qapref.config.corpus import JudgementSettings
from qapref.corpora.corpus import get_metadata_column_name
from qapref.corpora.id_normalization import map_unique_values, normalize_id
from qapref.errors import QaprefError
from qapref.rating_tables.clip_metadata import add_clip_metadata, look_up_values, read_speaker_table
from qapref.rating_tables.column_mapping import resolve_column_reference_to_cells, varies_within_groups
from qapref.rating_tables.judgement_schema import METADATA_ALIASES, JudgementSchema
from qapref.rating_tables.segment_times import build_clip_name_expression
from qapref.rating_tables.stimulus_names import extract_file_names
from qapref.tables.csv_writer import unescape_formulas

_SEGMENT_SUFFIX = r"#(\d+(?:\.\d+)?)-(\d+(?:\.\d+)?)?$"  # the suffix of a segment's clip name


def build_clip_table_from_judgements(
    schema: JudgementSchema, files: Sequence[pl.Series], settings: JudgementSettings
) -> tuple[pl.DataFrame, list[pl.Series], list[str], list[str]]:
    """Return the clips, `files` (each side's column of names) as clip names, notes, and the directories searched for
    audio.
    """
    raw_names = pl.concat(files).drop_nulls().unique().sort()
    file_names = extract_file_names(unescape_formulas(raw_names))
    names = pl.DataFrame({"raw_name": raw_names, "file": file_names.str.replace(_SEGMENT_SUFFIX, "")}).with_columns(
        start=file_names.str.extract(_SEGMENT_SUFFIX, 1).cast(pl.Float64),
        end=file_names.str.extract(_SEGMENT_SUFFIX, 2).cast(pl.Float64),
    )
    table_directory = settings.location if settings.location.is_dir() else settings.location.parent
    unique_files = names["file"].unique().sort()
    audio = resolve_audio_paths(
        unique_files,
        [settings.audio, table_directory] if settings.audio else [table_directory],
        search=settings.audio is not None,
    )
    names = names.with_columns(audio=names["file"].replace_strict(unique_files, audio.paths))
    names = names.with_columns(pl.col("file").min().over("audio"))  # two spellings of one file are one clip
    names = names.with_columns(build_clip_name_expression("file"))
    if not names["clip"].equals(raw_names):
        files = [column.replace_strict(raw_names, names["clip"], default=None) for column in files]

    clips = names.drop("raw_name").unique("clip", maintain_order=True)
    clips = clips.with_columns(**_collect_clip_metadata(schema, clips["clip"], files, settings))
    return (
        add_clip_metadata(clips, clips["file"], settings, read_speaker_table(settings)),
        list(files),
        audio.notes,
        audio.source_directories,
    )


def _collect_clip_metadata(
    schema: JudgementSchema, clip_names: pl.Series, clip_columns: Sequence[pl.Series], settings: JudgementSettings
) -> dict[str, pl.Series]:
    """Return each metadata field's value for each of `clip_names`. `clip_columns` name the clips of each row.

    An undeclared gender or session that varies within a clip describes the rater, and is dropped.
    """
    table = schema.table
    metadata = {}
    required_names = [*METADATA_ALIASES, *settings.wanted_columns]
    required_names += [name for name in ("system", "sentence") if name in {*schema.roles, *schema.declared_columns}]
    for name in dict.fromkeys((*required_names, "system", *settings.where)):
        columns = schema.find_metadata_columns(name)
        if not columns or (name not in required_names and len(set(columns)) == 1):
            continue
        keys = pl.concat(clip_columns)
        cells = pl.concat(resolve_column_reference_to_cells(table, column) for column in columns)
        stacked_table = table.replace_all_columns(table.row_numbers).take(
            pl.int_range(len(keys), eager=True) % len(table.row_numbers)
        )
        cells = (
            stacked_table.replace_all_columns(cells).get_column_as_text_with_na_as_null(cells.name)
            if name in ("gender", "split")
            else cells
        )
        if (
            name in ("gender", "session")
            and name not in schema.declared_columns
            and varies_within_groups(map_unique_values(cells, normalize_id), keys)
        ):
            continue
        try:
            metadata[name if name in METADATA_ALIASES else get_metadata_column_name(name)] = look_up_values(
                clip_names, stacked_table, keys, cells, "clip"
            )
        except QaprefError as error:
            suggestion = (
                f"If it describes the pair and not its clips, add `columns: {{{name}: null}}` to the corpus's entry."
            )
            raise QaprefError(f"{error} {suggestion}") from None
        schema.used_columns |= set(columns)
    return metadata
