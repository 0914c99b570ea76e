import krippendorff
import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest
from support.judgement_reference import count_outcomes, read_judgements
from support.synthetic_judgements import read_judgement_text, simulate_judgements

from qapref.agreement.diagnostics import compute_label_diagnostics
from qapref.config.methods import LabelSettings


def test_diagnostics_match_krippendorff_and_scipy(tmp_path):
    table = simulate_judgements(12, 3, 200)[0].filter(pl.col("file_a") != pl.col("file_b"))
    statistics = compute_label_diagnostics(read_judgements(tmp_path, table).corpus, ["preference"], LabelSettings())[
        "attributes"
    ]["preference"]
    comparison_counts, win_counts = count_outcomes(table)
    units = np.array(
        [
            [win_counts[a, b], win_counts[b, a], comparison_counts[a, b] - win_counts[a, b] - win_counts[b, a]]
            for a, b in comparison_counts
        ]
    )
    assert statistics["alpha"] == pytest.approx(krippendorff.alpha(value_counts=units, level_of_measurement="nominal"))
    first, second = ((table["choice"] == choice).sum() for choice in "AB")
    assert statistics["first_chosen"] == first / (first + second)
    assert statistics["first_chosen_p"] == pytest.approx(binomtest(first, first + second).pvalue)
    assert statistics["connected"] and statistics["standing_out"] == []


def test_diagnostics_find_disconnected_components_and_outlier_raters(tmp_path):
    disconnected = compute_label_diagnostics(
        read_judgement_text(tmp_path, "winner,loser a,b b,c d,e").corpus, ["preference"], LabelSettings()
    )
    statistics = disconnected["attributes"]["preference"]
    assert [statistics[key] for key in ("components", "largest_component", "first_chosen", "alpha")] == [
        2,
        3,
        None,
        None,
    ]

    choice, rater = pl.col("choice"), pl.col("rater")
    outlier_choice = pl.when(rater == 0).then(pl.lit("B")).when(rater == 1).then(choice.replace({"A": "B", "B": "A"}))
    table = simulate_judgements(12, 3, 600)[0].with_columns(choice=outlier_choice.otherwise(choice))
    statistics = compute_label_diagnostics(read_judgements(tmp_path, table).corpus, ["preference"], LabelSettings())[
        "attributes"
    ]["preference"]
    reasons = {outlier["rater"]: outlier["why"] for outlier in statistics["standing_out"]}
    assert set(reasons) == {"0", "1"} and "second clip 100%" in reasons["0"] and "against the other" in reasons["1"]
