"""`qapref traces`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from qapref.errors import QaprefError
from qapref.labels.defaults import DEFAULT_TRACE_CONSENSUS
from qapref.progress import log_message

_AGREEMENT_CSV = "agreement.csv"
_AGREEMENT_PNG = "agreement.png"


def analyze_traces(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Tables of traces, directories of them, or a study file.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory for the tables and plots.")],
    bin_: Annotated[float | None, typer.Option("--bin", metavar="SECONDS", help="The length of a bin.")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The minimum difference, in the slider's units, that counts as higher.")
    ] = None,
    consensus: Annotated[
        float, typer.Option(help="The minimum fraction of raters who must agree.")
    ] = DEFAULT_TRACE_CONSENSUS,
    lag: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The reaction lag, subtracted from every timestamp.")
    ] = None,
    names: Annotated[str | None, typer.Option(help="A path template: '{attribute}/{rater}_{recording}'.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The workbooks' sheet, if it is ambiguous.")] = None,
    plots: Annotated[int, typer.Option(min=0, help="Plot at most this many recordings and attributes.")] = 12,
) -> None:
    """Find where raters' time-continuous traces agree: the consensus matrix and hotspots. Needs no audio."""
    from qapref.agreement.trace_export import (
        CONSENSUS_CSV,
        HOTSPOTS_CSV,
        check_consensus_csv_size,
        write_consensus_and_hotspot_csvs,
    )
    from qapref.agreement.trace_sensitivity import SLICES_PER_BIN, compute_agreement_sensitivity
    from qapref.config.corpus import TraceSettings
    from qapref.labels.trace_votes import check_consensus_range, check_threshold_is_positive
    from qapref.schema_inference.corpus_settings import build_corpus_settings, is_study_file
    from qapref.schema_inference.error_suggestions import add_error_suggestions
    from qapref.storage.output_manifest import OutputDirectory
    from qapref.tables.csv_writer import write_spreadsheet_safe_csv
    from qapref.traces.binning import MAX_BIN_SECONDS, MIN_BIN_SECONDS, Binning
    from qapref.traces.reader import TraceReader

    settings, _ = build_corpus_settings(files[0], format="traces", names=names, sheet=sheet)
    assert isinstance(settings, TraceSettings)
    paths = [settings.location, *files[1:]] if is_study_file(files[0]) else files
    if bin_ is None:
        bin_ = settings.bin
    if lag is None:
        lag = settings.lag
    if threshold is None and isinstance(settings.threshold, float):
        threshold = settings.threshold
    if bin_ is None or threshold is None:
        raise QaprefError("Give --bin and --threshold, such as `--bin 3 --threshold 0.1`. `qapref init` proposes both.")
    check_threshold_is_positive(threshold)
    check_consensus_range(consensus)
    if not MIN_BIN_SECONDS <= bin_ <= MAX_BIN_SECONDS:
        raise QaprefError(f"--bin is {bin_:g}. Give seconds from {MIN_BIN_SECONDS:g} to {MAX_BIN_SECONDS:g}.")
    if not abs(lag) <= MAX_BIN_SECONDS:
        raise QaprefError(f"--lag is {lag:g}. Give the seconds by which the raters lag the audio, such as 2.")

    previous_outputs = {path.resolve() for path in OutputDirectory(out, "traces").list_previous_output_files()}
    with add_error_suggestions(settings):
        reader = TraceReader(
            paths, settings, Binning(bin_, lag, SLICES_PER_BIN), ignore={*previous_outputs, settings.speakers}
        )
        reader.require_two_raters()
    for note in reader.notes:
        log_message(note)
    panels = reader.panels
    outputs = OutputDirectory(out, "traces", inputs=reader.sources)
    panels_by_file_name = {_make_plot_file_name(panel.recording, panel.attribute): panel for panel in panels[:plots]}
    outputs.check_replaceable(CONSENSUS_CSV, HOTSPOTS_CSV, _AGREEMENT_CSV, _AGREEMENT_PNG, *panels_by_file_name)
    check_consensus_csv_size(panels, out)
    with outputs.stage_files() as staging_directory:
        summary = write_consensus_and_hotspot_csvs(panels, threshold, consensus, staging_directory)
        agreement = compute_agreement_sensitivity(panels, threshold, consensus)
        write_spreadsheet_safe_csv(agreement, staging_directory / _AGREEMENT_CSV)

        from qapref.report.trace_plots import write_agreement_sensitivity_figure, write_trace_figure

        write_agreement_sensitivity_figure(
            agreement, {"bin": bin_, "threshold": threshold, "consensus": consensus}, staging_directory / _AGREEMENT_PNG
        )
        for name, panel in panels_by_file_name.items():
            write_trace_figure(panel, threshold, consensus, staging_directory / name)
    if len(panels) > plots:
        log_message(
            f"Drew {plots:,} of {len(panels):,} recordings and attributes. --plots {len(panels)} draws them all."
        )
    write_spreadsheet_safe_csv(summary, sys.stdout.buffer)
    log_message(f"Wrote {CONSENSUS_CSV}, {HOTSPOTS_CSV}, {_AGREEMENT_CSV} and the plots to {out}")


def _make_plot_file_name(recording: str, attribute: str) -> str:
    """Return a PNG file name for `recording` and `attribute` that the file system's encoding can represent."""
    from qapref.result_paths import make_safe_file_name

    name = f"{recording}.{attribute}".encode(sys.getfilesystemencoding(), "backslashreplace")
    return f"{make_safe_file_name(os.fsdecode(name))}.png"
