"""Statistics of ratings: counts, distribution, inter-rater agreement, reliability and outlier raters."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import ndtri

from qapref.agreement.reliability import (
    RatingArrays,
    apply_spearman_brown,
    compute_harmonic_mean_rater_count,
    compute_reliability,
    get_individual_ratings,
)
from qapref.corpora.corpus import AttributeInfo, Corpus, build_mean_rating_expression
from qapref.rank_correlation import compute_concordance_counts, compute_tau_b, compute_tau_from_counts, sum_by_group

MIN_RATER_RATINGS = 20  # a rater with fewer, on clips that others rated too, is not assessed
TARGET_RELIABILITY = 0.8  # the reliability that is commonly asked of a measure
_PANEL_SIZES = range(1, 21)
_FAMILYWISE_ERROR_RATE = 0.05  # the probability that any of equally good raters is flagged as random
_MAX_LISTED_OUTLIERS = 20
_MAX_DISCRETE_VALUES = 21
_HISTOGRAM_BINS = 20


def compute_rating_statistics(corpus: Corpus, attributes: Sequence[str]) -> dict[str, Any]:
    """Return the JSON-serializable statistics of the ratings of `attributes`. docs/statistics.md defines them."""
    ratings = corpus.ratings
    by_attribute = _compute_statistics_by_attribute(corpus, attributes)
    flagged = sorted(
        {row["rater"] for statistics in by_attribute.values() for row in statistics["every_rater"] if row["flagged"]}
    )
    if flagged:
        filtered_corpus = replace(
            corpus, ratings=ratings.filter(~pl.col("rater").cast(pl.String).is_in(flagged).fill_null(False))
        )
        rated_attributes = [name for name in attributes if filtered_corpus.ratings[name].count()]
        for name, filtered_statistics in _compute_statistics_by_attribute(filtered_corpus, rated_attributes).items():
            summary = {
                key: filtered_statistics[key] for key in ("clips", "ratings", "alpha", "rater_tau", "reliability")
            }
            by_attribute[name]["without_flagged"] = summary | {
                "truth_tau": _compute_tau_between_clip_means(corpus, filtered_corpus, name)
            }
    return {
        "clips": corpus.clips.height,
        "ratings": ratings.height,
        "raters": ratings["rater"].drop_nulls().n_unique(),
        "anonymous": ratings["rater"].null_count(),
        "flagged": flagged,
        "attributes": by_attribute,
    }


def _compute_statistics_by_attribute(corpus: Corpus, attributes: Sequence[str]) -> dict[str, Any]:
    """Return the counts, distribution, agreement and reliability of each of `attributes`, by name."""
    ratings = corpus.ratings
    rater_names = ratings["rater"].drop_nulls().unique().sort()
    clip = ratings["clip"].rank("dense").to_numpy()
    rater = (
        ratings["rater"].cast(pl.Enum(rater_names)).to_physical().cast(pl.Int64).fill_null(len(rater_names)).to_numpy()
    )
    by_attribute = {}
    for name in attributes:
        values = ratings[name].cast(pl.Float64).to_numpy()
        is_rated = ~np.isnan(values)
        by_attribute[name] = _compute_attribute_statistics(
            corpus.attributes[name], values[is_rated], clip[is_rated], rater[is_rated], rater_names
        )
        by_attribute[name] |= _compute_reliability_statistics(
            RatingArrays.from_table(get_individual_ratings(corpus, name))
        )
    return by_attribute


def _compute_tau_between_clip_means(original: Corpus, filtered: Corpus, attribute: str) -> float | None:
    """Return τ-b between the clips' mean ratings of `attribute` in the corpora `original` and `filtered`, or None."""
    original_means, filtered_means = (
        corpus.ratings.group_by("clip").agg(build_mean_rating_expression(attribute)).drop_nulls()
        for corpus in (original, filtered)
    )
    tau = compute_tau_b(*original_means.join(filtered_means, "clip").drop("clip").to_numpy().T)
    return None if math.isnan(tau) else tau


def _compute_reliability_statistics(ratings: RatingArrays) -> dict[str, Any]:
    """Return the reliability of `ratings`, its projection to other rater counts, and the count that is required."""
    reliability = compute_reliability(ratings)
    if math.isnan(reliability):
        return {"reliability": None, "reliability_by_raters": None, "raters_enough": None}
    single_rater = apply_spearman_brown(reliability, 1 / compute_harmonic_mean_rater_count(ratings))
    required_raters = None
    if single_rater:
        exact_size = TARGET_RELIABILITY * (1 - single_rater) / ((1 - TARGET_RELIABILITY) * single_rater)
        required_raters = max(math.ceil(exact_size), 1)
    projections = [apply_spearman_brown(single_rater, size) for size in _PANEL_SIZES]
    return {
        "reliability": reliability,
        "reliability_by_raters": {"raters": list(_PANEL_SIZES), "reliability": projections},
        "raters_enough": required_raters,
    }


