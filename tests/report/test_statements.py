"""The report's sentences state what the study did: its folds, networks, ties, split unit and intervals."""

import re
from copy import copy

import polars as pl
import pytest
import yaml
from matplotlib.figure import Figure
from support.synthetic_results import write_synthetic_results

from qapref.config.loading import parse_study
from qapref.evaluation.method_comparison import compute_significance_and_verdict_tables
from qapref.report.baselines import find_mean_label_baselines
from qapref.report.elements import Heading, Number, Plot, Table, Text, flatten_elements
from qapref.report.html_report import SECTION_BUILDERS
from qapref.report.sections import methods_text, provenance, rater_agreement, summary
from qapref.report.study_results import StudyResults


def get_elements(results, *sections):
    return [
        element
        for section in sections or SECTION_BUILDERS.values()
        for element in flatten_elements(list(section(results)))
    ]


def get_text(results, *sections):
    """Return every sentence, caption, header, cell, interval and axis label of `sections`, or of the whole report."""
    texts = []
    for element in get_elements(results, *sections):
        if isinstance(element, Text | Heading) and getattr(element, "style", "") != "code":
            texts.append(f"{getattr(element, 'lead_in', '')} {element.text}")
        elif isinstance(element, Table):
            cells = (cell for row in element.rows for cell in row)
            texts += [element.caption, *element.header, *(cell for cell in cells if isinstance(cell, str))]
        elif isinstance(element, Plot):
            axes = Figure().add_subplot()
            element.draw_panel(axes, 0)
            texts += [element.caption, axes.get_xlabel(), axes.get_ylabel()]
    return "\n".join(texts)


@pytest.fixture(scope="module")
def best_preset_results(tmp_path_factory):
    """The preset `best` with 2 attributes and 3 folds. Dev preferred the warm start in 2 folds."""
    directory = tmp_path_factory.mktemp("best")
    results = StudyResults(
        *write_synthetic_results(directory, preset="best", seeds=1, split={"folds": 3}, speakers=9, clips=90)
    )
    results.curves = results.curves.with_columns(warm=pl.col("fold") > 0)
    return results


@pytest.fixture(scope="module")
def recording_split_results(tmp_path_factory):
    """A split by recording with 2 test recordings."""
    settings = {"methods": ["ranknet-qa", "ranknet-avg", "ridge"], "seeds": 1, "report": {"by": ["gender"]}}
    directory = tmp_path_factory.mktemp("recordings")
    return StudyResults(
        *write_synthetic_results(directory, speaker_name="rec-{:08x}", speakers=8, clips=80, **settings)
    )


def test_a_shared_network_counts_once_for_all_attributes(best_preset_results):
    assert "which dev preferred for 2 of 3 networks" in get_text(best_preset_results, methods_text.build_section)


def test_an_ensemble_is_described_by_its_members_and_not_by_the_study_wide_defaults(best_preset_results):
    text = get_text(best_preset_results, methods_text.build_section)
    assert "For best and best-one-seed, each clip was described by embeddings" in text
    assert re.search(r"For best and best-one-seed, the attributes shared one network of [^.]* 128 ReLU", text)
    assert "Each clip was described by" not in text and "Each attribute had" not in text
    resolved = yaml.safe_load(get_elements(best_preset_results, provenance.build_section)[-1].text)
    assert resolved["methods"][0] == {"name": "best", "average_of": ["best-one-seed"]}
    assert not {"features", "training"} & set(resolved)


def test_with_folds_every_test_metric_is_called_a_mean_over_folds(best_preset_results):
    captions = {
        element.name: element.caption
        for element in get_elements(best_preset_results)
        if isinstance(element, Table | Plot)
    }
    assert not any("all test clips" in caption for caption in captions.values())
    for name in ("verdicts", "contrasts", "tau", "leads", "correlations", "listeners", "precision", "local-tau"):
        assert "averaged over the 3 folds" in captions[name], name
    assert "averaged over 2 attributes and 3 folds" in next(summary.build_section(best_preset_results)).text


