"""`qapref evaluate`."""

from pathlib import Path
from typing import Annotated

import typer


def evaluate_prediction_files(
    ratings: Annotated[Path, typer.Argument(help="A ratings file, a corpus's root directory, or a study file.")],
    predictions: Annotated[
        list[Path], typer.Argument(help="A table for each model: `file`, and a column for each attribute.")
    ],
    out: Annotated[Path, typer.Option(help="The directory for metrics.csv, tests.csv and report.html.")],
    attribute: Annotated[list[str] | None, typer.Option(help="Repeat for several. Default: all predicted.")] = None,
    by: Annotated[list[str] | None, typer.Option(help="Also give τ for each value of this column.")] = None,
) -> None:
    """Evaluate other models' predictions as a study would, with significance tests between them. Needs no audio."""
    from qapref.pipeline.evaluate_predictions import evaluate_predictions
    from qapref.progress import log_message

    print("\n".join(evaluate_predictions(ratings, predictions, out, attribute or (), by or ())))
    log_message(f"The report is at {out.absolute() / 'report.html'}")
