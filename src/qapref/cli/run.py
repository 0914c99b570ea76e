"""`qapref run`."""

import io
import shlex
import sys
from contextlib import redirect_stderr
from pathlib import Path
from typing import Annotated

import typer

from qapref.errors import QaprefError

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_CORE_COUNT_OPTIONS = ("--cores", "-c", "--jobs", "-j", "--profile", "--executor", "-e")
_LOCK_FREE_OPTIONS = (
    "-n",
    "--dry",
    "--unlock",
    "--nolock",
    "--lint",
    "--dag",
    "--rulegraph",
    "--summary",
    "--list",
    "-h",
)


def run_study(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STUDY] [SNAKEMAKE OPTIONS]", help="The study file. Without one, the synthetic demo."),
    ] = None,
) -> None:
    """Run a study, on all cores, into ./results. A second run redoes only what has changed.

    \b
    Options go to Snakemake. The usual ones:
      -n                dry run: list the jobs that are out of date
      --verbose         show Snakemake's log of each job
      --cores N         use at most N cores
      --config seeds=3  change a key of the study file for this run
      --profile slurm   submit the jobs to a cluster
    """
    from qapref.pipeline import stale_locks

    options = list(arguments or ())
    workflow_root = _PACKAGE_DIRECTORY / "shipped"  # in a wheel
    if not workflow_root.is_dir():
        workflow_root = _PACKAGE_DIRECTORY.parents[1]  # in a checkout
    command = ["--snakefile", str(workflow_root / "Snakefile")]
    if study := _find_study_file_argument(options):
        from qapref.config.loading import load_study

        options.remove(study)
        load_study(Path(study))
        command += ["--configfile", str(Path(study).absolute())]
    command += ["--workflow-profile", str(workflow_root / "profiles" / "default")]
    options = _split_option_values(options)
    if not any(option.startswith(_CORE_COUNT_OPTIONS) for option in options):
        command += ["--cores", "all"]
    profile = _get_option_value(options, "--profile")
    if profile in ("slurm", "profiles/slurm") and not Path(profile).is_dir():
        options[options.index("--profile") + 1] = str(workflow_root / "profiles" / "slurm")

    working_directory = Path(_get_option_value(options, "--directory") or _get_option_value(options, "-d") or ".")
    if "--unlock" in options:
        stale_locks.delete_main_process_records(working_directory)
    if not any(option.startswith(_LOCK_FREE_OPTIONS) for option in options):
        holders = stale_locks.remove_stale_lock_or_list_holders(working_directory)
        if holders is not None:
            holder_names = " or ".join(f"process {holder.pid} on {holder.host}" for holder in holders) or "another run"
            unlock_command = shlex.join(["qapref", "run", *(arguments or ()), "--unlock"])
            raise QaprefError(
                f"{working_directory.absolute()} is locked by {holder_names}. "
                f"If that is no longer running, run: {unlock_command}"
            )
    _run_snakemake(command + options)


def _run_snakemake(arguments: list[str]) -> None:
    """Call Snakemake with `arguments` as `snakemake.cli.main` does, but without printing the names of the profiles."""
    from snakemake import cli
    from snakemake.exceptions import print_exception

    try:
        try:
            with redirect_stderr(parser_output := io.StringIO()):  # if parsing succeeds, this only names the profiles
                parser, parsed = cli.parse_args(arguments)
        except SystemExit:
            sys.stderr.write(parser_output.getvalue())
            raise
        succeeded = cli.args_to_api(parsed, parser)
    except Exception as error:
        print_exception(error)
        succeeded = False
    raise typer.Exit(0 if succeeded else 1)


def _find_study_file_argument(options: list[str]) -> str | None:
    """Return the first of `options` if it is positional, or else a later YAML path, as in `-n study.yaml`."""
    if options and not options[0].startswith("-"):
        return options[0]
    yaml_files = (option for option in options if option.endswith((".yaml", ".yml")) and "=" not in option)
    return None if {"--configfile", "--configfiles"} & set(options) else next(yaml_files, None)


def _split_option_values(options: list[str]) -> list[str]:
    """Return `options` with each `--name=value` split into `--name` and `value`."""
    parts = []
    for option in options:
        parts += option.split("=", 1) if option.startswith("--") else [option]
    return parts


def _get_option_value(options: list[str], name: str) -> str | None:
    """Return the argument that follows `name` in `options`, or None."""
    return options[options.index(name) + 1] if name in options[:-1] else None
