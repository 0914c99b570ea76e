"""Statistics of A-or-B judgements: inter-rater agreement, position bias and connectivity of the comparison graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy.special import bdtr

from qapref.agreement.rater_statistics import MIN_RATER_RATINGS
from qapref.corpora.corpus import Corpus
from qapref.labels.dispatch import build_edge_list
from qapref.labels.edge_list import EdgeList
from qapref.labels.equivalence_classes import ResolvedRule

_MAX_LISTED_OUTLIERS = 20
_BIAS_SIGNIFICANCE = 0.01
_MIN_POSITION_BIAS = 0.02
_OUTLIER_POSITION_FRACTION = 0.85  # of a rater's choices that go to one position
_OUTLIER_SIGNIFICANCE = 0.001
_DECIDED_COUNT = pl.col("weight").filter(pl.col("lead") != 0).sum()
_FIRST_CHOSEN_COUNT = pl.col("weight").filter(pl.col("lead") > 0).sum()


def compute_judgement_statistics(corpus: Corpus, attributes: Sequence[str]) -> dict[str, Any]:
    """Return the JSON-serializable statistics of the judgements on `attributes`. docs/comparisons.md defines them."""
    judgements = corpus.comparisons
    by_attribute = {name: _compute_attribute_statistics(corpus, name) for name in attributes}
    return {
        "clips": corpus.clips.height,
        "ratings": round(judgements["weight"].sum()),
        "raters": judgements["rater"].drop_nulls().n_unique(),
        "anonymous": round(judgements.filter(pl.col("rater").is_null())["weight"].sum()),
        "flagged": sorted(
            {rater["rater"] for statistics in by_attribute.values() for rater in statistics["standing_out"]}
        ),
        "attributes": by_attribute,
    }


def describe_position_bias(statistics: dict[str, Any]) -> str:
    """Return a phrase on the position bias in one attribute's `statistics`, if it is significant and not negligible."""
    first_fraction = statistics["first_chosen"]
    if (
        first_fraction is None
        or statistics["first_chosen_p"] >= _BIAS_SIGNIFICANCE
        or abs(first_fraction - 0.5) < _MIN_POSITION_BIAS
    ):
        return "no clear preference"
    return f"the {'first' if first_fraction > 0.5 else 'second'} position is favoured"


def _compute_attribute_statistics(corpus: Corpus, attribute: str) -> dict[str, Any]:
    """Return the counts, agreement, position bias, connectivity and outlier raters of the judgements on `attribute`."""
    judgements = corpus.comparisons.filter(attribute=attribute)
    edges = build_edge_list(corpus, attribute, ResolvedRule("soft", 0, scope="edges"), corpus.clips["clip"])
    speaker = corpus.clips["speaker"][edges.rows]
    is_same_speaker = (speaker[edges.low] == speaker[edges.high]).fill_null(False).to_numpy()
    outliers = _find_outlier_raters(judgements)
    return {
        "kind": "comparison",
        "clips": len(edges.rows),
        "judgements": round(edges.total_counts.sum()),
        "draws": round((edges.total_counts - edges.win_counts - edges.loss_counts).sum()),
        "pairs": edges.possible,
        "raters": judgements["rater"].drop_nulls().n_unique(),
        "judgements_per_pair": _compute_min_median_max(edges.total_counts),
        "opponents_per_clip": _compute_min_median_max(np.bincount(np.concatenate([edges.low, edges.high]))),
        "within_speakers": float(edges.total_counts @ is_same_speaker / edges.total_counts.sum())
        if speaker.count()
        else None,
        **_compute_nominal_agreement(edges),
        **_compute_position_bias(judgements),
        **_compute_graph_connectivity(edges),
        "standing_out_count": len(outliers),
        "standing_out": outliers[:_MAX_LISTED_OUTLIERS],
    }


def _compute_min_median_max(counts: np.ndarray) -> dict[str, float]:
    return {"min": float(counts.min()), "median": float(np.median(counts)), "max": float(counts.max())}


