"""Synthetic A-or-B judgements for tests."""

import numpy as np
import polars as pl

from qapref import read_corpus


def read_judgement_text(directory, text, **settings):
    """Write `text` to a CSV file in `directory` and read it as judgements. A space ends a row, and `~` is a space."""
    (directory / "ab.csv").write_text(text.replace(" ", "\n").replace("~", " "), encoding="utf-8")
    return read_corpus(directory / "ab.csv", **{"format": "comparisons"} | settings)


def simulate_judgements(clips=200, speakers=10, judgements=3000, seed=0):
    """Return the judgements, and each clip's `file`, `speaker` and true `level`."""
    rng = np.random.default_rng(seed)
    level, speaker = rng.normal(size=clips), np.arange(clips) % speakers
    clip_table = pl.DataFrame(
        {"file": [f"s{s}_{n}.wav" for n, s in enumerate(speaker)], "speaker": speaker, "level": level}
    )
    first, second = rng.integers(clips, size=(2, judgements))
    perceived_difference = level[first] - level[second] + rng.normal(0, 0.5, judgements)
    choice = np.select([perceived_difference > 0.2, perceived_difference < -0.2], ["A", "B"], "tie")
    rater = rng.integers(8, size=judgements)
    return pl.DataFrame(
        {"file_a": clip_table["file"][first], "file_b": clip_table["file"][second], "choice": choice, "rater": rater}
    ), clip_table
