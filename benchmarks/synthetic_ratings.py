"""Synthetic ratings, for timing."""

import numpy as np
import polars as pl

from qapref.corpora.corpus import DIMENSIONS, AttributeInfo, Corpus


def make_rated_corpus(
    latent: np.ndarray, rng: np.random.Generator, scale_maximum: int = 7, rater_count: int = 5
) -> Corpus:
    """Return a corpus that rates `latent`, standard normal [clips, attributes], from 1 to `scale_maximum`.

    Each clip gets `rater_count` ratings, with as much noise as signal.
    """
    clips = pl.Series("clip", [f"{row:07}.wav" for row in range(len(latent))])
    perceived = latent.repeat(rater_count, axis=0) + rng.normal(size=(len(latent) * rater_count, latent.shape[1]))
    values = ((scale_maximum + 1) / 2 + perceived * (scale_maximum - 1) / 6).round().clip(1, scale_maximum)
    attributes = DIMENSIONS[: latent.shape[1]]
    ratings = pl.DataFrame(values, schema=list(attributes)).with_columns(
        clip=clips.gather(np.arange(len(latent)).repeat(rater_count)), rater=pl.lit(None, pl.String)
    )
    table = clips.to_frame().with_columns(recording=pl.lit(None, pl.String))
    return Corpus(table, ratings, dict.fromkeys(attributes, AttributeInfo(1, scale_maximum)))