def _compute_attribute_statistics(
    attribute_info: AttributeInfo, values: NDArray, clip: NDArray, rater: NDArray, rater_names: pl.Series
) -> dict[str, Any]:
    """Return the counts, distribution and inter-rater agreement of one attribute's rating `values`.

    `clip` and `rater` hold each rating's indices. All anonymous ratings have the rater index `len(rater_names)`.
    """
    ratings_per_clip = np.bincount(clip)
    is_shared = ratings_per_clip[clip] > 1
    ratings_per_clip = ratings_per_clip[ratings_per_clip > 0]
    sizes, counts = np.unique(ratings_per_clip, return_counts=True)
    return {
        "kind": attribute_info.kind,
        "low": attribute_info.low,
        "high": attribute_info.high,
        "clips": len(ratings_per_clip),
        "ratings": len(values),
        "raters": int(np.count_nonzero(np.bincount(rater)[: len(rater_names)])),
        "mean": float(values.mean()),
        "sd": float(values.std()),
        "raters_per_clip": {
            "min": int(sizes[0]),
            "median": float(np.median(ratings_per_clip)),
            "max": int(sizes[-1]),
            "values": sizes.tolist(),
            "counts": counts.tolist(),
        },
        "distribution": _compute_rating_histogram(values, attribute_info),
        **_compute_agreement_statistics(
            values[is_shared],
            clip[is_shared],
            rater[is_shared],
            rater_names,
            np.bincount(rater, minlength=len(rater_names)),
        ),
    }


def _compute_rating_histogram(values: NDArray, attribute_info: AttributeInfo) -> dict[str, Any]:
    """Return the count of each distinct value in `values`, or a histogram if they exceed `_MAX_DISCRETE_VALUES`."""
    unique_values, counts = np.unique(values, return_counts=True)
    if len(unique_values) <= _MAX_DISCRETE_VALUES:
        return {"values": unique_values.tolist(), "counts": counts.tolist(), "width": None}
    counts, edges = np.histogram(
        values,
        _HISTOGRAM_BINS,
        (min(attribute_info.low, unique_values[0]), max(attribute_info.high, unique_values[-1])),
    )
    width = float(edges[1] - edges[0])
    return {"values": (edges[:-1] + width / 2).tolist(), "counts": counts.tolist(), "width": width}


def _compute_agreement_statistics(
    values: NDArray, clip: NDArray, rater: NDArray, rater_names: pl.Series, rating_counts: NDArray
) -> dict[str, Any]:
    """Return Krippendorff's α, the raters' mean τ against the other raters, and a row of statistics per rater.

    `values`, `clip` and `rater` cover only clips with at least two ratings. `rating_counts` has each rater's number of
    ratings of any clip.
    """
    alpha = tau = reason = None
    rater_rows: list[dict[str, Any]] = []
    if not len(values):
        reason = "no clip has two ratings"
    elif values.min() == values.max():
        reason = "all ratings are equal"
    else:
        alpha = compute_interval_alpha(values, clip)
        raters = _compute_per_rater_agreement(values, clip, rater)
        tau = (
            raters.drop_nulls("tau")
            .select(pl.col("tau").dot("shared_count") / pl.col("shared_count").sum())
            .fill_nan(None)
            .item()
        )
        assessed_raters = raters.filter(pl.col("rater") < len(rater_names), pl.col("shared_count") >= MIN_RATER_RATINGS)
        rater_rows = (
            pl.DataFrame({"name": rater_names.cast(pl.String), "ratings": rating_counts[: len(rater_names)]})
            .with_columns(rater=pl.int_range(pl.len()))
            .filter(pl.col("ratings") > 0)
            .join(raters, "rater", "left")
            .join(_flag_outlier_raters(assessed_raters, float(values.std())), "rater", "left")
            .select(pl.col("name").alias("rater"), "ratings", "tau", "bias", "flagged", "why")
            .sort(~pl.col("flagged"), pl.col("why").is_null(), "tau", "rater", nulls_last=True)
            .to_dicts()
        )
    outliers = [row for row in rater_rows if row["why"]]
    return {
        "alpha": alpha,
        "alpha_reason": reason,
        "rater_tau": tau,
        "rater_tau_reason": reason or ("no rater's ratings can be ranked against others'" if tau is None else None),
        "raters_judged": sum(row["flagged"] is not None for row in rater_rows),
        "standing_out_count": len(outliers),
        "standing_out": outliers[:_MAX_LISTED_OUTLIERS],
        "every_rater": rater_rows,
    }


