"""The Listen section: the leading method's scores against the ground truth, and its top and bottom clips."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from qapref.audio.errors import UnusableAudioError
from qapref.audio.loading import read_mono_waveform
from qapref.report.elements import ClipExample, ClipLists, Collapsible, Number, Plot, ReportElement, Text
from qapref.report.plot_helpers import set_axis_labels_and_grid, truncate_label
from qapref.report.study_results import EvaluationCase, StudyResults
from qapref.report.text_templates import render_text
from qapref.web.audio_player import AudioSource, build_embedded_audio_source, build_linked_audio_source
from qapref.web.plot_style import BLUE, VERMILION

_TREND_BIN_COUNT = 10


def build_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield a scatter plot of scores, and for each case the `report.clips` highest- and lowest-scored clips."""
    leaders = {case: results.rank_methods(case)[0] for case in results.ranked_cases}
    if not leaders:
        return
    scores = {case: results.read_score_percentiles(method, case) for case, method in leaders.items()}
    yield _build_score_scatter_plot(results, leaders, scores)
    if not results.study.report.clips:
        return
    if len(results.synthetic_corpora) < len(results.corpora) and results.study.needs_audio:
        yield Text(render_text("audio_examples.linked_audio_note", results), style="note")
    for index, (case, method) in enumerate(leaders.items()):
        clip_count = min(results.study.report.clips, len(scores[case]) // 2)
        extremes = {
            "Highest scores": scores[case].tail(clip_count).reverse(),
            "Lowest scores": scores[case].head(clip_count),
        }
        clips_by_title = {title: _build_clip_examples(results, case, rows) for title, rows in extremes.items()}
        yield Collapsible(
            f"{case.label}: the top and bottom clips of {method}",
            [ClipLists(clips_by_title, _get_ground_truth_display_name(results, case))],
            is_open=index == 0,
        )


def _build_score_scatter_plot(
    results: StudyResults, leaders: dict[EvaluationCase, str], scores: dict[EvaluationCase, pl.DataFrame]
) -> Plot:
    cases = list(leaders)

    def draw_panel(axes: Axes, index: int) -> None:
        clips = scores[cases[index]]
        set_axis_labels_and_grid(
            axes,
            f"score (percentile) of\n{truncate_label(leaders[cases[index]], 33)}",
            _get_ground_truth_display_name(results, cases[index]),
        )
        opacity = float(np.clip(12 / np.sqrt(len(clips)), 0.03, 0.6))
        marker_properties: dict[str, Any] = {
            "ms": 2.6,
            "markeredgewidth": 0,
            "color": BLUE,
            "alpha": opacity,
            "rasterized": True,
        }
        axes.plot(clips["percentile"], clips["truth"], "o", **marker_properties)
        trend_bin = (pl.col("percentile") * _TREND_BIN_COUNT / 100).floor().alias("step")
        trend = clips.group_by(trend_bin).agg(pl.col("percentile", "truth").mean()).sort("step")
        axes.plot(trend["percentile"], trend["truth"], color=VERMILION)
        axes.set_xlim(-2, 102)

    ground_truth_names = list(dict.fromkeys(_get_ground_truth_display_name(results, case) for case in cases))
    caption = render_text("audio_examples.scatter_caption", results, ground_truth_names=ground_truth_names)
    return Plot("score-against-truth", caption, [case.label for case in cases], draw_panel)


def _get_ground_truth_display_name(results: StudyResults, case: EvaluationCase) -> str:
    kind = results.corpora[results.get_source_corpus_name(case)].attributes[case.attribute].kind
    return {"vote": "share of votes", "comparison": "Bradley–Terry score"}.get(kind, "mean rating")


def _build_clip_examples(results: StudyResults, case: EvaluationCase, score_rows: pl.DataFrame) -> list[ClipExample]:
    source = results.get_source_corpus_name(case)
    rows = score_rows.join(results.corpora[source].clips, on="clip", how="left", maintain_order="left")
    is_synthetic = source in results.synthetic_corpora
    return [
        ClipExample(row["clip"], Number(row["truth"], 2), _make_audio_source(results, row, is_synthetic), is_synthetic)
        for row in rows.iter_rows(named=True)
    ]


def _make_audio_source(results: StudyResults, clip: dict[str, Any], is_synthetic: bool) -> AudioSource | None:
    """Return the audio of `clip`, embedded if `is_synthetic` and otherwise linked, or None if it has none."""
    if clip["audio"] is None or not (results.study.needs_audio or Path(clip["audio"]).exists()):
        return None
    if is_synthetic:
        with suppress(UnusableAudioError):  # if the file was deleted, the link below reports that in the player
            return build_embedded_audio_source(*read_mono_waveform(clip["audio"], clip["start"], clip["end"]))
    return build_linked_audio_source(clip["audio"], results.page_path, clip["start"], clip["end"])
