"""MSP-Podcast (Lotfian and Busso, 2019; licensed): arousal, valence and dominance from 1 to 7, and a class.

Ratings come from Labels/labels_detailed.csv, packed or in columns, or from labels.txt or labels_detailed.json.
Speakers and partitions come from labels_consensus.csv beside it, and audio from Audios/.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import polars as pl

from qapref.audio.path_resolution import ResolvedPaths, resolve_audio_paths
from qapref.config.corpus import CorpusSettings
from qapref.corpora.corpus import AttributeInfo, Corpus
from qapref.errors import QaprefError
from qapref.importers.msp_label_parser import (
    add_score_columns,
    parse_msp_ratings_and_attributes,
    read_msp_label_text_file,
    split_rating_lines_into_fields,
)
from qapref.rating_tables.rating_parsing import parse_partition_column
from qapref.tables.encoding import read_first_line, read_text_with_detected_encoding
from qapref.tables.raw_cells import check_row_limit
from qapref.tables.reader import read_table
from qapref.tables.table import Table

SCALE = AttributeInfo(1, 7)

_LABEL_DIRECTORIES = ("Labels", "labels", "label")
_DETAILED_FILES = ("labels_detailed.csv", "labels.txt", "labels_detailed.json")
_CONSENSUS_FILES = ("labels_consensus.csv", "labels_concensus.csv")
_SCORE_COLUMNS = {"arousal": "EmoAct", "valence": "EmoVal", "dominance": "EmoDom"}
_HEADER = ("FileName", "EmoDetail", *_SCORE_COLUMNS.values())


def find_label_file(path: Path) -> Path | None:
    """Return the most detailed label file in or beside `path`, if it is in MSP-Podcast's syntax."""
    if path.is_file() and path.name not in _CONSENSUS_FILES:
        candidates = [path]
    else:
        directories = [path / name for name in (*_LABEL_DIRECTORIES, "")] if path.is_dir() else [path.parent]
        candidates = [directory / name for directory in directories for name in (*_DETAILED_FILES, *_CONSENSUS_FILES)]
    return next(
        (candidate for candidate in candidates if candidate.is_file() and _is_podcast_label_file(candidate)), None
    )


def _is_podcast_label_file(file: Path) -> bool:
    line = read_first_line(file)
    has_header = "FileName" in line and ("EmoDetail" in line or "EmoAct" in line)
    return has_header or (".wav;" in line and "; A:" in line) or file.name in (_DETAILED_FILES[2], *_CONSENSUS_FILES)


def read_corpus(settings: CorpusSettings) -> Corpus:
    """Read MSP-Podcast from `settings.location`, which is its root directory or a label file."""
    label_path = find_label_file(settings.location) or settings.location
    if label_path.is_dir():
        raise QaprefError(
            f"{label_path} has no Labels/labels_detailed.csv. Give MSP-Podcast's root directory or label file."
        )
    consensus_path = next(filter(Path.is_file, (label_path.with_name(name) for name in _CONSENSUS_FILES)), None)
    root = label_path.parents[1] if label_path.parent.name in _LABEL_DIRECTORIES else label_path.parent
    audio_directories = [root / name for name in ("Audios", "Audio", "audios", "audio", "wavs")]
    audio_directory = settings.audio or next(filter(Path.is_dir, audio_directories), audio_directories[0])

    def read_consensus_clips_and_audio_paths() -> tuple[pl.DataFrame, ResolvedPaths]:
        clips = _read_consensus_metadata(consensus_path) if consensus_path else pl.DataFrame(schema={"clip": pl.String})
        return clips, resolve_audio_paths(clips["clip"], [audio_directory])

    with ThreadPoolExecutor(1) as executor:  # listing the audio takes as long as unpacking the ratings
        clips_future = executor.submit(read_consensus_clips_and_audio_paths)
        table = _read_rating_rows(label_path)
        table.raise_if_any_row_invalid(
            table.cells["clip"].is_null(), "FileName is empty. Use the corpus's own label file."
        )
        ratings, attributes, notes = parse_msp_ratings_and_attributes(table, SCALE)
        rated_clips = ratings["clip"].filter(ratings["clip"].ne_missing(ratings["clip"].shift()))
    clips, audio = clips_future.result()
    if not rated_clips.equals(clips["clip"]):
        unlisted_clips = rated_clips.filter(~rated_clips.is_in(clips["clip"].implode())).unique()
        if len(unlisted_clips):
            clips = pl.concat([clips, unlisted_clips.to_frame()], how="diagonal")
            audio = resolve_audio_paths(clips["clip"], [audio_directory])
    if not ratings["rater"].count():
        notes.append(
            f"{label_path.name} holds means only. QA labels need labels_detailed.csv, with each rater's scores."
        )
    if not consensus_path:
        notes.append(
            f"There is no labels_consensus.csv beside {label_path.name}, so speakers and partitions are unknown."
        )
    sources = [str(label_path), str(consensus_path or label_path.parent), *audio.source_directories]
    return Corpus(clips.with_columns(audio=audio.paths), ratings, attributes, notes + audio.notes, sources)


