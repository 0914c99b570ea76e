"""The Ratings section: rating distributions, inter-rater agreement, reliability, and the pair yield of QA."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from qapref.agreement.diagnostics import format_rater_exclusion_yaml
from qapref.agreement.rater_statistics import MIN_RATER_RATINGS, TARGET_RELIABILITY
from qapref.report.elements import Cell, Collapsible, Number, Plot, ReportElement, Table, Text
from qapref.report.plot_helpers import assign_series_styles, get_line_properties, set_axis_labels_and_grid
from qapref.report.study_results import StudyResults
from qapref.report.text_formatting import format_count, format_list, format_setting
from qapref.report.text_templates import render_text
from qapref.web.plot_style import BLUE, MUTED_COLOUR

AttributeDiagnostics = dict[str, dict[str, Any]]  # by the attribute's label


_AGREEMENT_LEVEL_BY_MIN_ALPHA = {
    0.8: "very well",
    0.667: "well",
    0.4: "moderately",
    0.2: "weakly",
    -np.inf: "hardly at all",
}
_AGREEMENT_COLUMNS = {"α": "alpha", "One rater's τ": "rater_tau", "Reliability": "reliability"}
_RATER_COUNTS = (1, 2, 3, 5, 10, 20)
_MAX_LISTED_ATTRIBUTES = 6


def build_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield agreement statistics, reliability, rater screening and distributions, or nothing without scale ratings."""
    if not (diagnostics := _get_rating_diagnostics(results)):
        return
    yield _build_agreement_table(results, diagnostics)
    for key, name in (("alpha", "α"), ("rater_tau", "One rater's τ")):
        for reason in dict.fromkeys(entry[f"{key}_reason"] for entry in diagnostics.values() if entry[key] is None):
            labels = [label for label, entry in diagnostics.items() if entry[f"{key}_reason"] == reason]
            yield Text(f"{name} is undefined for {format_list(labels)}: {reason}.", style="note")
    if with_reliability := {label: entry for label, entry in diagnostics.items() if entry["reliability"] is not None}:
        yield Collapsible("How many raters are enough", [*_build_reliability_elements(results, with_reliability)])
    yield from _build_rater_screening_elements(results, diagnostics)
    yield Collapsible(
        "The spread of the ratings, and the pairs they yield",
        [_build_rating_histogram_plot(diagnostics), _build_pair_yield_plot(results, diagnostics)],
    )


def describe_rater_agreement(results: StudyResults) -> str:
    """Return a paragraph on inter-rater agreement, reliability and flagged raters, or "" if α is always undefined."""
    diagnostics = {
        label: entry for label, entry in _get_rating_diagnostics(results).items() if entry["alpha"] is not None
    }
    if not diagnostics:
        return ""
    labels_by_level: dict[str, list[str]] = {level: [] for level in _AGREEMENT_LEVEL_BY_MIN_ALPHA.values()}
    for label, entry in diagnostics.items():
        labels_by_level[
            next(level for min_alpha, level in _AGREEMENT_LEVEL_BY_MIN_ALPHA.items() if entry["alpha"] >= min_alpha)
        ].append(label)
    with_reliability = {label: entry for label, entry in diagnostics.items() if entry["reliability"] is not None}
    required_raters = {
        label: entry["raters_enough"]
        for label, entry in with_reliability.items()
        if entry["reliability"] < TARGET_RELIABILITY
    }
    is_estimable = bool(required_raters) and None not in required_raters.values()
    return render_text(
        "rater_agreement.summary",
        results,
        labels_by_level={
            level: format_list(labels, _MAX_LISTED_ATTRIBUTES) for level, labels in labels_by_level.items() if labels
        },
        alpha_range=_format_statistic_range(diagnostics, "alpha"),
        reliability_range=_format_statistic_range(with_reliability, "reliability") if with_reliability else "",
        target=TARGET_RELIABILITY,
        labels_below_target=format_list(required_raters, _MAX_LISTED_ATTRIBUTES) if required_raters else "",
        required_raters=_format_required_rater_counts(required_raters) if is_estimable else "",
        flagged_count=sum(len(entry["flagged"]) for entry in results.diagnostics.values()),
    )


def _format_required_rater_counts(counts: dict[str, int]) -> str:
    """Format `counts`, the required raters per clip by attribute label, for use in a sentence.

    >>> _format_required_rater_counts({"arousal": 5, "valence": 9})
    '5 raters a clip for arousal and 9 for valence'
    """
    if len(counts) > _MAX_LISTED_ATTRIBUTES or len(set(counts.values())) == 1:
        count_range = " to ".join(f"{count:,}" for count in sorted({min(counts.values()), max(counts.values())}))
        return f"{count_range} raters a clip for {format_list(counts, _MAX_LISTED_ATTRIBUTES)}"
    (first_label, first_count), *others = counts.items()
    phrases = [f"{count:,} for {label}" for label, count in others]
    return format_list([f"{first_count:,} raters a clip for {first_label}", *phrases])


