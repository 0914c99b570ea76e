"""Builds the metric tables: each model is evaluated per fold and test corpus, and then averaged over folds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from qapref.evaluation.fold_metrics import (
    LOCAL_TAUS,
    PERCENTS,
    PRECISION_METRICS,
    VERDICT_METRICS,
    FoldEvaluator,
    FoldMetrics,
    SubsetColumn,
)
from qapref.evaluation.missing_values import UndefinedReason, average_ignoring_nan, average_over_folds
from qapref.evaluation.ranking_metrics import count_retrieved_clips_per_end
from qapref.evaluation.significance import (
    MIN_EFFECTIVE_SPEAKERS,
    MIN_SPEAKERS,
    TOO_FEW_SPEAKERS,
    UNBALANCED_SPEAKERS,
    compute_effective_speaker_count,
    compute_jackknife_interval,
)
from qapref.splits.split_unit import get_split_unit_name, pluralize_split_unit

UNKNOWN_SPEAKERS = "unknown speakers"
METRIC_COLUMNS = ["method", "attribute", "seed", "corpus", "metric", "value", "reason", "low", "high"]
_SCORE_COLUMNS = ["seed", "fold", "clip", "score", "rating", "truth"]
_REPLICATE_COLUMNS = [f"{metric}_without" for metric in VERDICT_METRICS]
_GROUP_COLUMNS = [
    "method",
    "attribute",
    "corpus",
    "by",
    "group",
    "clips",
    "tau",
    "low",
    "high",
    "reason",
    *_REPLICATE_COLUMNS,
]
SUBSET_PREFIX = "subset:"  # marks the columns of the split by which τ is broken down


@dataclass(frozen=True)
class _TestSet:
    """The test clips of one corpus that are rated for one attribute."""

    clips: pl.DataFrame  # clip, and speaker, recording, hotspot and the subset columns as indices
    folds: list[int]
    evaluator: FoldEvaluator
    metrics: pl.DataFrame  # the columns of the two tables that are the same for every method
    groups: pl.DataFrame
    effective_speaker_count: float
    group_effective_speaker_counts: list[float]  # for each row of `groups`


def compute_metric_tables(
    scores: pl.DataFrame | pl.LazyFrame,
    split: pl.DataFrame,
    methods: Sequence[str],
    hotspots: pl.DataFrame | None = None,
    prediction_methods: Collection[str] = (),
    judged_pairs: Mapping[tuple[str, str], pl.DataFrame] | None = None,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the metrics per method, attribute, seed and test corpus, and τ per speaker and subset.

    docs/statistics.md gives the columns; `mean_low` and `mean_high` bound the interval of the mean over seeds. If
    `scores` is a LazyFrame, only those of one method and attribute are in memory at a time.

    `hotspots` has the columns `corpus`, `attribute`, `clip` and `mark` (+1 high, −1 low). `prediction_methods` are the
    zero-shot `methods` and those with external predictions. `judged_pairs` is the result of
    `collect_majority_winner_test_pairs`.
    """
    scores = scores.lazy()
    if "rating" not in scores.collect_schema():
        scores = scores.with_columns(rating=np.nan)
    test_rows = split.filter(pl.col("part") == "test").unique(["corpus", "clip"])
    models = scores.select("method", "attribute", "seed").unique(maintain_order=True).collect(engine="streaming")
    corpora = test_rows["corpus"].unique().sort()
    metrics, groups = [], []
    for attribute in models["attribute"].unique(maintain_order=True):
        for corpus in corpora:
            group_key = {"attribute": attribute, "corpus": corpus}
            case_hotspots = None if hotspots is None else hotspots.filter(**group_key)
            pairs = (judged_pairs or {}).get((attribute, corpus))
            test_set = _build_test_set(
                scores.filter(**group_key), test_rows.filter(corpus=corpus), case_hotspots, pairs
            )
            for method in methods:
                seeds = models.filter(method=method)["seed"] if method in models["method"] else models["seed"]
                rows = scores.filter(method=method, **group_key).select(_SCORE_COLUMNS).collect()
                key_columns = {key: pl.lit(name, pl.String) for key, name in {"method": method, **group_key}.items()}
                missing_reason = (
                    UndefinedReason.NO_PREDICTIONS if method in prediction_methods else UndefinedReason.NO_MODEL
                )
                by_seed, by_group = _evaluate_method(rows, sorted(set(seeds)), test_set, missing_reason)
                metrics.append(by_seed.with_columns(**key_columns).select(*METRIC_COLUMNS, pl.exclude(METRIC_COLUMNS)))
                groups.append(by_group.with_columns(**key_columns).select(_GROUP_COLUMNS))
    metric_table, group_table = pl.concat(metrics, rechunk=True), pl.concat(groups, rechunk=True)
    reason = replace_speaker_with_split_unit_in_reasons(group_table)
    return metric_table.with_columns(reason), group_table.with_columns(reason)


