"""Selects the baseline that each method is compared with, by settings and never by name."""

from collections.abc import Sequence

from qapref.config.label_rules import MeanLabels
from qapref.config.methods import REGRESSION_LOSSES, Method


def find_mean_label_baselines(methods: Sequence[Method], *, matched: bool = False) -> dict[str, str]:
    """Map each QA method to the method that differs only in using mean labels, preferably with margin 0.

    With `matched`, map it to its control instead: mean labels that keep as many pairs as its QA settings.
    """
    baselines = {}
    for method in methods:
        if not method.labels or method.labels.rule != "qa":
            continue
        control = method.labels.convert_to_rule("mean", margin="match")
        candidates = {
            other.name: other.labels
            for other in methods
            if isinstance(other.labels, MeanLabels)
            and _has_same_settings_except_labels(method, other)
            and (not matched or other.labels == control)
        }
        if candidates:
            baselines[method.name] = min(
                candidates, key=lambda name: (candidates[name].margin != 0, candidates[name].margin == "match")
            )
    return baselines


def find_qa_baselines(methods: Sequence[Method]) -> dict[str, str]:
    """Map each method whose label rule is neither QA nor mean to the first method that differs only in using QA."""
    qa_methods = [method for method in methods if method.labels and method.labels.rule == "qa"]
    others = [method for method in methods if method.labels and method.labels.rule not in ("qa", "mean")]
    return {
        method.name: baseline.name
        for method in others
        for baseline in reversed(qa_methods)
        if _has_same_settings_except_labels(method, baseline)
    }


def find_regression_baselines(methods: Sequence[Method]) -> dict[str, str]:
    """Map each ranker to a regression on the same features, preferably a network with the same training settings."""
    return _match_closest_baselines(
        [method for method in methods if method.labels],
        [method for method in methods if method.loss in REGRESSION_LOSSES],
    )


def find_rank_svm_baselines(methods: Sequence[Method]) -> dict[str, str]:
    """Map each other trained method to the RankSVM on the same features."""
    others = [method for method in methods if method.loss not in (None, "ranksvm")]
    return _match_closest_baselines(others, [method for method in methods if method.loss == "ranksvm"])


def _has_same_settings_except_labels(first: Method, second: Method) -> bool:
    keys = ("loss", "model", "features", "training", "start_from", "or_scratch")
    return all(getattr(first, key) == getattr(second, key) for key in keys)


def _match_closest_baselines(methods: Sequence[Method], baselines: Sequence[Method]) -> dict[str, str]:
    """Map each of `methods` to the most similar of `baselines` with the same features, if there is one."""
    matches = {}
    for method in methods:
        if candidates := [baseline for baseline in baselines if baseline.features == method.features]:
            matches[method.name] = min(
                candidates,
                key=lambda baseline: (
                    baseline.loss == "ridge",
                    not baseline.training.has_equal_common_fields(method.training),
                    baseline.sweep is not None,
                ),
            ).name
    return matches