def _format_statistic_range(diagnostics: AttributeDiagnostics, key: str) -> str:
    """Return "minimum to maximum" of the statistic `key` over `diagnostics`, or one number if both format alike."""
    values = [entry[key] for entry in diagnostics.values()]
    return " to ".join(dict.fromkeys(str(Number(bound, 2)) for bound in (min(values), max(values))))


def _get_rating_diagnostics(results: StudyResults) -> AttributeDiagnostics:
    """Return the diagnostics of each attribute that has ratings, not A-or-B judgements, by display label."""
    return {
        f"{attribute} ({corpus})" if len(results.corpora) > 1 else attribute: corpus_diagnostics["attributes"][
            attribute
        ]
        for corpus, corpus_diagnostics in results.diagnostics.items()
        for attribute in results.attributes
        if attribute in corpus_diagnostics["attributes"] and not results.corpora[corpus].has_judgements
    }


def _build_agreement_table(results: StudyResults, diagnostics: AttributeDiagnostics) -> Table:
    rows = [
        (
            label,
            "votes"
            if entry["kind"] == "vote"
            else f"{format_setting(entry['low'])} to {format_setting(entry['high'])}",
            entry["clips"],
            entry["ratings"],
            entry["raters"],
            Number(raters_per_clip["median"], None, low=raters_per_clip["min"], high=raters_per_clip["max"]),
            Number(entry["mean"], 2, entry["sd"]),
            *(Number(entry[key], 2) for key in _AGREEMENT_COLUMNS.values()),
        )
        for label, entry in diagnostics.items()
        for raters_per_clip in [entry["raters_per_clip"]]
    ]
    header = ["Attribute", "Scale", "Clips", "Ratings", "Named raters", "Raters a clip", "Rating", *_AGREEMENT_COLUMNS]
    caption = render_text("rater_agreement.agreement_caption", results)
    return Table("ratings", caption, header, rows)


def _build_rating_histogram_plot(diagnostics: AttributeDiagnostics) -> Plot:
    attributes = list(diagnostics.values())

    def draw_panel(axes: Axes, index: int) -> None:
        is_vote = attributes[index]["kind"] == "vote"
        distribution = attributes[index]["distribution"]
        set_axis_labels_and_grid(axes, "vote" if is_vote else "rating", "ratings (%)")
        ratings, counts = distribution["values"], np.array(distribution["counts"])
        width = distribution["width"] or 0.8 * min(np.diff(ratings), default=1)
        axes.bar(ratings, 100 * counts / max(counts.sum(), 1), width, color=BLUE, linewidth=0)
        if is_vote:
            axes.set_xticks([0, 1], ["another class", "this class"])
        elif len(ratings) <= 10 and all(rating == round(rating) for rating in ratings):
            axes.set_xticks(ratings)

    return Plot("ratings", "How the single ratings are distributed.", list(diagnostics), draw_panel, (1.9, 0.9))


def _build_pair_yield_plot(results: StudyResults, diagnostics: AttributeDiagnostics) -> Plot:
    """Return a plot of the percentage of clip pairs that QA labels, against the required consensus."""
    yields = {label: entry["pair_yield"] for label, entry in diagnostics.items()}
    styles = assign_series_styles(list(yields))

    def draw_panel(axes: Axes, _: int) -> None:
        set_axis_labels_and_grid(axes, "consensus", "pairs kept (%)")
        for style, entry in zip(styles, yields.values(), strict=True):
            percentages = 100 * np.array(entry["pairs_kept"]) / max(entry["pairs_possible"], 1)
            axes.plot(entry["consensus"], percentages, marker="o", ms=2.5, **get_line_properties(style))
        axes.set_ylim(bottom=0)

    labels_by_threshold: dict[str, list[str]] = {}
    for label, entry in yields.items():
        suffix = " (assumed)" if entry["assumed"] else ""
        labels_by_threshold.setdefault(f"{entry['threshold']:.4g}{suffix}", []).append(label)
    thresholds = list(labels_by_threshold)
    if len(thresholds) > 1:
        thresholds = [
            f"{threshold} for {format_list(labels, _MAX_LISTED_ATTRIBUTES)}"
            for threshold, labels in labels_by_threshold.items()
        ]
    sample_sizes = {entry["clips"] for label, entry in yields.items() if entry["clips"] < diagnostics[label]["clips"]}
    caption = render_text(
        "rater_agreement.pair_yield_caption", results, thresholds=thresholds, sample_sizes=sample_sizes
    )
    return Plot("pair-yield", caption, ["Pair yield of QA"], draw_panel, (4.2, 1.7), legend=styles)