def replace_speaker_with_split_unit_in_reasons(groups: pl.DataFrame) -> pl.Expr:
    """Return the column `reason` with "speaker" replaced by the split unit of the test clips, such as "recording".

    `groups` is the second result of `compute_metric_tables`.
    """
    speakers = groups.filter(by="speaker").select(speaker=pl.col("group").cast(pl.String))
    unit = get_split_unit_name(speakers.filter(pl.col("speaker") != UNKNOWN_SPEAKERS))
    return pl.col("reason").str.replace_many({"speakers": pluralize_split_unit(unit), "speaker": unit}, leftmost=True)


def _build_test_set(
    scores: pl.LazyFrame, test_rows: pl.DataFrame, hotspots: pl.DataFrame | None, pairs: pl.DataFrame | None
) -> _TestSet:
    """Return the test set of the `test_rows` that occur in `scores`, which are those of one attribute and corpus."""
    scored_clips = scores.select("fold", "clip").unique().collect(engine="streaming")
    clips = test_rows.join(scored_clips, on="clip", how="semi").select(
        "clip",
        pl.col("speaker").fill_null(UNKNOWN_SPEAKERS),
        "recording",
        "gender",
        pl.selectors.starts_with(SUBSET_PREFIX),
    )
    group_sizes = {
        column: clips.drop_nulls(column)
        .group_by(group=pl.col(column).cast(pl.String))
        .len("clips")
        .sort("group")
        .with_columns(by=pl.lit(column.removeprefix(SUBSET_PREFIX)))
        for column in clips.drop("clip", "recording").columns
    }
    has_recordings = clips["recording"].count() > 0
    speaker_count = len(group_sizes["speaker"])
    clips = clips.with_columns((pl.exclude("clip").rank("dense").cast(pl.Int64) - 1).fill_null(-1))
    subsets = [
        SubsetColumn(
            column,
            len(group_sizes[column]),
            np.unique((clips[column] * speaker_count + clips["speaker"]).filter(clips[column] >= 0)),
        )
        for column in group_sizes
        if column != "speaker"
    ]
    if hotspots is not None and len(hotspots):
        clips = clips.join(hotspots.select("clip", hotspot="mark"), on="clip", how="left").fill_null(0)
    if pairs is not None:
        clips = clips.with_row_index("number")
        pairs = pairs.select(
            pl.all().cast(pl.Enum(clips["clip"]), strict=False).to_physical().cast(pl.Int64)
        ).drop_nulls()
    evaluator = FoldEvaluator(
        speaker_count, subsets, has_recordings, "hotspot" in clips, None if pairs is None else pairs.to_numpy()
    )

    # A corpus that is tested whole in every fold counts once: its folds are not new clips.
    fold_sizes = scored_clips["fold"].unique_counts()
    counts_per_end = sum(
        (count_retrieved_clips_per_end(size, PERCENTS) for size in fold_sizes), np.zeros(len(PERCENTS))
    )
    retrieved_counts = np.rint(2 * counts_per_end * len(clips) / max(len(scored_clips), 1)).astype(int)
    retrieved = dict(zip(PRECISION_METRICS, retrieved_counts, strict=True))
    metrics = pl.DataFrame(
        {
            "metric": evaluator.metric_names,
            "clips": len(clips),
            "retrieved": [retrieved.get(name) for name in evaluator.metric_names],
        },
        schema_overrides={"clips": pl.Int64, "retrieved": pl.Int64},
    )
    groups = pl.concat(group_sizes.values()).cast({"clips": pl.Int64})
    group_effective_counts = [
        compute_effective_speaker_count(np.bincount(speakers))
        for column in group_sizes
        for speakers in clips.filter(pl.col(column) >= 0).group_by(key=column).agg("speaker").sort("key")["speaker"]
    ]
    effective_count = compute_effective_speaker_count(group_sizes["speaker"]["clips"].cast(pl.Int64).to_numpy())
    folds = sorted(set(scored_clips["fold"]))
    return _TestSet(clips, folds, evaluator, metrics, groups, effective_count, group_effective_counts)


