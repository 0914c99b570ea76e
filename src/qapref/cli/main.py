"""The entry point of the `qapref` command."""

import platform
import sys
from contextlib import suppress
from typing import Annotated

import typer

from qapref.cli.batch import export_annotation_batch
from qapref.cli.check import check_study_file
from qapref.cli.diagnose import print_agreement_diagnostics
from qapref.cli.evaluate import evaluate_prediction_files
from qapref.cli.init import print_inferred_study_file
from qapref.cli.pairs import count_and_export_pairs
from qapref.cli.rank import rank_audio
from qapref.cli.run import run_study
from qapref.cli.traces import analyze_traces
from qapref.errors import QaprefError
from qapref.progress import log_message

_POSIX_COMMANDS = ("run", "batch")  # `run` passes file descriptors to its workers, and `batch` imports fcntl

app = typer.Typer(
    help="Rank speech by emotion, or by any other quality that listeners have rated.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"qapref {version('qapref')}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Declare the options that precede a command, and reject `_POSIX_COMMANDS` on Windows."""
    if context.invoked_subcommand in _POSIX_COMMANDS and platform.system() == "Windows":
        raise QaprefError(
            f"`qapref {context.invoked_subcommand}` does not work on Windows. Run `wsl --install` to get the Windows "
            "Subsystem for Linux (WSL), then install and run qapref there."
        )


app.command("init")(print_inferred_study_file)
app.command("check")(check_study_file)
app.command("run", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})(run_study)
app.command("evaluate")(evaluate_prediction_files)
app.command("pairs")(count_and_export_pairs)
app.command("diagnose")(print_agreement_diagnostics)
app.command("rank")(rank_audio)
app.command("batch")(export_annotation_batch)
app.command("traces")(analyze_traces)


def main() -> None:
    """Run the command line. Report a `QaprefError` or `OSError` without a traceback, and exit with status 1."""
    try:
        app()
    except (QaprefError, OSError) as error:
        with suppress(OSError):
            sys.stdout.flush()  # so that the message comes last where both streams go to one file
        log_message(f"qapref: {error}")
        sys.exit(1)
