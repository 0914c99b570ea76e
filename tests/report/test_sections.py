"""Checks each section's elements against the result tables, without writing figures."""

import re
from pathlib import Path

import polars as pl
import pytest
import yaml
from matplotlib.figure import Figure
from scipy.stats import t
from support.synthetic_results import write_synthetic_results

from qapref.config.loading import load_study
from qapref.report.elements import ClipLists, Plot, Table, Text, flatten_elements
from qapref.report.plot_helpers import assign_method_styles
from qapref.report.sections import (
    audio_examples,
    dataset,
    learning_curves,
    method_comparison,
    methods_text,
    published_results,
    summary,
    sweeps,
    traces,
)
from qapref.report.sections.provenance import compute_table_hash
from qapref.report.study_results import StudyResults
from qapref.report.table_export import convert_to_dataframe

CONFIG_DIRECTORY = Path(__file__).parents[2] / "config"
NOISE = {"ranknet-qa": 0.2, "ranknet-avg": 1.5, "regression": 1.0, "ridge": 2.0}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    return StudyResults(*write_synthetic_results(directory, clips=800, seeds=5, noise=NOISE, unusable=range(5)))


def get_section_text(build_section, results):
    return "\n".join(
        f"{element.lead_in} {element.text}"
        for element in flatten_elements(list(build_section(results)))
        if isinstance(element, Text)
    )


def find_element(name, build_section, results, kind=Table):
    (match,) = (
        element
        for element in flatten_elements(list(build_section(results)))
        if isinstance(element, kind) and element.name == name
    )
    return match


def draw_first_panel(plot):
    axes = Figure().add_subplot()
    plot.draw_panel(axes, 0)
    return axes


def read_significant_tests(results, **filters):
    return pl.read_parquet(results.paths.work_directory / "tests.parquet").filter(pl.col("p") < 0.01, **filters)


def test_a_clear_winner_is_named_with_its_tau(results):
    tau = results.metrics.filter(method="ranknet-qa", metric="tau")["value"].mean()
    text = get_section_text(summary.build_section, results)
    assert text.startswith(
        f"ranknet-qa ranks the test clips closest to the listeners' order, with a Kendall's τ of {tau:.3f}"
    )
    assert "ranknet-qa is better for every attribute" in text
    assert {row[-1] for row in find_element("verdicts", summary.build_section, results).rows} == {
        "better than every other method"
    }
    assert "Caution" not in text and "folds" not in text


def test_the_t_test_alone_never_makes_a_method_better(results):
    results = StudyResults(results.study, results.paths)
    results.verdicts = results.verdicts.with_columns(verdict=pl.lit("unclear"), reason=pl.lit("one speaker dominates"))
    assert len(read_significant_tests(results, test="t", metric="tau"))
    assert "one speaker dominates" in get_section_text(summary.build_section, results)
    text = get_section_text(summary.build_section, results)
    assert "no clear difference" in text and "better" not in text and "worse" not in text
    assert "folds: 5" in text


def test_with_few_test_speakers_there_is_no_verdict_and_folds_are_suggested(tmp_path):
    text = get_section_text(
        summary.build_section,
        StudyResults(*write_synthetic_results(tmp_path, speakers=12, noise=NOISE, attributes=["arousal"])),
    )
    assert "test speakers there are too few to tell" in text and "folds: 5" in text
    assert "it is better" not in text


def test_a_winner_at_chance_comes_with_a_caution(tmp_path):
    results = StudyResults(
        *write_synthetic_results(tmp_path, methods=["ridge"], noise={"ridge": 1000}, attributes=["arousal"])
    )
    assert "a random order could reach" in get_section_text(summary.build_section, results)


def test_every_label_rule_of_a_study_is_in_the_findings(tmp_path):
    rules = {"name": "net", "loss": "ranknet", "labels": {"rule": ["qa", "mean", "soft", "within-rater"]}}
    text = get_section_text(
        summary.build_section,
        StudyResults(*write_synthetic_results(tmp_path, methods=[rules], attributes=["arousal"], seeds=1)),
    )
    for a, b in (("qa", "mean"), ("soft", "qa"), ("within-rater", "qa")):
        assert re.search(rf"\nnet-rule={a} is [^\n]* net-rule={b} \(", text)


