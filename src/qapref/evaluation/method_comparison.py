"""Significance tests between all ordered pairs of methods, and the verdicts derived from them."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from qapref.evaluation.fold_metrics import VERDICT_METRICS
from qapref.evaluation.metric_tables import replace_speaker_with_split_unit_in_reasons
from qapref.evaluation.missing_values import average_ignoring_nan
from qapref.evaluation.significance import (
    MIN_EFFECTIVE_SPEAKERS,
    MIN_SPEAKERS,
    UNBALANCED_SPEAKERS,
    SignificanceResult,
    apply_holm_correction,
    compute_effective_speaker_count,
    compute_pairwise_differences,
    run_fisher_test,
    run_proportion_test,
    run_speaker_jackknife_test,
    run_welch_test,
)

_EFFECTIVE_SPEAKER_TEST = "uneven"  # the speaker test with degrees of freedom from Kish's effective count
_PAIR_KEY = ["attribute", "corpus", "a", "b"]
_Z_TEST_METRICS = ("p_at_10", "p_at_20", "p_at_30")
_T_TEST_PREFIXES = ("tau", "pair_accuracy", "hotspot_auc", "hotspot_precision")
_TEST_SCHEMA = pl.Schema(
    dict.fromkeys(["attribute", "corpus", "metric", "a", "b", "test"], pl.String())
    | dict.fromkeys(["difference", "p", "p_holm", "low", "high"], pl.Float64())
    | {"reason": pl.String()}
)


def compute_significance_and_verdict_tables(
    metrics: pl.DataFrame, groups: pl.DataFrame, significance: float = 0.05
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the table of significance tests and the table of verdicts, for all ordered pairs of methods.

    `metrics` and `groups` are the results of `compute_metric_tables`. `significance` is the level of the verdicts.
    """
    speaker_rows = groups.filter(by="speaker")
    tested_metrics = metrics.filter(
        pl.col("metric").is_in(_Z_TEST_METRICS) | pl.col("metric").str.contains(f"^({'|'.join(_T_TEST_PREFIXES)})")
    )
    families = [_TEST_SCHEMA.to_frame()]
    for (attribute, corpus, metric), rows in tested_metrics.group_by(
        "attribute", "corpus", "metric", maintain_order=True
    ):
        methods = rows["method"].unique(maintain_order=True)
        values = _pivot_by_method(rows, methods, "seed", "value")
        mean = average_ignoring_nan(values.T)
        case_speakers = speaker_rows.filter(attribute=attribute, corpus=corpus) if metric in VERDICT_METRICS else None
        for test, result in _iter_significance_test_results(rows, methods, values, case_speakers):
            keys = {"attribute": attribute, "corpus": corpus, "metric": metric, "test": test}
            family = pl.DataFrame(_build_significance_columns(methods, mean, result), nan_to_null=True)
            families.append(
                family.with_columns(pl.lit(name).alias(key) for key, name in keys.items()).select(*_TEST_SCHEMA)
            )
    tests = pl.concat(families, rechunk=True)
    verdict_tests = tests.join(
        select_verdict_metrics(metrics), ["attribute", "corpus", "metric"], "semi", maintain_order="left"
    )
    verdicts = _derive_verdicts(verdict_tests, speaker_rows, significance)
    verdict_columns = verdicts.select(
        *_PAIR_KEY, "metric", "p_effective", "verdict", test=pl.lit("speaker"), verdict_reason="reason"
    )
    tests = tests.filter(pl.col("test") != _EFFECTIVE_SPEAKER_TEST).join(
        verdict_columns, [*_PAIR_KEY, "metric", "test"], "left", maintain_order="left"
    )
    tests = tests.with_columns(reason=pl.coalesce("reason", "verdict_reason")).drop("verdict_reason")
    reason = replace_speaker_with_split_unit_in_reasons(groups)
    return tests.with_columns(reason), verdicts.drop("metric", "p_effective").with_columns(reason)


def select_verdict_metrics(metrics: pl.DataFrame) -> pl.DataFrame:
    """Return `attribute`, `corpus` and the `metric` of its verdicts: the last of `VERDICT_METRICS` present."""
    verdict_metric = pl.col("metric").cast(pl.Enum(VERDICT_METRICS), strict=False)
    return metrics.group_by("attribute", "corpus").agg(verdict_metric.drop_nulls().sort().last().cast(pl.String))


