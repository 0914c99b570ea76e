"""The options and corpus loading that the commands on ratings share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qapref.progress import log_message

if TYPE_CHECKING:
    from qapref.config.corpus import CorpusSettings
    from qapref.corpora.corpus import Corpus

RatingsArgument = Annotated[
    Path, typer.Argument(help="A ratings file, a corpus's root directory, or a study file of one corpus.")
]
FormatOption = Annotated[
    str | None, typer.Option("--format", help="As in a study file. Default: detected from the files.")
]
BinOption = Annotated[float | None, typer.Option("--bin", help="Traces: the length of a bin in seconds.")]
LagOption = Annotated[float | None, typer.Option(help="Traces: the raters' reaction lag in seconds.")]


def load_corpus_and_settings(
    path: Path, attributes: list[str] | None, **overrides: Any
) -> tuple[Corpus, CorpusSettings, list[str]]:
    """Import the corpus at `path` as a run would, and log the importer's notes. `overrides` are keys of `corpora`.

    Return the corpus, its settings and the selected attributes: `attributes`, or by default those of a study.
    """
    from qapref.schema_inference.corpus_settings import build_corpus_settings, load_corpus

    settings, study = build_corpus_settings(path, **overrides)
    if settings.format == "synthetic":
        settings = settings.model_copy(update={"audio": None})
    corpus, selected_attributes = load_corpus(settings, study, attributes)
    for note in corpus.notes:
        log_message(note)
    return corpus, settings, selected_attributes
