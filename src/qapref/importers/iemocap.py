"""IEMOCAP (Busso et al., 2008; licensed): valence, activation and dominance from 1 to 5, and classes.

Ratings come from Session*/dialog/EmoEvaluation/*.txt, and audio from Session*/sentences/wav/. Activation is arousal.
The actors' ratings of themselves are left out unless `self_ratings` is set.
"""

from dataclasses import replace
from pathlib import Path

import polars as pl

from qapref.audio.path_resolution import resolve_audio_paths
from qapref.config.corpus import IemocapSettings
from qapref.corpora.corpus import DIMENSIONS, AttributeInfo, Corpus
from qapref.errors import QaprefError
from qapref.rating_tables.column_aliases import EMOTION_BY_ALIAS
from qapref.rating_tables.rating_parsing import (
    VOTE_SCALE,
    encode_class_votes_as_indicators,
    parse_scores_nulling_out_of_range,
)
from qapref.tables.reader import read_lines_as_table

SCALE = AttributeInfo(1, 5)

_TURN_PATTERN = r"^\[[\d.]+ *- *[\d.]+\]\s+(Ses\d\d[FM]_\S+_[FM]\w*\d)\s"
_FIELD_PATTERNS = {
    "rater": r"^[AC]-(\w+):",
    "class": r"^C-\w+:([^(]*)",
    "arousal": r"^A-[^(]*\bact *([^;\s(]+)",
    "valence": r"^A-[^(]*\bval *([^;\s(]+)",
    "dominance": r"^A-[^(]*\bdom *([^;\s(]+)",
}


def _list_label_files(path: Path) -> list[Path]:
    """Return the label files under `path`, which is the corpus, one session or one label file."""
    if path.is_file():
        return [path] if path.match("Ses[0-9][0-9][FM]_*.txt") else []
    directories = ("Session*/dialog/EmoEvaluation/", "dialog/EmoEvaluation/")
    return sorted(file for directory in directories for file in path.glob(f"{directory}Ses*.txt"))


def find_label_file(path: Path) -> Path | None:
    """Return the first IEMOCAP label file at `path`, or None."""
    return next(iter(_list_label_files(path)), None)


def read_corpus(settings: IemocapSettings) -> Corpus:
    """Read IEMOCAP from `settings.location`."""
    files = _list_label_files(settings.location)
    if not files:
        raise QaprefError(f"{settings.path} has no Session*/dialog/EmoEvaluation/*.txt. Give IEMOCAP's root directory.")
    dialogs = [_parse_dialog_label_file(file) for file in files]
    lines = pl.concat(dialog_lines for dialog_lines, _ in dialogs)
    notes = [note for _, dialog_notes in dialogs for note in dialog_notes]
    # A dialog's name has one letter for both actors. The turn's own letter tells who speaks.
    session = pl.col("clip").str.slice(3, 2)
    gender = pl.col("clip").str.extract(r"_([FM])[^_]*$")
    audio_name = pl.format("sentences/wav/{}/{}.wav", pl.col("clip").str.replace(r"_[^_]*$", ""), "clip")
    clips = lines.unique("clip").select(
        "clip",
        speaker=session + gender,
        gender=gender,
        session=session,
        audio=audio_name if settings.audio else pl.col("directory") + "/" + audio_name,
    )
    if settings.audio:
        clips = clips.with_columns(audio=pl.format("Session{}/{}", pl.col("session").cast(pl.Int8), "audio"))
    audio = resolve_audio_paths(clips["audio"], [settings.audio or files[0].parent], search=settings.audio is not None)
    lines = lines.drop_nulls("rater")
    is_self_rating = ~lines["rater"].str.starts_with("E")
    if is_self_rating.any() and not settings.self_ratings:
        notes.append(
            f"{is_self_rating.sum():,} ratings that actors gave themselves were left out; `self_ratings` keeps them."
        )
        lines = lines.filter(~is_self_rating)
    classes = encode_class_votes_as_indicators(lines["class"], EMOTION_BY_ALIAS)
    ratings = lines.select("clip", "rater", *DIMENSIONS, *classes)
    attributes = dict.fromkeys(DIMENSIONS, SCALE) | dict.fromkeys(classes.columns, VOTE_SCALE)
    sources = [
        *map(str, dict.fromkeys([settings.location, *(file.parent for file in files), *files])),
        *audio.source_directories,
    ]
    return Corpus(clips.with_columns(audio=audio.paths), ratings, attributes, notes + audio.notes, sources)


def _parse_dialog_label_file(file: Path) -> tuple[pl.DataFrame, list[str]]:
    """Return a row for each rating in the label `file` and a row without a rater for each turn, and notes."""
    table = read_lines_as_table(file)
    table = table.filter(~table.cells["line"].str.starts_with("%"))
    line = pl.col("line").str
    cells = table.cells.select(
        clip=line.extract(_TURN_PATTERN), **{name: line.extract(pattern) for name, pattern in _FIELD_PATTERNS.items()}
    )
    clips = cells["clip"].forward_fill()
    is_invalid = clips.is_null() | (cells["clip"].is_null() & cells["rater"].is_null())
    table.raise_if_any_row_invalid(
        is_invalid, "{} is neither a turn nor its rating. Use the corpus's own label files.", table.cells["line"]
    )
    scores, notes = parse_scores_nulling_out_of_range(replace(table, cells=cells), DIMENSIONS, SCALE)
    session_directory = file.parent.parent.parent
    return cells.with_columns(*scores, clip=clips, directory=pl.lit(str(session_directory))), notes
