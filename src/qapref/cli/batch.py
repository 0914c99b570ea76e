"""`qapref batch`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from qapref.errors import QaprefError
from qapref.progress import log_message


def export_annotation_batch(
    results: Annotated[Path, Argument(help="The directory that `qapref rank` wrote.")],
    out: Annotated[Path, Option(help="The directory for the batch.")],
    query: Annotated[
        list[str] | None, Option(help="Repeat for several, in equal proportions. Default: that of the search.")
    ] = None,
    size: Annotated[int | None, Option(min=1, help="The number of clips, with the control and any picks.")] = None,
    control: Annotated[float, Option(help="The fraction sampled at random as a control, from 0 to 1.")] = 0.2,
    per_file: Annotated[int | None, Option(min=1, help="Sample at most this many clips from each file.")] = None,
    within_recordings: Annotated[
        bool, Option("--within-recordings", help="Rank each segment among those of its own recording.")
    ] = False,
    picks: Annotated[Path | None, Option(help="A table of segments to include, as the ranking page saves it.")] = None,
    exclude: Annotated[
        list[Path] | None, Option(help="A batch, or a table of file, start and end, to exclude as well.")
    ] = None,
    repeat: Annotated[
        bool, Option("--repeat", help="Allow clips of earlier batches, and those that the ranker was trained on.")
    ] = False,
    attribute: Annotated[
        list[str] | None, Option(help="A column to rate; repeat for several. Default: the ranker's attributes.")
    ] = None,
    speaker_table: Annotated[Path | None, Option(help="A table of `file` and `speaker` for the ranked files.")] = None,
    speaker_pattern: Annotated[
        str | None, Option(help="A regular expression whose group extracts the speaker from a ranked file's path.")
    ] = None,
    seed: Annotated[int, Option(help="The seed of the control sample.")] = 0,
) -> None:
    """Sample an annotation batch from the results of `rank`."""
    from qapref.annotation.batch_directory import AUDIO_DIRECTORY, KEY_FILE, RATINGS_FILE
    from qapref.annotation.batch_export import write_annotation_batch
    from qapref.annotation.batch_speakers import iter_speaker_summary_messages
    from qapref.tables.csv_writer import write_spreadsheet_safe_csv

    if not 0 <= control <= 1:
        raise QaprefError(f"--control is {control:g}. Give a fraction from 0 to 1, such as 0.2.")
    key_table = write_annotation_batch(
        results,
        out,
        queries=query or (),
        size=size,
        control=control,
        per_file=per_file,
        within_recordings=within_recordings,
        picks=picks,
        exclude=exclude or (),
        repeat=repeat,
        attributes=attribute or (),
        speaker_table=speaker_table,
        speaker_pattern=speaker_pattern,
        seed=seed,
    )
    write_spreadsheet_safe_csv(key_table["query"].value_counts(name="clips").sort("query"), sys.stdout.buffer)
    sys.stdout.flush()
    for message in iter_speaker_summary_messages(key_table):
        log_message(message)
    log_message(f"Give the raters {out / AUDIO_DIRECTORY} and {out / RATINGS_FILE}, but not {out / KEY_FILE}.")
    ratings_path, study_path = (shlex.quote(str(path)) for path in (out / RATINGS_FILE, f"{out.resolve().name}.yaml"))
    log_message(f"Once the sheet is filled in: qapref init {ratings_path} > {study_path}")
