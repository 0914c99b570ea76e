"""Joins the jobs' scores and curves into the study's tables. Imports no torch."""

from pathlib import Path

import polars as pl

from qapref.config.study import Study
from qapref.corpora.corpus import AttributeInfo
from qapref.result_paths import ResultPaths

_MODEL_KEYS = ("method", "attribute", "seed", "fold")
_SCORE_COLUMNS = (*_MODEL_KEYS, "part", "corpus", "clip", "score", "truth", "rating")
_EMPTY_CURVE_SCHEMA = {"method": pl.String}


def collect_scores(
    study: Study,
    layout: ResultPaths,
    scales: dict[str, dict[str, AttributeInfo]],
    predictions: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """Return the dev and test scores of the methods and seeds currently in `study`, with a `rating` column.

    `scales` has each corpus's attributes. A test clip that lacks one of the `predictions` is excluded for all methods.
    """
    scores_by_method = {
        method.name: _read_method_job_tables(study, layout, method.name, ".scores.parquet")
        for method in study.trained_methods
    }
    for name in (method.name for method in study.methods if method.ranker):
        zero_shot_scores = pl.read_parquet(layout.get_zero_shot_scores_path(name), glob=False)
        scores_by_method[name] = zero_shot_scores.with_columns(
            pl.col("fold").cast(pl.Int64), method=pl.lit(name), seed=pl.lit(0, pl.Int64)
        )
    tables = []
    for method in study.methods:
        if predictions is not None and method.predictions:
            table = predictions.filter(method=method.name).with_columns(rating="score")
        else:
            members = [scores_by_method[name] for name in method.average_of or ()]
            table = _average_member_scores(members, method.name) if members else scores_by_method[method.name]
            table = _add_calibrated_rating_column(table, scales)
        if method.average_of or method.depends_on_seed:
            tables.append(table)
        else:  # a deterministic method has the same scores for every seed
            tables += [table.with_columns(seed=pl.lit(seed, pl.Int64)) for seed in range(study.seeds)]
    scores = pl.concat((table.select(_SCORE_COLUMNS) for table in tables), how="vertical_relaxed")
    if predictions is None:
        return scores
    missing_predictions = predictions.filter(pl.col("score").is_null())
    return scores.join(missing_predictions, ["attribute", "part", "corpus", "clip"], "anti", maintain_order="left")


def _add_calibrated_rating_column(scores: pl.DataFrame, scales: dict[str, dict[str, AttributeInfo]]) -> pl.DataFrame:
    """Add `rating` to `scores`, by the linear map that gives a model's dev scores their truth's mean and deviation.

    A corpus without dev clips uses the map of all dev clips, rescaled from their `scales` to its own.
    """
    scale_bounds = pl.DataFrame(
        [
            (corpus, attribute, scale.low, (scale.high - scale.low) or 1)
            for corpus in scores["corpus"].unique()
            for attribute, scale in scales[corpus.partition("/")[0]].items()
        ],
        {"corpus": pl.String, "attribute": pl.String, "low": pl.Float64, "scale_range": pl.Float64},
        orient="row",
    )
    rows = scores.join(scale_bounds, ["corpus", "attribute"], "left", maintain_order="left")
    rows = rows.with_columns(source=pl.col("corpus").str.split("/").list.first())
    dev = rows.filter(part="dev")
    score = pl.col("score").cast(pl.Float64)
    normalized_truth = (pl.col("truth") - pl.col("low")) / pl.col("scale_range")
    slope = normalized_truth.std() / pl.when(score.min() < score.max()).then(score.std())
    ratings = []  # normalised: by each corpus's own dev clips, then by all dev clips
    for keys in ([*_MODEL_KEYS, "source"], [*_MODEL_KEYS]):
        calibration = dev.group_by(keys).agg(slope=slope, intercept=normalized_truth.mean() - slope * score.mean())
        calibrated_rows = rows.select(*keys, "score").join(calibration, keys, "left", maintain_order="left")
        ratings.append(calibrated_rows.select(pl.col("intercept") + pl.col("slope") * score).to_series())
    return scores.with_columns(rating=rows["low"] + rows["scale_range"] * ratings[0].fill_null(ratings[1]))


def collect_learning_curves(study: Study, layout: ResultPaths) -> pl.DataFrame:
    """Return the learning curves of every trained method, seed and fold of `study` as one table."""
    tables = [
        _read_method_job_tables(study, layout, method.name, ".curves.parquet") for method in study.trained_methods
    ]
    return pl.concat(tables or [pl.DataFrame(schema=_EMPTY_CURVE_SCHEMA)])


def _read_method_job_tables(study: Study, layout: ResultPaths, name: str, suffix: str) -> pl.DataFrame:
    """Concatenate the Parquet files ending in `suffix` of the method `name`, adding method, seed and fold columns."""
    (method,) = (method for method in study.methods if method.name == name)

    def read_job_table(path: Path, seed: int, fold: int) -> pl.DataFrame:
        table = pl.read_parquet(path.with_suffix(suffix), glob=False)
        table = table.with_columns(method=pl.lit(name), seed=pl.lit(seed, pl.Int64), fold=pl.lit(fold, pl.Int64))
        return table.select(*_MODEL_KEYS, pl.exclude(_MODEL_KEYS))

    table = pl.concat(
        read_job_table(layout.get_model_path(name, seed, fold), seed, fold)
        for seed in study.get_seeds(method)
        for fold in study.folds
    )
    # A swept value may leave pairs in some folds only, and a mean over those would not compare with the others.
    return table.filter(pl.col("fold").n_unique().over("attribute") == len(study.folds))


def _average_member_scores(members: list[pl.DataFrame], name: str) -> pl.DataFrame:
    """Return the mean of the score tables `members` as the method `name`. Seeds are averaged within a member first."""

    def average_scores_by_clip(table: pl.DataFrame) -> pl.DataFrame:
        by_clip = table.group_by("attribute", "fold", "part", "corpus", "clip", maintain_order=True)
        return by_clip.agg(pl.col("score").cast(pl.Float64).mean(), pl.col("truth").first())

    averaged = average_scores_by_clip(pl.concat(map(average_scores_by_clip, members))).with_columns(
        method=pl.lit(name), seed=pl.lit(0)
    )
    return averaged.select(members[0].columns).cast(members[0].schema)
