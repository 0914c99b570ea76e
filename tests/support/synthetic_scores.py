"""Synthetic scores and splits for the evaluation's tests."""

import numpy as np
import polars as pl


def simulate_scores(*, speakers=9, clips=180, folds=1, shared=False, seeds=3, noise=None, seed=0):
    """Return synthetic test scores and their split. `noise` maps each method to its scores' standard deviation.

    The `folds` partition the speakers, unless `shared` tests all speakers in every fold.
    """
    rng = np.random.default_rng(seed)
    speaker = np.append(np.tile(np.arange(speakers), 2), rng.integers(speakers, size=clips - 2 * speakers))
    table = pl.DataFrame(
        {
            "corpus": "c",
            "clip": [f"{index}.wav" for index in range(clips)],
            "speaker": [f"s{index}" if index else None for index in speaker],
            "gender": [("female", "male", None)[index % 3] for index in speaker],
            "recording": pl.Series([None] * clips, dtype=pl.String),
            "part": "test",
            "truth": rng.integers(1, 15, clips) / 2,
        },
        schema_overrides={"speaker": pl.String},
    )
    split = pl.concat(
        table.filter(shared | (speaker % folds == fold)).with_columns(fold=pl.lit(fold)) for fold in range(folds)
    )
    scores = pl.concat(
        split.select(
            "fold",
            "corpus",
            "clip",
            "truth",
            method=pl.lit(method),
            attribute=pl.lit("arousal"),
            seed=pl.lit(model_seed),
            score=(pl.col("truth") + rng.normal(0, noise_sd, len(split))).round(1) + 100 * pl.col("fold"),
        )
        for method, noise_sd in (noise or {"a": 2, "b": 2.5}).items()
        for model_seed in range(seeds)
    )
    return scores, split.drop("truth")
