"""The Findings section: the leading method, its margin and its significance. Only the speaker test decides "better"."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np
import polars as pl

from qapref.evaluation.fold_metrics import CORRELATIONS, VERDICT_METRICS
from qapref.evaluation.significance import MIN_SPEAKERS
from qapref.report.baselines import find_mean_label_baselines, find_qa_baselines, find_regression_baselines
from qapref.report.elements import Cell, Collapsible, Number, ReportElement, Table, Text
from qapref.report.sections.pairwise import iter_judgement_cautions
from qapref.report.sections.rater_agreement import describe_rater_agreement
from qapref.report.study_results import EvaluationCase, StudyResults
from qapref.report.text_formatting import format_count, format_list
from qapref.report.text_templates import render_text

_MAX_CONTRASTS = 3  # per question
_MIN_TAU_DIFFERENCE = 0.02  # a smaller difference from a listener's τ counts as unclear
_MIN_CCC_TO_PEARSON_RATIO = 0.5  # reached by a mean that is 1.4 standard deviations off, or a quarter of the spread
_CEILING_TOLERANCE = 0.05  # of τ

type Contrasts = dict[str, list[tuple[str, str]]]  # (method, baseline) pairs, by the question that they answer


class MethodComparison(NamedTuple):
    """The speaker tests of `method` against `baseline`, aggregated over several cases."""

    method: str
    baseline: str
    mean_difference: float
    labels_by_verdict: dict[str, list[str]]  # case labels; the verdict is "worse" where `baseline` is better
    has_too_few_speakers: bool  # in every case
    speaker_counts: set[int]


def build_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield the headline, the table of verdicts, cautions and notes, and then the findings."""
    yield _build_headline(results)
    yield _build_verdict_table(results)
    for caution in _iter_caution_paragraphs(results):
        yield Text(caution, "Caution.", "finding")
    for note in _iter_verdict_notes(results):
        yield Text(note, style="note")
    contrasts = _select_method_pairs_to_compare(results)
    for question, pairs in contrasts.items():
        yield from _build_finding_paragraph(question, (_describe_contrast(results, *pair) for pair in pairs))
    if contrasts:
        yield Collapsible("These contrasts for each attribute", [_build_contrast_table(results, contrasts)])
    yield from _build_finding_paragraph(
        "What the ratings add to a ready ranker", _describe_leader_against_pretrained_rankers(results)
    )
    yield from _build_finding_paragraph("Across recordings", [_describe_tau_across_recordings(results)])
    yield from _build_finding_paragraph("How good is that?", [_describe_leader_against_human_baseline(results)])
    yield from _build_finding_paragraph("How well do raters agree?", [describe_rater_agreement(results)])
    if clip_count := len(results.exclusions):
        yield Text(render_text("summary.exclusion_note", results, clip_count=clip_count), style="note")


def list_report_subtitle_phrases(results: StudyResults) -> list[str]:
    """Return the phrases under the report's title: the test sets and the size of the study."""
    study = results.study
    test_clips = results.scored_test_clips
    clip_count = test_clips.select("source", "clip").n_unique()
    facts = [
        f"Tested on {format_list(dict.fromkeys(case.corpus for case in results.cases))}",
        f"{format_count(clip_count, 'test clip')} from {results.format_speaker_count(test_clips)}",
        format_count(len(results.attributes), "attribute"),
        format_count(len(study.methods), "method"),
    ]
    if any(method.depends_on_seed for method in study.methods):
        facts.append(format_count(study.seeds, "seed"))
    if study.split.folds:
        facts.append(f"{study.split.folds} {results.split_unit} folds")
    return facts


def format_glossary(results: StudyResults) -> str:
    """Return the definition of QA if any method uses QA labels, or else ""."""
    uses_qa = any(method.labels and method.labels.rule == "qa" for method in results.study.methods)
    return render_text("summary.glossary", results) if uses_qa else ""