def _build_reliability_elements(results: StudyResults, diagnostics: AttributeDiagnostics) -> Iterator[ReportElement]:
    """Yield a plot and a table of the mean rating's reliability against the number of raters per clip."""
    curves = {label: entry["reliability_by_raters"] for label, entry in diagnostics.items()}
    styles = assign_series_styles(list(curves))
    rater_counts = next(iter(curves.values()))["raters"]

    def draw_panel(axes: Axes, _: int) -> None:
        set_axis_labels_and_grid(axes, "raters a clip", "reliability of the mean")
        axes.axhline(TARGET_RELIABILITY, color=MUTED_COLOUR, linestyle=":", linewidth=0.9)
        for style, curve in zip(styles, curves.values(), strict=True):
            axes.plot(rater_counts, curve["reliability"], marker="o", ms=2.5, **get_line_properties(style))
        axes.set(ylim=(0, 1), xlim=(0, rater_counts[-1] + 0.5))

    caption = render_text("rater_agreement.reliability_caption", results, target=TARGET_RELIABILITY)
    yield Plot("reliability", caption, ["Reliability"], draw_panel, (4.2, 1.7), legend=styles)
    rows: list[list[Cell]] = [
        [
            label,
            *(Number(curve["reliability"][rater_counts.index(rater_count)], 2) for rater_count in _RATER_COUNTS),
            entry["raters_enough"],
        ]
        for (label, entry), curve in zip(diagnostics.items(), curves.values(), strict=True)
    ]
    header = [
        "Attribute",
        *(format_count(rater_count, "rater") for rater_count in _RATER_COUNTS),
        f"Raters for {TARGET_RELIABILITY:g}",
    ]
    yield Table("reliability", caption, header, rows)


def _build_rater_screening_elements(
    results: StudyResults, diagnostics: AttributeDiagnostics
) -> Iterator[ReportElement]:
    """Yield the flagged raters, the effect of excluding them, and a collapsed table of all named raters."""
    all_raters = [(label, rater) for label, entry in diagnostics.items() for rater in entry["every_rater"]]
    all_raters.sort(key=lambda pair: (not pair[1]["flagged"], not pair[1]["why"]))
    if flagged_raters := [(label, rater) for label, rater in all_raters if rater["flagged"]]:
        caption = "The raters who are flagged for disagreeing with the others. Their ratings were kept."
        table = _build_rater_table("raters-flagged", caption, flagged_raters)
        yield (
            table
            if len(flagged_raters) <= 10
            else Collapsible(f"Flagged raters ({format_count(len(flagged_raters), 'finding')})", [table])
        )
        yield from _build_rater_exclusion_elements(results, diagnostics)
    elif any(entry["raters_judged"] for entry in diagnostics.values()):
        yield Text("No rater is flagged for disagreeing with the others.")
    else:
        yield Text("Single raters cannot be judged: they are anonymous, or gave too few ratings.", style="note")
    if all_raters:
        caption = render_text("rater_agreement.rater_caption", results, min_rating_count=MIN_RATER_RATINGS)
        yield Collapsible("Every rater", [_build_rater_table("raters", caption, all_raters)])


def _build_rater_table(name: str, caption: str, raters: list[tuple[str, dict[str, Any]]]) -> Table:
    flag_labels = {True: "yes", False: "no", None: "not judged"}
    rows = [
        (
            label,
            rater["rater"],
            rater["ratings"],
            Number(rater["tau"]),
            Number(rater["bias"], 2, show_sign=True),
            flag_labels[rater["flagged"]],
            rater["why"],
        )
        for label, rater in raters
    ]
    return Table(name, caption, ["Attribute", "Rater", "Ratings", "τ", "Bias", "Flagged", "Why"], rows)


def _build_rater_exclusion_elements(
    results: StudyResults, diagnostics: AttributeDiagnostics
) -> Iterator[ReportElement]:
    """Yield a table of agreement with and without the flagged raters, and the study-file line that excludes them."""
    rows: list[list[Cell]] = [
        [
            label,
            subset_name,
            statistics["clips"],
            statistics["ratings"],
            *(Number(statistics[key]) for key in _AGREEMENT_COLUMNS.values()),
            Number(tau),
        ]
        for label, entry in diagnostics.items()
        if (filtered := entry.get("without_flagged"))
        for subset_name, statistics, tau in (
            ("all", entry, 1.0),
            ("without the flagged", filtered, filtered["truth_tau"]),
        )
    ]
    caption = render_text("rater_agreement.exclusion_caption", results)
    if rows:
        header = ["Attribute", "Raters", "Clips", "Ratings", *_AGREEMENT_COLUMNS, "τ with all raters"]
        yield Table("raters-dropped", caption, header, rows)
    for corpus in results.study.corpora:
        if flagged_raters := results.diagnostics[corpus.name]["flagged"]:
            yield Text(f"To leave them out, give the corpus {corpus.name} this line in a study file:")
            yield Text(format_rater_exclusion_yaml(flagged_raters, corpus), style="code")
