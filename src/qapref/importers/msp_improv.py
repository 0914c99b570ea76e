"""MSP-IMPROV (Busso et al., 2017; licensed): arousal, valence, dominance and naturalness from 1 to 5, and a class.

Ratings come from Evaluation.txt (also spelled Evalution.txt), and audio from any directory beside it. The twelve actors
were recorded in pairs, F01 with M01 and so on. Arousal may be stored reversed, which is inferred from the ratings.
"""

from pathlib import Path

import polars as pl

from qapref.audio.path_resolution import resolve_audio_paths
from qapref.config.corpus import CorpusSettings
from qapref.corpora.corpus import AttributeInfo, Corpus
from qapref.errors import QaprefError
from qapref.importers.msp_label_parser import parse_msp_ratings_and_attributes, read_msp_label_text_file
from qapref.tables.encoding import read_first_line

SCALE = AttributeInfo(1, 5)


def find_label_file(path: Path) -> Path | None:
    """Return the MSP-IMPROV label file that `path` is or contains, or None."""
    candidates = (path / "Evaluation.txt", path / "Evalution.txt", path)
    return next(
        (
            candidate
            for candidate in candidates
            if candidate.is_file() and read_first_line(candidate).startswith("UTD-IMPROV-")
        ),
        None,
    )


def read_corpus(settings: CorpusSettings) -> Corpus:
    """Read MSP-IMPROV from `settings.location`, with arousal oriented so that higher means more aroused."""
    label_path = find_label_file(settings.location)
    if label_path is None:
        raise QaprefError(f"{settings.path} neither is nor holds MSP-IMPROV's Evaluation.txt. Give its root directory.")
    table = read_msp_label_text_file(label_path)
    ratings, attributes, notes = parse_msp_ratings_and_attributes(table, SCALE)
    if "arousal" in attributes:
        is_reversed, direction_note = _infer_arousal_direction(ratings.with_columns(table.cells["consensus"]))
        ratings = ratings.with_columns(arousal=SCALE.low + SCALE.high - pl.col("arousal")) if is_reversed else ratings
        notes.append(direction_note)
    speaker = pl.col("clip").str.extract(r"^(?:[^-]+-){3}([FM]\d+)-")
    clips = ratings.select(pl.col("clip").unique()).with_columns(
        speaker=speaker, gender=speaker.str.head(1), session=speaker.str.slice(1)
    )
    names = clips["clip"].str.replace("^UTD-", "MSP-").str.replace(r"\.avi$", ".wav")
    audio = resolve_audio_paths(names, [settings.audio or label_path.parent])
    sources = [str(label_path), *audio.source_directories]
    return Corpus(clips.with_columns(audio=audio.paths), ratings, attributes, notes + audio.notes, sources)


def _infer_arousal_direction(ratings: pl.DataFrame) -> tuple[bool, str]:
    """Return whether `ratings` store arousal reversed, with a note. Angry clips must average above sad ones."""
    intended = pl.col("clip").str.extract(r"-S\d+([A-Z])-")
    for basis, emotion_letter in (("heard", pl.col("consensus")), ("acted", intended)):
        means = dict(ratings.group_by(emotion_letter).agg(pl.col("arousal").mean().round(6)).drop_nulls().iter_rows())
        if "A" in means and "S" in means and means["A"] != means["S"]:
            is_reversed = means["A"] < means["S"]
            return is_reversed, (
                f"Arousal was {'reversed (6 − A)' if is_reversed else 'kept as stored'}: in the file, clips {basis} as "
                f"angry average {means['A']:.2f}, and those {basis} as sad {means['S']:.2f}."
            )
    return True, "Arousal was reversed (6 − A), as the release is said to need. No angry and sad clips confirm it."