def format_terminal_summary(results: StudyResults) -> list[str]:
    """Return lines for a terminal: a table of each method's main metrics, then the section's paragraphs."""
    rows = [["attribute", "method", results.describe_verdict_metric(), "95% interval", *CORRELATIONS]]
    for case in results.cases:
        for method in results.method_names:
            value = results.get_metric(method, case, case.metric)
            correlations = (str(results.get_metric(method, case, metric)) for metric in CORRELATIONS)
            rows.append([case.label, method, str(value), value.interval_text or "–", *correlations])
    if not results.has_intervals:
        rows = [[*row[:3], *row[4:]] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table_lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
    paragraphs = (element for element in build_section(results) if isinstance(element, Text))
    return [*table_lines, "", *(f"{paragraph.lead_in} {paragraph.text.strip()}".strip() for paragraph in paragraphs)]


def _build_finding_paragraph(title: str, lines: Iterable[str]) -> Iterator[Text]:
    """Yield a paragraph with the non-empty `lines` under `title`, or nothing if there are none."""
    if text := "".join(f"\n{line}" for line in lines if line):
        yield Text(text, title, "finding")


def _has_better_verdict(results: StudyResults, method: str, baseline: str, case: EvaluationCase) -> bool:
    """Return whether the speaker test gives `method` the verdict "better" against `baseline` on `case`."""
    return results.get_verdict(method, baseline, case)["verdict"] == "better"


def _aggregate_speaker_tests(
    results: StudyResults, method: str, baseline: str, cases: list[EvaluationCase]
) -> MethodComparison:
    rows = [results.get_verdict(method, baseline, case) for case in cases]
    labels_by_verdict = defaultdict(list)
    for case, row in zip(cases, rows, strict=True):
        verdict = "worse" if _has_better_verdict(results, baseline, method, case) else row["verdict"]
        labels_by_verdict[verdict].append(case.label)
    return MethodComparison(
        method,
        baseline,
        mean_difference=sum(row["difference"] for row in rows) / len(rows),
        labels_by_verdict=dict(labels_by_verdict),
        has_too_few_speakers=all(row["verdict"] == "too few speakers" for row in rows),
        speaker_counts={row["speakers"] for row in rows},
    )


def _get_metric_difference(results: StudyResults, method: str, baseline: str, case: EvaluationCase) -> Number:
    """Return the verdict metric of `method` minus that of `baseline` on `case`, with its confidence interval."""
    row = results.get_verdict(method, baseline, case)
    return Number(row["difference"], show_sign=True, low=row["low"], high=row["high"])


def _list_undefined_reasons(metrics: pl.DataFrame) -> list[str]:
    """Return the distinct non-null values of the column `reason` in `metrics`, sorted."""
    return metrics["reason"].drop_nulls().unique().sort().to_list()


def _build_headline(results: StudyResults) -> Text:
    """Return the headline. It starts with a method's name only if that is the sole method or has a "better" verdict."""
    cases = results.ranked_cases
    if not cases:
        reasons = _list_undefined_reasons(results.metrics.filter(pl.col("metric").is_in(VERDICT_METRICS)))
        return Text(render_text("summary.headline_without_metrics", results, reasons=reasons), style="headline")
    if not results.overall_ranking:
        return Text(render_text("summary.headline_without_overall_ranking", results), style="headline")
    leader, *others = results.overall_ranking
    mean = results.compute_mean_with_interval(leader)
    if not others:
        return Text(render_text("summary.headline_for_single_method", results, mean=mean), leader, "headline")

    beaten_methods = [
        other for other in others if all(_has_better_verdict(results, leader, other, case) for case in cases)
    ]
    leaders = results.find_methods_tied_for_best()
    if len(leaders) > 1:
        beaten_methods = [method for method in beaten_methods if method not in leaders]
        text = render_text(
            "summary.headline_for_tie", results, leaders=leaders, mean=mean, beaten_methods=beaten_methods
        )
        return Text(text, "No single winner.", "headline")

    runner_up = others[0]
    has_any_win = any(_has_better_verdict(results, leader, other, case) for other in others for case in cases)
    text = render_text(
        "summary.headline_for_leader",
        results,
        comparison=_aggregate_speaker_tests(results, leader, runner_up, cases),
        mean=mean,
        difference=results.compute_mean_with_interval(leader, runner_up),
        beaten_methods=[method for method in beaten_methods if method != runner_up],
        has_any_win=has_any_win,
        has_speakers=results.scored_test_clips["speaker"].count() > 0,
        limit=_find_test_speaker_limiting_factor(results),
    )
    return Text(text, leader if has_any_win else "No clear winner.", "headline")


def _build_verdict_table(results: StudyResults) -> Table:
    chance_level = " or ".join(sorted({"0.5" if case.metric == "pair_accuracy" else "0" for case in results.cases}))
    return Table(
        "verdicts",
        render_text("summary.verdict_caption", results, chance_level=chance_level),
        ["Attribute", "Highest", "τ" if chance_level == "0" else "Value", "Runner-up", "Lead", "Verdict"],
        [[case.label, *_build_verdict_cells(results, case)] for case in results.cases],
    )


def _build_verdict_cells(results: StudyResults, case: EvaluationCase) -> list[Cell]:
    """Return the leader of `case`, its metric value, the runner-up, their difference and the verdict."""
    ranking = results.rank_methods(case)
    if not ranking:
        reasons = _list_undefined_reasons(results.metrics.filter(case.row_filter, metric=case.metric))
        return [None, Number(None), None, Number(None), f"τ is undefined: {'; '.join(reasons)}"]
    leader, *others = ranking
    value = replace(results.get_metric(leader, case, case.metric), sd=None)
    if not others:
        return [leader, value, None, Number(None), "nothing to compare it with"]
    runner_up = others[0]
    others.sort(key=results.method_names.index)
    beaten_methods = [other for other in others if _has_better_verdict(results, leader, other, case)]
    verdict = render_text(
        "summary.verdict_cell",
        results,
        leaders=results.find_methods_tied_for_best(case),
        beaten_methods=beaten_methods,
        unbeaten_methods=[other for other in others if other not in beaten_methods],
        speaker_test=results.get_verdict(leader, runner_up, case),
    )
    return [leader, value, runner_up, _get_metric_difference(results, leader, runner_up, case), verdict]


def _iter_caution_paragraphs(results: StudyResults) -> Iterator[str]:
    """Yield a paragraph for each condition that limits how far the results can be trusted."""
    if results.split_unit != "speaker" and results.study.trained_methods:
        yield render_text("summary.split_unit_caution", results)
    if labels := [case.label for case in results.ranked_cases if _is_leader_near_chance(results, case)]:
        yield render_text("summary.near_chance_caution", results, labels=labels)
    ranked_methods = {method for case in results.cases for method in results.rank_methods(case)}
    incomplete_methods = sorted(ranked_methods.difference(results.overall_ranking))
    if results.overall_ranking and incomplete_methods:
        yield render_text("summary.incomplete_methods_caution", results, methods=incomplete_methods)
    yield from iter_judgement_cautions(results)
    if results.unconverged_methods:
        yield render_text("summary.epoch_limit_caution", results)
    if clip_count := len(results.unpredicted_clips):
        yield render_text("summary.missing_predictions_caution", results, clip_count=clip_count)
    if results.study.prediction_files and (speaker_count := _count_test_speakers_in_training(results)):
        yield render_text("summary.speaker_leakage_caution", results, speaker_count=speaker_count)
    for method in results.study.prediction_files:
        for macro_path, is_affected in (
            ("summary.off_scale_caution", _are_predictions_off_rating_scale),
            ("summary.reversed_scale_caution", _is_tau_below_chance),
            ("summary.above_ceiling_caution", _is_above_noise_ceiling),
        ):
            if labels := [case.label for case in results.cases if is_affected(results, method, case)]:
                yield render_text(macro_path, results, method=method, labels=labels)


def _compute_chance_tau_bound(results: StudyResults, case: EvaluationCase) -> float:
    """Return two standard deviations of a random order's τ on `case`. One is about 2 / (3 √n) for n clips."""
    clip_count = max(results.metrics.filter(case.row_filter)["clips"][0], 1)
    return 2 * 2 / (3 * clip_count**0.5)


def _is_leader_near_chance(results: StudyResults, case: EvaluationCase) -> bool:
    best = results.get_metric(results.rank_methods(case)[0], case, case.metric)
    chance_bound = _compute_chance_tau_bound(results, case)
    if case.metric == "pair_accuracy":
        return (best.value or 0) < 0.5 + chance_bound / 2 or (best.low or 1) < 0.5
    return (best.value or 0) < chance_bound


def _count_test_speakers_in_training(results: StudyResults) -> int:
    """Count the test speakers who also have clips in the train or dev part of their corpus's predefined partition.

    qapref excludes those clips from its own training, but an external model may have been trained on them.
    """
    test_speakers = results.scored_test_clips.filter(origin="given").select("source", "speaker").drop_nulls().unique()
    training_speakers = pl.concat(
        corpus.clips.filter(pl.col("part") != "test").select("speaker", source=pl.lit(name))
        for name, corpus in results.corpora.items()
    )
    return len(test_speakers.join(training_speakers, ["source", "speaker"], "semi"))


def _are_predictions_off_rating_scale(results: StudyResults, method: str, case: EvaluationCase) -> bool:
    """Return whether the CCC of `method` on `case` is far below its Pearson's r, which indicates a scale mismatch."""
    ccc, pearson = (results.get_metric(method, case, metric).value or 0 for metric in ("ccc", "pearson"))
    return case.metric != "pair_accuracy" and abs(ccc) < _MIN_CCC_TO_PEARSON_RATIO * abs(pearson)


def _get_plain_or_within_recording_tau(results: StudyResults, method: str, case: EvaluationCase) -> Number:
    """Return the verdict metric of `method` on `case`, or the plain τ where that metric is pair accuracy."""
    return results.get_metric(method, case, "tau" if case.metric == "pair_accuracy" else case.metric)


def _is_tau_below_chance(results: StudyResults, method: str, case: EvaluationCase) -> bool:
    """Return whether the τ of `method` on `case` is negative by more than chance explains."""
    return (_get_plain_or_within_recording_tau(results, method, case).value or 0) < -_compute_chance_tau_bound(
        results, case
    )


def _is_above_noise_ceiling(results: StudyResults, method: str, case: EvaluationCase) -> bool:
    """Return whether the lower bound of the τ of `method` on `case` exceeds the ceiling by `_CEILING_TOLERANCE`."""
    tau = _get_plain_or_within_recording_tau(results, method, case)
    lower_bound = tau.low or (tau.value or 0) - _compute_chance_tau_bound(results, case)
    _, ceiling = results.get_listener_tau_and_ceiling(case)
    return lower_bound > (ceiling or 1) + _CEILING_TOLERANCE


def _iter_verdict_notes(results: StudyResults) -> Iterator[str]:
    """Yield notes on leaked rankers, on withheld verdicts, and on cross-validation if every verdict is unclear.

    A verdict is withheld if it passes the speaker test, but not with the effective number of speakers.
    """
    yield from results.leakage_notes.values()
    withheld_verdicts = results.verdicts.filter(~pl.col("reason").str.starts_with("no interval"), verdict="unclear")
    for (reason,), rows in withheld_verdicts.group_by("reason"):
        comparisons = [
            f"{method} over {baseline} for {case.label}"
            for case in results.cases
            for method, baseline in rows.filter(case.row_filter)["a", "b"].rows()
        ]
        yield render_text("summary.withheld_verdict_note", results, comparisons=comparisons, reason=reason)
    has_predefined_partition = any(corpus.clips["part"].count() for corpus in results.corpora.values())
    is_inconclusive = set(results.verdicts["verdict"]) == {"unclear"}
    if is_inconclusive and not has_predefined_partition and not _is_whole_corpus_tested(results):
        yield render_text("summary.inconclusive_note", results, limit=_find_test_speaker_limiting_factor(results))


def _is_whole_corpus_tested(results: StudyResults) -> bool:
    """Return whether the study uses cross-validation or has a corpus with `use: test`."""
    return bool(results.study.split.folds) or any(corpus.use == "test" for corpus in results.study.corpora)


def _find_test_speaker_limiting_factor(results: StudyResults) -> str:
    """Return what bounds the number of test speakers, as a key of the macro `suggestion`."""
    if results.scored_test_clips["speaker"].n_unique() < results.split.filter(part="test")["speaker"].n_unique():
        return "unscored speakers"
    if results.split.drop_nulls("speaker").select("source", "speaker").n_unique() < MIN_SPEAKERS:
        return "corpus size"
    if _is_whole_corpus_tested(results):
        return "test corpus size"
    return "external predictions" if results.study.prediction_files else "single split"


def _rank_trained_methods(results: StudyResults) -> list[str]:
    """Return `overall_ranking` without predictions and pretrained rankers, and with sweep members last."""
    methods = results.sort_sweep_members_last(results.overall_ranking)
    return [method.name for method in methods if not (method.predictions or method.ranker)]


def _select_method_pairs_to_compare(results: StudyResults) -> Contrasts:
    """Return the highest-ranked (method, baseline) pairs for each of the papers' questions, with no pair repeated.

    Sweep members come last, because the best value of a sweep is subject to selection bias.
    """
    methods = results.sort_sweep_members_last(results.overall_ranking)
    linear_methods = [method.name for method in methods if method.is_linear]
    networks = [method.name for method in methods if method.loss and not method.is_linear]
    regressions = find_regression_baselines(results.study.methods)
    ranker_pairs = [(method.name, regressions[method.name]) for method in methods if method.name in regressions]
    # Pairs of two networks or of two linear models come first.
    ranker_pairs.sort(key=lambda pair: (pair[0] in linear_methods) != (pair[1] in linear_methods))
    trained_methods = _rank_trained_methods(results)
    candidates = {
        "QA labels against mean labels": [*find_mean_label_baselines(methods).items()],
        "QA labels against as many mean labels": [*find_mean_label_baselines(methods, matched=True).items()],
        "Other label rules against QA": [*find_qa_baselines(methods).items()],
        "Ranking against regression": ranker_pairs[:1],
        "Against a linear baseline": [(network, baseline) for network in networks[:1] for baseline in linear_methods],
        "Given predictions against the leading trained method": [
            (method.name, baseline) for method in methods if method.predictions for baseline in trained_methods[:1]
        ],
    }
    contrasts: Contrasts = {}
    for question, pairs in candidates.items():
        used_pairs = {pair for selected_pairs in contrasts.values() for pair in selected_pairs}
        if new_pairs := [pair for pair in pairs if pair not in used_pairs and pair[1] in results.overall_ranking]:
            contrasts[question] = new_pairs[:_MAX_CONTRASTS]
    return contrasts


def _describe_contrast(results: StudyResults, method: str, baseline: str) -> str:
    """Return a sentence that compares `method` with `baseline`, averaged over the cases."""
    return render_text(
        "summary.contrast",
        results,
        comparison=_aggregate_speaker_tests(results, method, baseline, results.ranked_cases),
        method_mean=Number(results.compute_mean_metric(method)),
        baseline_mean=Number(results.compute_mean_metric(baseline)),
        difference=results.compute_mean_with_interval(method, baseline),
    )


def _build_contrast_table(results: StudyResults, contrasts: Contrasts) -> Table:
    rows: list[list[Cell]] = []
    for method, baseline in (pair for pairs in contrasts.values() for pair in pairs):
        for case in results.ranked_cases:
            comparison = _aggregate_speaker_tests(results, method, baseline, [case])
            verdict = render_text("summary.verdict_clause", results, comparison=comparison, subject=method)
            difference = _get_metric_difference(results, method, baseline, case)
            rows.append([f"{method} against {baseline}", case.label, difference, verdict])
    caption = render_text("summary.contrast_caption", results)
    return Table("contrasts", caption, ["Contrast", "Attribute", "Difference", "Verdict"], rows)


def _describe_leader_against_pretrained_rankers(results: StudyResults) -> Iterator[str]:
    """Yield a sentence on the leading trained method for each pretrained ranker and each case that it can score."""
    if not (trained_methods := _rank_trained_methods(results)):
        return
    leader = trained_methods[0]
    for ranker in (method.name for method in results.study.methods if method.ranker):
        for case in results.ranked_cases:
            if results.get_metric(ranker, case, case.metric).value is not None:
                yield render_text(
                    "summary.pretrained_ranker_contrast",
                    results,
                    label=case.label,
                    comparison=_aggregate_speaker_tests(results, leader, ranker, [case]),
                    difference=_get_metric_difference(results, leader, ranker, case),
                )


def _describe_tau_across_recordings(results: StudyResults) -> str:
    """Return a paragraph on the methods with the highest τ over all bins, or "" if the study has no traces.

    Rankers of traces learn only the order within a recording, so another method may lead across recordings.
    """
    means = {method: results.compute_mean_metric(method, "tau") for method in results.overall_ranking}
    taus = {method: tau for method, tau in means.items() if tau is not None}
    if not (results.tau_qualifier and taus):
        return ""
    leaders = sorted(taus, key=lambda method: -taus[method])[:_MAX_CONTRASTS]
    return render_text(
        "summary.across_recordings",
        results,
        leaders=[f"{Number(taus[method])} for {method}" for method in leaders],
        has_pairs=any(method.labels for method in results.study.methods),
    )


def _describe_leader_against_human_baseline(results: StudyResults) -> str:
    """Return a paragraph that compares the leading method with a single listener and the noise ceiling, or ""."""
    if not results.overall_ranking:
        return ""
    leader = results.overall_ranking[0]
    taus_by_case = {}
    labels_by_relation: dict[str, list[str]] = {"above": [], "unclear": [], "below": []}
    for case in results.ranked_cases:
        leader_tau = results.get_tau_against_other_raters(leader, case)
        listener_tau, ceiling = results.get_listener_tau_and_ceiling(case)
        metric = results.get_metric(leader, case, case.metric)
        if leader_tau is None or listener_tau is None or ceiling is None or metric.value is None:
            continue
        taus_by_case[case] = (leader_tau, listener_tau, ceiling, metric.value)
        margin = np.inf if metric.low is None else max(((metric.high or 0) - metric.low) / 2, _MIN_TAU_DIFFERENCE)
        if abs(leader_tau - listener_tau) < margin:
            labels_by_relation["unclear"].append(case.label)
        else:
            labels_by_relation["above" if leader_tau > listener_tau else "below"].append(case.label)
    if not taus_by_case:
        return ""
    method_mean, listener_mean, ceiling_mean, verdict_metric_mean = np.mean(
        np.array([*taus_by_case.values()], float), axis=0
    )
    return render_text(
        "summary.human_baseline",
        results,
        method=leader,
        labels_by_relation=labels_by_relation,
        case_count=len(taus_by_case),
        single_rater_tau=_compute_fixed_rater_tau_if_above_listener_tau(results, [*taus_by_case]),
        method_tau=Number(method_mean, 2),
        listener_tau=Number(listener_mean, 2),
        ceiling=Number(ceiling_mean, 2),
        full_tau=Number(verdict_metric_mean, 2),
    )


def _compute_fixed_rater_tau_if_above_listener_tau(results: StudyResults, cases: list[EvaluationCase]) -> Number | None:
    """Return the mean τ of one fixed rater over `cases`, or None unless it clearly exceeds the single-listener τ.

    The single listener is a different rater on each clip, so differences in how raters use the scale lower that τ.
    """
    diagnostics = [
        results.diagnostics[results.get_source_corpus_name(case)]["attributes"][case.attribute] for case in cases
    ]
    if results.tau_qualifier or not all(entry.get("raters_judged") and entry["rater_tau"] for entry in diagnostics):
        return None
    rater_tau = fmean(entry["rater_tau"] for entry in diagnostics)
    listener_tau = fmean(results.get_listener_tau_and_ceiling(case)[0] or 0 for case in cases)
    return None if rater_tau - listener_tau < _MIN_TAU_DIFFERENCE else Number(rater_tau, 2)