def test_a_short_trial_of_2017_has_the_papers_rows_and_states_its_limits(tmp_path):
    settings = {"preset": "paper-2017", "seeds": 1, "training": {"epochs": 2}, "noise": {"ranksvm": 0.1}}
    results = StudyResults(*write_synthetic_results(tmp_path, attributes=["arousal"], **settings))
    assert [
        row[1] for row in find_element("precision", method_comparison.build_top_and_bottom_section, results).rows
    ] == results.method_names[:3]
    assert [
        row[0] for row in find_element("tau-fisher", method_comparison.build_whole_ranking_section, results).rows
    ] == results.method_names[:3]
    assert len(find_element("tau", method_comparison.build_whole_ranking_section, results).rows) == 7
    caption = find_element("local-tau", method_comparison.build_top_and_bottom_section, results).caption
    assert "t-test" not in caption and "only about 10 clips" in caption
    text = get_section_text(summary.build_section, results)
    assert "Caution. Training of ranknet, regression" in text
    assert "Ranking against regression \nranknet is" in text


def test_bars_have_the_means_and_an_asterisk_for_each_significant_t_test(results):
    axes = draw_first_panel(find_element("tau", method_comparison.build_whole_ranking_section, results, Plot))
    taus = (
        results.metrics.filter(attribute="arousal", metric="tau").group_by("method", maintain_order=True).agg("value")
    )
    assert [bar.get_height() for bar in axes.patches] == pytest.approx(taus["value"].list.mean().to_list())
    by_colour = {style.colour: style.label for style in assign_method_styles(results)}
    marker_lines = [line for line in axes.lines if line.get_color() in by_colour]
    plotted_pairs = {
        (results.method_names[round(x)], by_colour[line.get_color()]) for line in marker_lines for x in line.get_xdata()
    }
    assert (
        plotted_pairs
        == set(read_significant_tests(results, test="t", metric="tau", attribute="arousal").select("a", "b").rows())
        != set()
    )


def test_the_2018_table_has_the_papers_significance_markers(results):
    baselines = {"ranknet-qa": "ranknet-avg", "rankmargin-qa": "rankmargin-avg"}
    wins = read_significant_tests(results, test="t").select("attribute", "metric", "a", "b").rows()
    observed_markers = set()
    for attribute, method, *cells in find_element(
        "local-tau", method_comparison.build_top_and_bottom_section, results
    ).rows:
        for metric, cell in zip(["tau_hi_10", "tau_hi_20", "tau_lo_10", "tau_lo_20"], cells, strict=True):
            has_star = (attribute, metric, method, baselines.get(method)) in wins
            has_dagger = method.startswith("rank") and (attribute, metric, method, "regression") in wins
            assert cell.markers == ("*" if has_star else "") + ("†" if has_dagger else "")
            assert cell.value == pytest.approx(
                results.metrics.filter(attribute=attribute, method=method, metric=metric)["value"].mean()
            )
            observed_markers.add(cell.markers)
    assert {"", "*†"} <= observed_markers


def test_the_split_and_the_excluded_clips_add_up_to_the_corpus(results):
    split = find_element("split", dataset.build_section, results)
    assert sum(row[split.header.index("Clips")] for row in split.rows) == 795
    assert find_element("left-out", dataset.build_section, results).rows[0][1:3] == ("digital silence", 5)
    assert [row[2] for row in find_element("left-out-clips", dataset.build_section, results).rows] == [
        f"clip0000{i}.wav" for i in range(5)
    ]


def test_a_swept_value_without_pairs_shows_as_such(tmp_path):
    sweep = {"name": "net", "loss": "ranknet", "labels": {"rule": "mean", "margin": [9, 0, 1]}}
    results = StudyResults(*write_synthetic_results(tmp_path, methods=[sweep], attributes=["arousal"]))
    rows = find_element("sweep-net-margin", sweeps.build_section, results).rows
    assert [(str(row[1]), str(row[2]) == "no pair") for row in rows] == [("0", False), ("1", False), ("9", True)]
    for name in ("sweep-net-margin", "sweep-net-margin-precision"):
        (note,) = draw_first_panel(find_element(name, sweeps.build_section, results, Plot)).texts
        assert (note.get_text(), note.get_position()[0]) == ("no pair", 2)