def _read_rating_rows(label_path: Path) -> Table:
    """Return `clip`, `rater`, `class` and the three scores from `label_path`, in any of the released layouts."""
    if ".wav;" in read_first_line(label_path):
        return read_msp_label_text_file(label_path)
    if table := _try_read_emo_detail_csv(label_path):
        return table
    table = (
        _read_nested_json_ratings(label_path)
        if label_path.suffix == ".json"
        else read_table(label_path, expected_columns=_HEADER)
    )
    table = replace(table, cells=table.cells.rename({table.require_column("FileName"): "clip"}))
    if packed_column := table.find_column("EmoDetail"):
        return add_score_columns(
            replace(
                table,
                cells=split_rating_lines_into_fields(table.cells.lazy().select("clip", line=packed_column)).collect(),
            )
        )
    optional_columns = {"rater": table.find_column("WorkerID", "Workers"), "class": table.find_column("EmoClass_Major")}
    columns = optional_columns | {name: table.require_column(column) for name, column in _SCORE_COLUMNS.items()}
    cells = {name: pl.col(column) if column else pl.lit(None, pl.String) for name, column in columns.items()}
    return replace(table, cells=table.cells.select("clip", **cells))


def _try_read_emo_detail_csv(label_path: Path) -> Table | None:
    """Read `label_path` if it has one packed rating per line, as released, or else return None.

    This is several times faster than `read_table`.
    """
    if read_first_line(label_path).strip() != "FileName,EmoDetail":
        return None
    lines = pl.scan_lines(label_path, glob=False).select(pl.col("line").str.strip_suffix('"'))
    clip_and_rater = pl.col("rater").str.split_exact(",", 1).struct.rename_fields(["clip", "rater"])
    rows = split_rating_lines_into_fields(lines).with_columns(rater=clip_and_rater).unnest("rater")
    try:
        cells = rows.with_columns(pl.col("rater").str.strip_prefix('"')).collect(engine="streaming")[1:]
    except pl.exceptions.PolarsError:
        return None
    check_row_limit(label_path, cells.height)
    table = Table(label_path, cells, pl.int_range(2, cells.height + 2, eager=True))
    return add_score_columns(table) if cells["clip"].str.ends_with(".wav").all() else None


def _read_nested_json_ratings(label_path: Path) -> Table:
    """Return the JSON file `label_path`, which nests clips, raters and scores, as a table with a row per rating."""
    fields = ("EmoClass_Major", *_SCORE_COLUMNS.values())
    try:
        rows = [
            (clip, rater, *(None if rating.get(field) in (None, "") else str(rating[field]) for field in fields))
            for clip, raters in json.loads(read_text_with_detected_encoding(label_path)).items()
            for rater, rating in raters.items()
        ]
    except (ValueError, AttributeError) as error:
        raise QaprefError(
            f"{label_path} does not nest clips, raters and scores ({error}). Use the corpus's original file."
        ) from None
    cells = pl.DataFrame(rows, schema=dict.fromkeys(("FileName", "WorkerID", *fields), pl.String), orient="row")
    return Table(label_path, cells, pl.int_range(1, cells.height + 1, eager=True))


def _read_consensus_metadata(consensus_path: Path) -> pl.DataFrame:
    """Return `clip`, and any `speaker`, `gender`, `part` and `test_set`, from `consensus_path`."""
    table = read_table(
        consensus_path,
        expected_columns=_HEADER,
        separator="," if read_first_line(consensus_path).startswith("FileName,") else None,
    )
    table = table.filter(table.get_column_as_text(table.require_column("FileName")).is_first_distinct())
    columns = {
        "clip": table.find_column("FileName"),
        "speaker": table.find_column("SpkrID"),
        "gender": table.find_column("Gender"),
    }
    clips = pl.DataFrame(
        {name: table.get_column_as_text_with_na_as_null(column) for name, column in columns.items() if column}
    )
    split_column = table.find_column("Split_Set")
    return clips.hstack(parse_partition_column(table, split_column)) if split_column else clips