def compute_interval_alpha(values: NDArray, clip: NDArray) -> float:
    """Return Krippendorff's interval α of the rating `values`, whose clip indices are `clip`.

    It uses sums of squares, since a coincidence matrix would be quadratic in a slider's distinct values.
    """
    clip_size = np.bincount(clip)[clip]
    residuals = values - np.bincount(clip, values)[clip] / clip_size
    return float(1 - np.mean(residuals**2 * clip_size / (clip_size - 1)) / values.var(ddof=1))


def _compute_per_rater_agreement(values: NDArray, clip: NDArray, rater: NDArray) -> pl.DataFrame:
    """Return a row per rater with `tau` and `bias` against the mean of the other ratings of the same clips.

    The other columns are `shared_count` (ratings compared), `residual_sd`, `null_sd` (the standard deviation of τ-b for
    a random rater, corrected for ties), `is_constant`, and `value_frequency` (how common the rater's first value is
    among all `values`).
    """
    fixed_point = np.rint(values * 1e9)  # integers add exactly, so equal means stay tied
    other_means = (np.bincount(clip, fixed_point)[clip] - fixed_point) / ((np.bincount(clip)[clip] - 1) * 1e9)
    counts = sum_by_group(compute_concordance_counts(values, other_means, rater), rater)
    rows = pl.DataFrame({"rater": rater, "value": values, "others": other_means, "residual": values - other_means})
    tie_fractions = {name: pl.len().over("rater", name) / pl.len().over("rater") for name in ("value", "others")}
    rater_correction, others_correction = (
        (1 - (pl.col(name) ** 2).mean()) / (1 - pl.col(name).mean()) for name in tie_fractions
    )
    raters = (
        rows.with_columns(value_frequency=pl.len().over("value") / pl.len(), **tie_fractions)
        .group_by("rater")
        .agg(
            shared_count=pl.len(),
            bias=pl.col("residual").mean(),
            residual_sd=pl.col("residual").std(),
            value_frequency=pl.col("value_frequency").first(),
            null_sd=(2 / 3 * (rater_correction * others_correction / pl.len()).sqrt()).fill_nan(None),
        )
        .sort("rater")
    )
    counts = counts[:, raters["rater"].to_numpy()]
    return raters.with_columns(
        tau=pl.Series(compute_tau_from_counts(counts), nan_to_null=True),
        is_constant=pl.Series((counts[1] == 0) & (counts[2] > 0)),
    )


def _flag_outlier_raters(raters: pl.DataFrame, rating_sd: float) -> pl.DataFrame:
    """Return the columns `rater`, `flagged` (for disagreement) and `why` (the reasons for being an outlier, or null).

    `raters` holds rows of `_compute_per_rater_agreement`. Bias alone flags nobody: a rater who is always a step higher
    still orders the clips as the others do.
    """

    def compute_outlier_score(column: str, error: pl.Expr, min_deviation: float) -> pl.Expr:
        """Return the deviation of `column` from its median, scaled so that outliers exceed ±1.

        The scale is the largest of three robust standard deviations, three standard errors and `min_deviation`.
        """
        deviation = pl.col(column) - pl.col(column).median()
        return deviation / pl.max_horizontal(
            3 * 1.4826 * deviation.abs().median(), 3 * error / pl.col("shared_count").sqrt(), min_deviation
        )

    tau = pl.col("tau")
    null_sd = pl.col("null_sd")
    bias_score = compute_outlier_score("bias", pl.col("residual_sd"), rating_sd / 2)
    critical_z = float(-ndtri(_FAMILYWISE_ERROR_RATE / max(len(raters), 1)))
    is_random = (tau.abs() < 2 * null_sd) & (tau.median() - tau > critical_z * null_sd)
    is_reversed = (tau < -2 * null_sd) & (tau.median() - tau > critical_z * null_sd) & (tau.median() > 0)
    is_improbably_constant = pl.col("is_constant") & (pl.col("value_frequency") ** pl.col("shared_count") < 1e-4)
    has_low_tau = compute_outlier_score("tau", pl.lit(1), 0.15) < -1
    disagreement = {
        "gives every clip the same rating": is_improbably_constant,
        "orders clips no better than chance": is_random,
        "orders clips unlike the others": ~is_random & (is_reversed | has_low_tau),
    }
    findings = disagreement | {
        "rates higher than the others": bias_score > 1,
        "rates lower than the others": bias_score < -1,
    }
    reasons = pl.concat_str(
        (pl.when(condition).then(pl.lit(reason)) for reason, condition in findings.items()),
        separator="; ",
        ignore_nulls=True,
    )
    flagged = pl.any_horizontal(disagreement.values()).fill_null(False)
    return raters.select("rater", flagged=flagged, why=reasons.replace("", None))