def _evaluate_method(
    scores: pl.DataFrame, seeds: list[int], test_set: _TestSet, missing_reason: UndefinedReason
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the metric rows per seed and the group rows for one method's `scores` on `test_set`.

    `missing_reason` is reported for each of `seeds` and each fold that has no scores.
    """
    evaluator = test_set.evaluator
    models = scores.join(test_set.clips, on="clip").drop("clip").partition_by("seed", "fold", as_dict=True)

    def evaluate_model(seed: int, fold: int) -> FoldMetrics:
        if (seed, fold) not in models:
            return evaluator.make_undefined_metrics(missing_reason)
        return evaluator.compute_metrics({column.name: column.to_numpy() for column in models[seed, fold]})

    tables, values, taus, group_reasons, seed_replicates = [], [], [], [], []
    for seed in seeds:
        folds = [evaluate_model(seed, fold) for fold in test_set.folds]
        if not folds:
            folds = [evaluator.make_undefined_metrics(UndefinedReason.ABSENT)]
        value, reasons = average_over_folds([fold.metrics for fold in folds])
        tau, tau_reasons = average_over_folds([fold.groups for fold in folds])
        replicates = _average_replicates([fold.replicates for fold in folds])
        for name, metric_value in zip(evaluator.metric_names, value, strict=True):
            if np.isnan(metric_value) and name in replicates:
                replicates[name][:] = np.nan  # so that a metric and its replicates average the same seeds
        tables.append(
            test_set.metrics.with_columns(
                pl.lit(seed, pl.Int64).alias("seed"),
                pl.Series("value", value, nan_to_null=True),
                **_compute_confidence_interval_columns(
                    value,
                    _list_jackknife_replicates_per_metric(evaluator.metric_names, value, replicates),
                    test_set.effective_speaker_count,
                    pl.Series(reasons, dtype=pl.String),
                ),
            )
        )
        values.append(value)
        taus.append(tau)
        group_reasons.append(pl.Series(tau_reasons, dtype=pl.String))
        seed_replicates.append(replicates)

    replicates = _average_replicates(seed_replicates)
    tau = average_ignoring_nan(taus)
    means = average_ignoring_nan(values)
    mean_interval = _compute_confidence_interval_columns(
        means,
        _list_jackknife_replicates_per_metric(evaluator.metric_names, means, replicates),
        test_set.effective_speaker_count,
    )
    subset_replicates = []
    for column, value_count, cells in evaluator.subsets:
        value_starts = np.searchsorted(cells, np.arange(value_count) * evaluator.speaker_count)
        subset_replicates += np.split(replicates[column], value_starts)[1:]
    groups = test_set.groups.with_columns(
        *(
            pl.Series(column, np.append(replicates[metric], [np.nan] * len(subset_replicates)), nan_to_null=True)
            for metric, column in zip(VERDICT_METRICS, _REPLICATE_COLUMNS, strict=True)
        ),
        tau=pl.Series(tau, nan_to_null=True),
        **_compute_confidence_interval_columns(
            tau,
            [*[None] * evaluator.speaker_count, *subset_replicates],
            test_set.group_effective_speaker_counts,
            pl.select(pl.coalesce(group_reasons)).to_series(),
        ),
    )
    metrics = pl.concat(
        table.with_columns(mean_low=mean_interval["low"], mean_high=mean_interval["high"]) for table in tables
    )
    return metrics, groups


def _average_replicates(replicate_sets: list[dict[str, NDArray]]) -> dict[str, NDArray]:
    """Average the jackknife replicates under each name over `replicate_sets` (of folds or seeds), skipping NaN."""
    return {
        name: average_ignoring_nan([replicates[name] for replicates in replicate_sets]) for name in replicate_sets[0]
    }


def _list_jackknife_replicates_per_metric(
    names: list[str], values: NDArray, replicates: dict[str, NDArray]
) -> list[NDArray | None]:
    """Return the jackknife `replicates` of each metric in `names`, or None for a metric without any.

    A local τ needs `MIN_SPEAKERS` whose omission changes its entry in `values`. With fewer, only their replicates are
    returned, which gives no interval.
    """
    by_metric = dict(replicates)
    for name in LOCAL_TAUS:
        changed = replicates[name][~np.isclose(replicates[name], values[names.index(name)], rtol=0, atol=1e-12)]
        if len(changed) < MIN_SPEAKERS:
            by_metric[name] = changed
    return list(map(by_metric.get, names))


def _compute_confidence_interval_columns(
    values: NDArray,
    replicates: Sequence[NDArray | None],
    effective_speaker_counts: float | list[float],
    reasons: pl.Series | None = None,
) -> dict[str, pl.Series]:
    """Return the columns `low`, `high` and `reason` for `values`, from each value's jackknife `replicates`.

    `effective_speaker_counts` is Kish's count, for all values or for each.
    `reason` holds `reasons`, extended by an explanation wherever replicates exist and give no interval.
    """
    bounds = np.full((len(values), 2), np.nan)
    texts = [None] * len(values) if reasons is None else reasons.to_list()
    is_balanced = np.broadcast_to(effective_speaker_counts, len(values)) >= MIN_EFFECTIVE_SPEAKERS
    for index, value_replicates in enumerate(replicates):
        if value_replicates is not None and not np.isnan(values[index]):
            if is_balanced[index]:
                bounds[index] = compute_jackknife_interval(values[index], value_replicates)
            if np.isnan(bounds[index, 0]):
                cause = _describe_why_interval_is_undefined(value_replicates, is_balanced=is_balanced[index])
                explanation = f"no interval: {cause}"
                texts[index] = f"{texts[index]}; {explanation}" if texts[index] else explanation
    low, high = (pl.Series(bound, nan_to_null=True) for bound in bounds.clip(-1, 1).T)
    return {"reason": pl.Series(texts, dtype=pl.String), "low": low, "high": high}


def _describe_why_interval_is_undefined(replicates: NDArray, *, is_balanced: bool) -> str:
    if len(replicates) < MIN_SPEAKERS:
        return TOO_FEW_SPEAKERS
    if not is_balanced:
        return UNBALANCED_SPEAKERS
    if np.isnan(replicates).any():
        return "it is undefined without one of the speakers"
    return "it is the same whichever speaker is left out"
