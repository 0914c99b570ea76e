"""The section on A-or-B judgements: pair accuracy, judgement counts per partition, and inter-rater agreement."""

from collections.abc import Iterator
from typing import Any

import polars as pl
from matplotlib.axes import Axes

from qapref.agreement.pairwise_statistics import describe_position_bias
from qapref.labels.pairwise_coverage import count_judgements_per_partition, iter_low_judgement_count_warnings
from qapref.report.elements import Cell, Collapsible, Number, ReportElement, Table, Text
from qapref.report.plot_helpers import (
    assign_method_styles,
    build_plot_with_method_axis,
    draw_bars,
    format_bar_chart_caption,
)
from qapref.report.study_results import StudyResults
from qapref.report.text_formatting import format_count
from qapref.report.text_templates import render_text
from qapref.splits.speaker_split import PARTITIONS
from qapref.web.plot_style import MUTED_COLOUR


def build_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield pair accuracy, judgement counts, agreement and outlier raters, or nothing without A-or-B judgements."""
    if not (diagnostics := _get_judgement_diagnostics(results)):
        return
    yield from _build_pair_accuracy_elements(results)
    yield _build_judgement_count_table(results)
    yield _build_agreement_table(results, diagnostics)
    for label, entry in diagnostics.items():
        if not entry["connected"]:
            note = render_text("pairwise.disconnected_note", results, label=label, component_count=entry["components"])
            yield Text(note, style="note")
    if outlier_rows := [
        (label, *rater.values()) for label, entry in diagnostics.items() for rater in entry["standing_out"]
    ]:
        caption = "The raters who stand out. Their judgements were kept."
        table = Table("judges", caption, ["Attribute", "Rater", "Judgements", "Why"], outlier_rows)
        yield Collapsible(
            f"Raters who stand out ({format_count(len(outlier_rows), 'finding')})",
            [table],
            is_open=len(outlier_rows) <= 10,
        )


def iter_judgement_cautions(results: StudyResults) -> Iterator[str]:
    """Yield a caution for each partition with too few judgements and each attribute with a position bias."""
    counts = count_judgements_per_partition(results.split, results.corpora, results.attributes)
    yield from (text.replace("`", "") for text in iter_low_judgement_count_warnings(counts))
    for label, entry in _get_judgement_diagnostics(results).items():
        bias = describe_position_bias(entry)
        if bias.startswith("the"):
            fraction = max(entry["first_chosen"], 1 - entry["first_chosen"])
            yield render_text("pairwise.position_bias_caution", results, label=label, bias=bias, fraction=fraction)


def _get_judgement_diagnostics(results: StudyResults) -> dict[str, dict[str, Any]]:
    """Return the diagnostics of each attribute with A-or-B judgements, by display label."""
    return {
        f"{attribute} ({corpus})" if len(results.corpora) > 1 else attribute: corpus_diagnostics["attributes"][
            attribute
        ]
        for corpus, corpus_diagnostics in results.diagnostics.items()
        for attribute in results.attributes
        if attribute in corpus_diagnostics["attributes"] and results.corpora[corpus].has_judgements
    }


def _build_pair_accuracy_elements(results: StudyResults) -> Iterator[ReportElement]:
    if not (cases := [case for case in results.cases if case.metric == "pair_accuracy"]):
        return
    yield Text(render_text("pairwise.introduction", results))
    styles = assign_method_styles(results)

    def draw_panel(axes: Axes, index: int) -> None:
        draw_bars(axes, styles, [results.get_metric(style.label, cases[index], "pair_accuracy") for style in styles])
        axes.axhline(0.5, color=MUTED_COLOUR, linestyle=":", linewidth=0.9)
        axes.set_ylim(0, 1)

    caption = f"Pair accuracy on the test clips. The dotted line is chance.{format_bar_chart_caption(results, cases)}"
    yield build_plot_with_method_axis(
        "pair-accuracy", caption, [case.label for case in cases], styles, "pair accuracy", draw_panel
    )
    columns = [results.get_metric_by_method(results.method_names, case, "pair_accuracy") for case in cases]
    rows: list[list[Cell]] = [[name, *(column[name] for column in columns)] for name in results.method_names]
    caption = f"Pair accuracy on the test clips.{results.fold_caption} The highest of each column is bold."
    yield Table("pair-accuracy", caption, ["Method", *(case.label for case in cases)], rows)


def _build_judgement_count_table(results: StudyResults) -> Table:
    counts = count_judgements_per_partition(results.split, results.corpora, results.attributes)
    partition_counts = (pl.col("judgements").filter(pl.col("part") == part).sum().alias(part) for part in PARTITIONS)
    fold_counts = counts.group_by("source", "attribute", "fold", maintain_order=True).agg(
        pl.col("corpus_total").first(), *partition_counts
    )
    mean_counts = fold_counts.group_by("source", "attribute", maintain_order=True).agg(
        pl.col("corpus_total", *PARTITIONS).mean().round().cast(pl.Int64)
    )
    rows = [(*row, max(row[2] - sum(row[3:]), 0)) for row in mean_counts.rows()]
    caption = render_text("pairwise.judgement_count_caption", results)
    return Table("judgements", caption, ["Corpus", "Attribute", "Judgements", "Train", "Dev", "Test", "Left out"], rows)


def _build_agreement_table(results: StudyResults, diagnostics: dict[str, dict[str, Any]]) -> Table:
    def convert_to_percentage(fraction: float | None) -> Number:
        return Number(None if fraction is None else 100 * fraction, 1)

    rows = [
        (
            label,
            *(entry[key] for key in ("clips", "pairs", "raters")),
            *map(
                convert_to_percentage, (entry["draws"] / entry["judgements"], entry["first_chosen"], entry["agreement"])
            ),
            Number(entry["alpha"], 2),
            entry["components"],
        )
        for label, entry in diagnostics.items()
    ]
    header = ["Clips", "Pairs", "Named raters", "Draws (%)", "First chosen (%)", "Agreement (%)", "α", "Groups"]
    caption = render_text("pairwise.agreement_caption", results)
    return Table("judged", caption, ["Attribute", *header], rows)