def test_the_methods_text_follows_the_settings(results, tmp_path):
    assert "blocks sampler" in get_section_text(methods_text.build_section, results)
    odd = {"name": "odd", "loss": "ranknet", "hidden": 32, "learning_rate": 0.002}
    settings = {"preset": "paper-2018", "methods": ["ranknet-qa", "regression", odd], "split": {"folds": 4}}
    text = get_section_text(
        methods_text.build_section,
        StudyResults(*write_synthetic_results(tmp_path, attributes=["arousal"], seeds=1, **settings)),
    )
    for phrase in (
        "pairs sampler, with 200,000",
        "For odd, the model was a network of 2 hidden layers of 32",
        "rate of 0.002",
        "4 folds split by speaker",
    ):
        assert phrase in text
    assert "blocks" not in text


def test_only_traces_get_tau_within_recordings_and_hotspots(results, tmp_path):
    assert not list(traces.build_section(results))
    traced = StudyResults(
        *write_synthetic_results(tmp_path, traces=True, methods=["ranknet-qa"], attributes=["arousal"], seeds=1)
    )
    (row,) = find_element("traces", traces.build_section, traced).rows
    expected = [traced.metrics.filter(metric=name)["value"].item() for name in ("tau_within", "hotspot_auc_hi")]
    assert [cell.value for cell in row[2:4]] == expected
    summary_text = get_section_text(summary.build_section, traced)
    (verdict,) = find_element("verdicts", summary.build_section, traced).rows
    assert f"τ within recordings of {expected[0]:.3f}" in summary_text and verdict[2].value == expected[0]
    assert f"the highest mean τ is {traced.get_metric('ranknet-qa', traced.cases[0])} for ranknet-qa" in summary_text
    assert "consensus at least 0.66" in find_element("methods", methods_text.build_section, traced).rows[0][2]


@pytest.mark.parametrize(
    ("preset", "method", "metric", "expected"),
    [("paper-2018", "rankmargin-qa", "Hi-10 paper", 0.117), ("paper-2017", "ranknet", "P@10 paper", 71.29)],
)
def test_the_preset_study_files_show_published_results_and_changed_settings(tmp_path, preset, method, metric, expected):
    assert load_study(CONFIG_DIRECTORY / f"{preset}.yaml").preset == preset
    settings = yaml.safe_load((CONFIG_DIRECTORY / f"{preset}.yaml").read_text())
    settings |= {"attributes": ["valence"], "seeds": 1, "training": {"epochs": 3}}
    results = StudyResults(*write_synthetic_results(tmp_path, **settings))
    table = find_element("published", published_results.build_section, results)
    (row,) = (row for row in table.rows if row[1] == method)
    assert row[table.header.index(metric)].value == expected
    text = get_section_text(published_results.build_section, results)
    assert "epochs is 3 instead of 100." in text and "assumes" in text and "learning rate" in text
    assert "ranknet-margin=2" not in results.overall_ranking  # the same model as ranknet


def test_a_papers_preset_on_another_corpus_quotes_nothing(tmp_path):
    assert not list(
        published_results.build_section(
            StudyResults(*write_synthetic_results(tmp_path, preset="paper-2018", seeds=1, attributes=["arousal"]))
        )
    )


def test_a_corpus_that_is_tested_in_every_fold_lists_each_clip_once_in_the_order_of_its_scores(tmp_path):
    corpora = [{"name": "home", "format": "synthetic"}, {"name": "away", "path": "r.csv", "use": "test"}]
    settings = {"corpora": corpora, "split": {"folds": 3}, "methods": ["ridge"], "seeds": 1}
    results = StudyResults(*write_synthetic_results(tmp_path, attributes=["arousal"], noise={"ridge": 0}, **settings))
    away, home = (
        element.clips_by_title
        for element in flatten_elements(list(audio_examples.build_section(results)))
        if isinstance(element, ClipLists)
    )
    assert len({clip.name for clips in away.values() for clip in clips}) == 10
    assert all(clip.ground_truth.value > 5 and not clip.is_synthetic for clip in away["Highest scores"])
    assert all(clip.ground_truth.value < 3 and clip.is_synthetic for clip in home["Lowest scores"])
    assert results.data_label == "Partly synthetic data"


def test_a_fingerprint_ignores_order_and_detects_one_changed_rating():
    ratings = pl.DataFrame({"clip": ["a", "a", "b"], "arousal": [1, 2, 3]})
    assert compute_table_hash(ratings) == compute_table_hash(
        ratings.reverse().select(pl.col("arousal").cast(pl.Float32), "clip")
    )
    assert compute_table_hash(ratings) != compute_table_hash(ratings.with_columns(arousal=pl.Series([1, 3, 2])))


