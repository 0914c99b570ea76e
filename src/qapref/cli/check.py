"""`qapref check`."""

from pathlib import Path
from typing import Annotated

import typer

from qapref.errors import QaprefError


def check_study_file(study: Annotated[Path, typer.Argument(help="The study file.")]) -> None:
    """List the errors and warnings of a study, without running it. Reads only the headers of the audio."""
    from qapref.cli.study_checks import collect_study_check_results

    results = collect_study_check_results(study)
    for severity, messages in (("note", results.notes), ("warning", results.warnings), ("error", results.errors)):
        for line in (line for message in dict.fromkeys(messages) for line in message.splitlines()):
            print(f"     {line}" if line.startswith(" ") else f"{severity}: {line}")
    if results.errors:
        raise QaprefError(f"{study} would not run. Correct the errors above.")
    print(f"{study} is ready to run.")