def test_each_attribute_gets_its_own_number_of_raters(best_preset_results):
    results = copy(best_preset_results)
    attributes = {
        name: best_preset_results.diagnostics["made-up"]["attributes"][name]
        | {"reliability": 0.6, "raters_enough": count}
        for name, count in (("arousal", 5), ("valence", 9))
    }
    results.diagnostics = {"made-up": {"attributes": attributes, "flagged": []}}
    assert "about 5 raters a clip for arousal and 9 for valence." in rater_agreement.describe_rater_agreement(results)


def test_the_headline_names_no_winner_among_equal_methods(best_preset_results):
    results = StudyResults(best_preset_results.study, best_preset_results.paths)
    results.metrics = best_preset_results.metrics.with_columns(value=0.5)
    _, results.verdicts = compute_significance_and_verdict_tables(results.metrics, results.group_metrics)
    headline, verdicts, *_ = summary.build_section(results)
    assert headline.lead_in == "No single winner." and headline.text.startswith("All 7 methods tie")
    assert {row[-1] for row in verdicts.rows} == {"all methods tie"}


def test_the_headline_names_no_winner_without_a_verdict_of_better(recording_split_results):
    results = StudyResults(recording_split_results.study, recording_split_results.paths)
    results.verdicts = results.verdicts.with_columns(verdict=pl.lit("unclear"))
    assert next(summary.build_section(results)).lead_in == "No clear winner."


def test_a_split_by_recording_is_never_called_a_split_by_speaker(recording_split_results):
    text = "\n".join(
        [get_text(recording_split_results), *summary.list_report_subtitle_phrases(recording_split_results)]
    )
    assert "split by recording" in text and "2 test recordings" in text and "τ of a recording" in text
    assert re.findall(r"(?i)\w+ speakers?\b|^speakers?\b", text, re.MULTILINE) == ["unseen speakers"]


def test_with_too_few_test_speakers_no_interval_is_quoted(recording_split_results):
    assert "95%" not in "\n".join(
        [get_text(recording_split_results), *summary.format_terminal_summary(recording_split_results)]
    )
    tables = [element for element in get_elements(recording_split_results) if isinstance(element, Table)]
    cells = [
        (element.name, cell) for element in tables for row in element.rows for cell in row if isinstance(cell, Number)
    ]
    assert {name for name, cell in cells if cell.low is not None} <= {"chosen", "ratings"}  # minimum to maximum
    assert "not clearly different from one listener" in get_text(recording_split_results, summary.build_section)


def test_methods_that_differ_in_their_warm_start_are_not_mean_label_baselines(tmp_path):
    warm = {"name": "warm", "loss": "ranknet", "labels": "qa", "start_from": "builtin"}
    settings = {"corpora": [{"name": "a", "format": "synthetic"}], "methods": [warm, "ranknet-qa", "ranknet-avg"]}
    assert find_mean_label_baselines(parse_study(settings, tmp_path / "study.yaml").methods) == {
        "ranknet-qa": "ranknet-avg"
    }


@pytest.mark.parametrize(("sampling", "is_shared"), [("blocks", True), ("pairs", False)])
def test_sampled_pairs_give_each_attribute_its_own_recurrent_model(tmp_path, sampling, is_shared):
    method = {"name": "lstm", "loss": "ranknet", "model": "recurrent", "sampling": sampling}
    text = get_text(
        StudyResults(*write_synthetic_results(tmp_path, methods=[method], seeds=1, speakers=8, clips=48)),
        methods_text.build_section,
    )
    assert ("attributes shared" in text, "averaged over the attributes" in text) == (is_shared, is_shared)


def test_unbalanced_speakers_give_the_headline_no_interval_and_withhold_no_verdict(best_preset_results):
    results = copy(best_preset_results)
    method = results.metrics["method"][0]
    assert results.compute_mean_with_interval(method).low is not None
    is_dominant = pl.col("group") == results.group_metrics["group"][0]
    results.group_metrics = results.group_metrics.with_columns(clips=pl.when(is_dominant).then(100).otherwise(1))
    results.verdicts = results.verdicts.with_columns(
        verdict=pl.lit("unclear"), reason=pl.lit("no interval: unbalanced"), low=None, high=None
    )
    assert results.compute_mean_with_interval(method).low is None
    assert "passes the speaker test" not in get_text(results)