@pytest.mark.parametrize(
    ("best_epoch", "last_epoch", "expects_caution"),
    [(93, 100, True), (100, 100, True), (85, 95, False), (40, 100, False)],
)
def test_training_that_still_improves_for_one_attribute_gets_a_caution(
    tmp_path, best_epoch, last_epoch, expects_caution
):
    study, paths = write_synthetic_results(tmp_path, methods=["ranknet-qa"], seeds=1, clips=200)
    curves = pl.read_parquet(paths.work_directory / "curves.parquet")
    extended_curve = (
        curves.filter(attribute="valence", epoch=1)
        .with_columns(epoch=pl.int_ranges(1, last_epoch + 1))
        .explode("epoch")
    )
    curves = pl.concat(
        [curves.filter(attribute="arousal"), extended_curve.with_columns(chosen=pl.col("epoch") == best_epoch)]
    )
    curves.write_parquet(paths.work_directory / "curves.parquet")
    assert (
        "while still improving" in get_section_text(summary.build_section, StudyResults(study, paths))
    ) == expects_caution


def test_the_verdicts_follow_the_headline_and_every_contrast_has_an_interval(results):
    headline, verdicts, *_ = summary.build_section(results)
    assert (headline.style, verdicts.name) == ("headline", "verdicts")
    contrasts = re.findall(r"\n\S+ is .*(?:ahead of|behind|within).*", get_section_text(summary.build_section, results))
    assert len(contrasts) == 4 and all("95% interval" in line for line in contrasts)


def test_the_interval_of_a_mean_difference_leaves_each_speaker_out_of_all_attributes(results):
    leave_one_out_taus = results.group_metrics.filter(by="speaker").pivot(
        "method", index=["group", "attribute"], values="tau_without"
    )
    differences = (
        leave_one_out_taus.group_by("group")
        .agg(lead=(pl.col("ridge") - pl.col("regression")).mean())["lead"]
        .to_numpy()
    )
    difference = results.compute_mean_with_interval("ridge", "regression")
    error = differences.std() * (len(differences) - 1) ** 0.5
    assert (difference.low, difference.high) == pytest.approx(
        t.interval(0.95, len(differences) - 1, difference.value, error)
    )


def test_a_withheld_win_is_named(results):
    results = StudyResults(results.study, results.paths)
    is_withheld = (pl.col("a") == "regression") & (pl.col("b") == "ridge") & (pl.col("attribute") == "valence")
    results.verdicts = results.verdicts.with_columns(
        verdict=pl.lit("unclear"), reason=pl.when(is_withheld).then(pl.lit("x"))
    )
    assert "The lead of regression over ridge for valence passes" in get_section_text(summary.build_section, results)


def test_the_listener_the_ceiling_and_the_agreement_are_in_the_figure_and_in_words(results):
    rows = results.human_baseline.filter(method="ranknet-qa")
    axes = draw_first_panel(find_element("tau", method_comparison.build_whole_ranking_section, results, Plot))
    levels = {text.get_text(): text.get_position()[1] for text in axes.texts}
    assert levels == {"ceiling": rows["ceiling"][0], "one\nlistener": rows["listener_tau"][0]}
    text = get_section_text(summary.build_section, results)
    assert "ranknet-qa is above one listener" in text and f"about {rows['ceiling'].mean():.2f}" in text
    assert "Single raters agree moderately on arousal and valence" in text


def test_numbers_are_numbers_in_the_csv_files(results):
    verdicts = convert_to_dataframe(find_element("verdicts", summary.build_section, results), "")
    row = results.get_verdict("ranknet-qa", verdicts["Runner-up"][0], results.cases[0])
    assert verdicts["Lead", "Lead low", "Lead high"].row(0) == (row["difference"], row["low"], row["high"])
    selection = convert_to_dataframe(find_element("chosen", learning_curves.build_section, results), "")
    assert selection.select(pl.selectors.string()).columns == ["Attribute", "Method"]


def test_the_methods_text_states_the_splits_conditions(tmp_path):
    split = {"train": {"gender": "female"}, "test": {"gender": {"not": "female"}}}
    text = get_section_text(
        methods_text.build_section,
        StudyResults(*write_synthetic_results(tmp_path, split=split, methods=["ridge"], seeds=1)),
    )
    assert "In train and dev clips, gender was female. In test clips, gender was not female." in text
