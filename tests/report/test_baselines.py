from pathlib import Path

from qapref.config.loading import parse_study
from qapref.report.baselines import (
    find_mean_label_baselines,
    find_qa_baselines,
    find_rank_svm_baselines,
    find_regression_baselines,
)


def parse_methods(**methods):
    method_settings = [{"name": name, **settings} for name, settings in methods.items()]
    return parse_study(
        {"corpora": [{"name": "c", "format": "synthetic"}], "methods": method_settings}, Path("s.yaml")
    ).methods


def test_mean_label_baselines_are_matched_by_settings_and_not_by_name():
    methods = parse_methods(
        avg={"loss": "ranknet", "labels": "qa"},
        wide={"loss": "ranknet", "labels": {"rule": "mean", "margin": 2}},
        control={"loss": "ranknet", "labels": {"rule": "mean", "margin": "match"}},
        hinge={"loss": "rankmargin", "labels": "mean"},
        small={"loss": "ranknet", "labels": "mean", "hidden": 8},
        qa={"loss": "ranknet", "labels": "mean"},
        strict={"loss": "ranknet", "labels": {"consensus": 0.8}},
        lonely={"loss": "ranknet", "features": "egemaps"},
    )
    assert find_mean_label_baselines(methods) == {"avg": "qa", "strict": "qa"}
    assert find_mean_label_baselines(methods, matched=True) == {"avg": "control"}


def test_other_rules_are_compared_with_the_first_qa_method_with_the_same_model():
    methods = parse_methods(
        hinge={"loss": "rankmargin"},
        usual={"loss": "ranknet"},
        strict={"loss": "ranknet", "labels": {"consensus": 0.8}},
        soft={"loss": "ranknet", "labels": "soft"},
        mean={"loss": "ranknet", "labels": "mean"},
        small={"loss": "ranknet", "labels": "within-rater", "hidden": 8},
    )
    assert find_qa_baselines(methods) == {"soft": "usual"}


def test_a_ranker_is_compared_with_the_most_similar_regression():
    methods = parse_methods(
        line={"loss": "ridge"},
        small={"loss": "ccc", "hidden": 8},
        usual={"loss": "mse"},
        compact_line={"loss": "ridge", "features": "egemaps"},
        regression={"loss": "ranknet"},
        compact={"loss": "ranksvm", "features": "egemaps"},
        other={"loss": "ranknet", "features": "compare2016"},
    )
    assert find_regression_baselines(methods) == {"regression": "usual", "compact": "compact_line"}
    assert find_rank_svm_baselines(methods) == {"compact_line": "compact"}
