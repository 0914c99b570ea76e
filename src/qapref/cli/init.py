"""`qapref init`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qapref.cli.corpus_options import FormatOption
from qapref.progress import log_message

if TYPE_CHECKING:
    from qapref.schema_inference.proposal import Candidate, Question


def print_inferred_study_file(
    path: Annotated[Path, typer.Argument(help="A ratings file, a corpus's root, or a directory of a table and audio.")],
    format_: FormatOption = None,
    sheet: Annotated[str | None, typer.Option(help="The workbook's sheet, if it is ambiguous.")] = None,
    encoding: Annotated[str | None, typer.Option(help="The text encoding, if it is not detected correctly.")] = None,
) -> None:
    """Print a study file for a corpus. Ambiguous settings are asked for in a terminal, or listed under NEEDED."""
    from qapref.schema_inference.study_template import draft_study_file

    prompt = prompt_for_answer if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() else None
    text, notes = draft_study_file(path, prompt=prompt, format=format_, sheet=sheet, encoding=encoding)
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())  # a study file is UTF-8, whatever the terminal's encoding
    sys.stdout.flush()
    for note in notes:
        log_message(note)


def prompt_for_answer(question: Question) -> Candidate | None:
    """Ask `question` on stderr, since stdout is the study file. Return the chosen candidate, or None for no answer."""
    from qapref.schema_inference.yaml_lines import format_candidate, remove_line_breaks

    candidate_by_number = {str(number): candidate for number, candidate in enumerate(question.candidates, 1)}
    log_message(remove_line_breaks(question.text))
    for number, candidate in candidate_by_number.items():
        log_message(f"  {number}. {format_candidate(candidate)}")
    while True:
        print("Enter a number, or nothing to decide later in the study file: ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline().strip()
        if not answer or answer in candidate_by_number:
            return candidate_by_number.get(answer)
