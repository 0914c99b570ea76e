"""CREMA-D (Cao et al., 2014; Open Database License): 7,442 acted clips, with listeners' votes for six emotions.

Votes come from processedResults/tabulatedVotes.csv, for the voice alone. It names no raters, so each vote is an
anonymous rating. Audio is in AudioWAV/ or audio/, and gender in VideoDemographics.csv.
"""

from pathlib import Path

import polars as pl

from qapref.audio.path_resolution import resolve_audio_paths
from qapref.config.corpus import CorpusSettings
from qapref.corpora.corpus import Corpus
from qapref.errors import QaprefError
from qapref.rating_tables.rating_parsing import VOTE_SCALE, expand_vote_counts_to_rating_rows
from qapref.tables.reader import read_table

_EMOTIONS = {"A": "anger", "D": "disgust", "F": "fear", "H": "happiness", "N": "neutral", "S": "sadness"}
_VOICE_ONLY = "1"  # the first digit of a row's id; 2 is the face, and 3 both


def find_label_file(path: Path) -> Path | None:
    """Return the tabulatedVotes.csv that `path` is or contains, or None."""
    candidates = (path / "processedResults/tabulatedVotes.csv", path / "tabulatedVotes.csv", path)
    return next(
        (candidate for candidate in candidates if candidate.name == "tabulatedVotes.csv" and candidate.is_file()), None
    )


def read_corpus(settings: CorpusSettings) -> Corpus:
    """Read CREMA-D's voice-only votes from `settings.location`."""
    label_path = find_label_file(settings.location)
    if label_path is None:
        raise QaprefError(f"{settings.path} has no processedResults/tabulatedVotes.csv. Give CREMA-D's root directory.")
    root = label_path.parents[1] if label_path.parent.name == "processedResults" else label_path.parent
    table = read_table(label_path, expected_columns=["fileName", *_EMOTIONS])
    table = table.filter(table.get_column_as_text(table.cells.columns[0]).str.starts_with(_VOICE_ONLY))
    names = table.get_column_as_text(table.require_column("fileName"))
    table.raise_if_any_row_invalid(
        names.is_null() | names.is_duplicated(), "fileName is empty or repeated. Use the published table."
    )
    ratings = expand_vote_counts_to_rating_rows(
        table, names, {emotion: table.require_column(letter) for letter, emotion in _EMOTIONS.items()}
    )
    audio_directories = [root / name for name in ("AudioWAV", "audio", "AudioMP3")]
    audio_directory = settings.audio or next(filter(Path.is_dir, audio_directories), audio_directories[0])
    file_renames = (
        {"1040_ITH_SAD_XX": "1040_ITH_SAD_X"} if any(audio_directory.glob("1040_ITH_SAD_X.*")) else {}
    )  # in old copies
    audio = resolve_audio_paths(names.replace(file_renames) + ".wav", [audio_directory])
    clips = pl.DataFrame({"clip": names, "audio": audio.paths, "speaker": names.str.extract(r"^([^_]+)_")})
    sources = [str(label_path), *audio.source_directories]
    if (demographics := root / "VideoDemographics.csv").is_file():
        actors = read_table(demographics, expected_columns=["ActorID", "Sex"])
        genders = dict(
            zip(
                actors.get_column_as_text(actors.require_column("ActorID")),
                actors.get_column_as_text(actors.require_column("Sex")),
                strict=True,
            )
        )
        clips = clips.with_columns(gender=pl.col("speaker").replace_strict(genders, default=None))
        sources.append(str(demographics))
    notes = [f"{ratings.height:,} votes on the voice alone were used, and none made with the video.", *audio.notes]
    return Corpus(clips, ratings, dict.fromkeys(_EMOTIONS.values(), VOTE_SCALE), notes, sources)