def _compute_nominal_agreement(edges: EdgeList) -> dict[str, Any]:
    """Return the observed agreement and Krippendorff's nominal α over the `edges` that were judged at least twice.

    Each pair counts in both orders, so that the result does not depend on which clip is the first.
    """
    tallies = np.stack(
        [edges.win_counts, edges.loss_counts, edges.total_counts - edges.win_counts - edges.loss_counts]
    )[:, edges.total_counts >= 2]
    pair_totals = tallies.sum(axis=0)
    if not len(pair_totals):
        return {"agreement": None, "alpha": None, "alpha_reason": "no pair was judged twice"}
    observed = float(((tallies * (tallies - 1)).sum(axis=0) / (pair_totals - 1)).sum() / pair_totals.sum())
    decided, total = tallies[:2].sum(), 2 * pair_totals.sum()
    outcomes = np.array([decided, decided, total - 2 * decided])
    expected = float(outcomes @ (outcomes - 1) / (total * (total - 1)))
    alpha = (observed - expected) / (1 - expected) if decided else None
    return {"agreement": observed, "alpha": alpha, "alpha_reason": None if decided else "every judgement is a draw"}


def _compute_position_bias(judgements: pl.DataFrame) -> dict[str, float | None]:
    """Return the fraction of decided `judgements` with known positions that chose the first clip, and its p-value."""
    first_count, decided_count = (
        judgements.filter("positioned").select(first=_FIRST_CHOSEN_COUNT, decided=_DECIDED_COUNT).row(0)
    )
    if not decided_count:
        return {"first_chosen": None, "first_chosen_p": None}
    return {
        "first_chosen": first_count / decided_count,
        "first_chosen_p": _compute_sign_test_p_value(first_count, decided_count),
    }


def _compute_sign_test_p_value(successes: float, trials: float) -> float:
    """Return the two-sided binomial p-value of `successes` in `trials` at probability 0.5."""
    return min(2 * float(bdtr(round(min(successes, trials - successes)), round(trials), 0.5)), 1.0)


def _compute_graph_connectivity(edges: EdgeList) -> dict[str, Any]:
    """Return the number of connected components of the comparison graph `edges`, and the size of the largest."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    graph = csr_array((edges.total_counts, (edges.low, edges.high)), shape=(len(edges.rows),) * 2)
    count, component = connected_components(graph, directed=False)
    return {
        "connected": bool(count == 1),
        "components": int(count),
        "largest_component": int(np.bincount(component).max()),
    }


def _find_outlier_raters(judgements: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the raters in `judgements` who favour one position, or who mostly disagree with the other raters."""
    pair_clips = pl.col("first", "second")
    vote = pl.when(pl.col("first") < pl.col("second")).then("lead").otherwise(-pl.col("lead")) * pl.col("weight")
    judgements = judgements if judgements["rater"].count() else judgements.clear()
    votes = judgements.with_columns(vote=vote, low=pl.min_horizontal(pair_clips), high=pl.max_horizontal(pair_clips))
    other_raters_vote = pl.col("vote").sum().over("low", "high") - pl.col("vote").sum().over("low", "high", "rater")
    raters = (
        votes.with_columns(agreement=(pl.col("vote") * other_raters_vote).sign())
        .drop_nulls("rater")
        .group_by("rater")
        .agg(
            decided=_DECIDED_COUNT,
            first=_FIRST_CHOSEN_COUNT,
            positioned=pl.col("positioned").all(),
            against=(pl.col("agreement") < 0).sum(),
            shared=(pl.col("agreement") != 0).sum(),
        )
        .filter(pl.col("decided") >= MIN_RATER_RATINGS)
        .sort("decided", "rater", descending=[True, False])
    )
    outliers = []
    for rater, decided_count, first_count, has_positions, disagreement_count, shared_count in raters.rows():
        reasons = []
        majority_count = max(first_count, decided_count - first_count)
        if (
            has_positions
            and majority_count >= _OUTLIER_POSITION_FRACTION * decided_count
            and _compute_sign_test_p_value(first_count, decided_count) < _OUTLIER_SIGNIFICANCE
        ):
            position = "first" if majority_count == first_count else "second"
            reasons.append(f"chooses the {position} clip {majority_count / decided_count:.0%} of the time")
        if (
            2 * disagreement_count > shared_count
            and _compute_sign_test_p_value(disagreement_count, shared_count) < _OUTLIER_SIGNIFICANCE
        ):
            reasons.append(f"chooses against the other raters {disagreement_count / shared_count:.0%} of the time")
        if reasons:
            outliers.append({"rater": rater, "judgements": round(decided_count), "why": "; ".join(reasons)})
    return outliers