def _iter_significance_test_results(
    rows: pl.DataFrame, methods: pl.Series, values: NDArray, speaker_rows: pl.DataFrame | None
) -> Iterator[tuple[str, SignificanceResult]]:
    """Yield the name and result of each test that applies to `rows`, those of one metric, attribute and corpus.

    `values` is [methods, seeds]. `speaker_rows` has the jackknife replicates, or is None for a metric without them.
    """
    mean = average_ignoring_nan(values.T)
    if (metric := rows["metric"][0]) in _Z_TEST_METRICS:
        yield "z", run_proportion_test(mean, rows["retrieved"][0])
    else:
        yield "t", run_welch_test(values)
    if metric == "tau":
        yield "fisher", run_fisher_test(mean, rows["clips"][0])
    if speaker_rows is not None:
        replicates = _pivot_by_method(speaker_rows, methods, "group", f"{metric}_without")
        effective_count = compute_effective_speaker_count(speaker_rows.filter(method=methods[0])["clips"].to_numpy())
        result = run_speaker_jackknife_test(mean, replicates)
        yield "speaker", result if effective_count >= MIN_EFFECTIVE_SPEAKERS else result._replace(half_width=np.nan)
        yield (
            _EFFECTIVE_SPEAKER_TEST,
            run_speaker_jackknife_test(mean, replicates, degrees_of_freedom=max(effective_count - 1, 1)),
        )


def _pivot_by_method(rows: pl.DataFrame, methods: pl.Series, key_column: str, value_column: str) -> NDArray[np.float64]:
    """Return `value_column` of `rows` as a matrix [methods, values of `key_column`], with NaN where it is missing."""
    row = rows["method"].cast(pl.Enum(methods)).to_physical().to_numpy()
    matrix = np.full((len(methods), rows[key_column].n_unique()), np.nan)
    matrix[row, rows[key_column].rank("dense").to_numpy() - 1] = rows[value_column].to_numpy()
    return matrix


def _build_significance_columns(
    methods: pl.Series, mean: NDArray, result: SignificanceResult
) -> dict[str, NDArray | pl.Series]:
    """Return the columns of one test's `result`, with a row per ordered pair of `methods`, Holm-corrected together."""
    pairs = np.nonzero(~np.eye(len(methods), dtype=bool))
    a, b = pairs
    difference = compute_pairwise_differences(mean)
    undefined_masks = {
        "the metric is undefined for one of the two methods": np.isnan(difference)
    } | result.undefined_masks
    first_reason = np.select([mask[pairs] for mask in undefined_masks.values()], list(range(len(undefined_masks))), -1)
    return {
        "a": methods.gather(a),
        "b": methods.gather(b),
        "difference": difference[pairs],
        "p": result.p[pairs],
        "p_holm": apply_holm_correction(result.p[pairs]),
        "low": (difference - result.half_width)[pairs],
        "high": (difference + result.half_width)[pairs],
        "reason": pl.Series([*undefined_masks, None]).gather(first_reason),
    }


def _derive_verdicts(tests: pl.DataFrame, speaker_rows: pl.DataFrame, significance: float) -> pl.DataFrame:
    """Return a verdict per pair of methods from the speaker tests in `tests`, at the level `significance`.

    If a few speakers have most clips, the speaker test alone exceeds its level. So "better" also requires
    `_EFFECTIVE_SPEAKER_TEST` to be significant.
    """
    speaker_counts = speaker_rows.group_by("attribute", "corpus").agg(
        speakers=pl.col("group").n_unique().cast(pl.Int64)
    )
    table = (
        tests.filter(test="speaker")
        .join(
            tests.filter(test=_EFFECTIVE_SPEAKER_TEST).select(*_PAIR_KEY, p_effective="p_holm"),
            on=_PAIR_KEY,
            maintain_order="left",
        )
        .join(speaker_counts, on=["attribute", "corpus"], how="left", maintain_order="left")
        .with_columns(pl.col("speakers").fill_null(0))
    )
    is_significant = pl.col("p_holm") < significance
    verdict = (
        pl.when(pl.col("difference").is_null())
        .then(pl.lit("undefined"))
        .when(pl.col("speakers") < MIN_SPEAKERS)
        .then(pl.lit("too few speakers"))
        .when(pl.col("p_holm").is_null())
        .then(pl.lit("undefined"))
        .when(is_significant, pl.col("p_effective") < significance)
        .then(pl.lit("better"))
        .otherwise(pl.lit("unclear"))
    )
    withheld_reason = pl.when(is_significant, verdict == "unclear").then(
        pl.lit("too close to call, as some speakers have more clips than others")
    )
    no_interval_reason = pl.when(pl.col("low").is_null()).then(pl.lit(f"no interval: {UNBALANCED_SPEAKERS}"))
    columns = [*_PAIR_KEY, "metric", "difference", "low", "high", "p_holm", "p_effective", "speakers"]
    return table.select(*columns, verdict=verdict, reason=pl.coalesce("reason", withheld_reason, no_interval_reason))
