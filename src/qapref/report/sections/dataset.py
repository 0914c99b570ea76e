"""The Data section: the split, the pairs that each label rule keeps, and the excluded clips."""

import json
from collections.abc import Iterator

import polars as pl

from qapref.report.elements import Cell, Collapsible, Heading, Number, ReportElement, Table, Text
from qapref.report.study_results import StudyResults
from qapref.report.text_formatting import format_list
from qapref.report.text_templates import render_text
from qapref.splits.shared_speakers import describe_speaker_name_collisions

_PARTITION_DTYPE = pl.Enum(["train", "dev", "test"])


def build_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield the split, the pair counts, the excluded clips, and the notes from reading corpora and predictions."""
    yield _build_split_table(results)
    yield from (
        Text(sentence.replace("`", ""), style="note") for sentence in describe_speaker_name_collisions(results.split)
    )
    if len(results.pair_counts):
        yield _build_pair_count_table(results)
    yield Heading("What was left out")
    yield from _build_excluded_clip_elements(results)
    if any(corpus.notes for corpus in results.corpora.values()):
        yield Heading("Notes from reading the corpora")
        for name, corpus in results.corpora.items():
            yield from (Text(note, f"{name}:", "finding") for note in corpus.notes)
    if not results.study.prediction_files:
        return
    if notes := json.loads((results.paths.work_directory / "predictions.json").read_bytes()):
        yield Heading("Notes from reading the predictions")
        yield from (Text(note, style="finding") for note in notes)


def _build_split_table(results: StudyResults) -> Table:
    speaker = pl.col("speaker")
    counts = (
        results.split.group_by("corpus", pl.col("fold").alias("Fold"), pl.col("part").cast(_PARTITION_DTYPE))
        .agg(
            Clips=pl.len(),
            Speakers=speaker.drop_nulls().n_unique(),
            Female=speaker.filter(pl.col("gender") == "female").drop_nulls().n_unique(),
            Male=speaker.filter(pl.col("gender") == "male").drop_nulls().n_unique(),
            unknown=speaker.null_count(),
            Partition=pl.col("origin").first().replace({"given": "the corpus's own", "made": "made here"}),
        )
        .sort("corpus", "Fold", "part")
        .rename({"corpus": "Corpus", "part": "Part", "unknown": "Clips of unknown speakers"})
    )
    counts = counts.select(column for column in counts if not column.dtype.is_numeric() or column.sum())
    counts = counts.rename({"Speakers": results.split_units.capitalize()}, strict=False)
    has_name_collisions = bool(describe_speaker_name_collisions(results.split))
    caption = render_text("dataset.split_caption", results, has_name_collisions=has_name_collisions)
    return Table("split", caption, counts.columns, counts.rows())


def _build_pair_count_table(results: StudyResults) -> Table:
    """Return the training pair counts by attribute. Methods with equal counts and margins share a row."""
    count_columns = ["clips", "pairs_possible", "pairs_kept"]
    grouped_counts = (
        results.pair_counts.filter(part="train")
        .group_by("attribute", "method", maintain_order=True)
        .agg(pl.col(count_columns).mean().round().cast(pl.Int64), pl.col("margin").cast(pl.Float64).mean())
        .group_by("attribute", *count_columns, "margin", maintain_order=True)
        .agg("method")
    )
    rows: list[list[Cell]] = []
    for attribute in results.attributes:
        for _, clip_count, possible_count, retained_count, margin, methods in grouped_counts.filter(
            attribute=attribute
        ).iter_rows():
            percentage = Number(100 * retained_count / possible_count if possible_count else None, 1)
            rows.append(
                [attribute, ", ".join(methods), Number(margin), clip_count, possible_count, retained_count, percentage]
            )
    caption = render_text("dataset.pair_count_caption", results)
    header = ["Attribute", "Methods", "Margin", "Clips", "Pairs possible", "Pairs kept", "Kept (%)"]
    return Table("pairs", caption, header, rows)


def _build_excluded_clip_elements(results: StudyResults) -> Iterator[ReportElement]:
    exclusions = results.exclusions.select("source", "reason", "clip").sort(pl.all())
    if exclusions.is_empty():
        yield Text("No clip was left out.")
        return
    reasons = exclusions.group_by("source", "reason", maintain_order=True).agg(pl.len(), pl.col("clip").head(3))
    clip_totals = {name: len(corpus.clips) + len(corpus.exclusions) for name, corpus in results.corpora.items()}
    rows = [
        (source, reason, count, Number(100 * count / clip_totals[source], 2), _format_truncated_clip_list(clips, count))
        for source, reason, count, clips in reasons.iter_rows()
    ]
    header = ["Corpus", "Reason", "Clips", "Share (%)", "Which"]
    yield Table("left-out", "The clips that were left out, by reason.", header, rows)
    clip_table = Table(
        "left-out-clips", "Each clip that was left out.", ["Corpus", "Reason", "Clip"], exclusions.rows()
    )
    yield Collapsible("Every clip that was left out", [clip_table])


def _format_truncated_clip_list(clips: list[str], total_count: int) -> str:
    return format_list([*clips, f"{total_count - len(clips):,} more"] if total_count > len(clips) else clips)
