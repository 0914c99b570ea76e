"""Build and load one corpus's settings, from a study file or from a bare path."""

from pathlib import Path
from typing import Any

from qapref.config.corpus import CorpusSettings
from qapref.config.loading import load_study, validate_settings
from qapref.config.study import Study
from qapref.corpora.corpus import Corpus, resolve_study_attributes
from qapref.errors import QaprefError, format_name_suggestion
from qapref.importers.ingest import ingest_corpus
from qapref.schema_inference.error_suggestions import add_error_suggestions


def load_corpus(
    settings: CorpusSettings, study: Study | None, attributes: list[str] | None
) -> tuple[Corpus, list[str]]:
    """Read a corpus as a run would. Also returns the attributes to work on."""
    with add_error_suggestions(settings):
        corpus = ingest_corpus(settings.with_requested_columns(attributes or ()))
    study_attributes = study.attributes if study else None
    if study and study_attributes and len(study.corpora) > 1:  # the other corpora may have the rest
        study_attributes = tuple(corpus.select_available_attributes(study_attributes)) or study_attributes
    return corpus, resolve_study_attributes(
        {str(settings.path or settings.name): corpus}, attributes or study_attributes
    )


def build_corpus_settings(path: Path, **options: Any) -> tuple[CorpusSettings, Study | None]:
    """Return the entry, with those `options` that are not None, and its study. `name` picks one of several corpora."""
    if not path.exists():
        raise QaprefError(f"{path} does not exist. Give a ratings file, or a corpus's root directory.")
    overrides = {key: value for key, value in options.items() if value is not None}
    if not is_study_file(path):
        return validate_settings(
            CorpusSettings,
            {"name": "ratings", "path": path} | _detect_entry(path, overrides) | overrides,
            source="options",
        ), None
    study = load_study(path)
    corpora = {corpus.name: corpus for corpus in study.corpora}
    if "name" not in overrides and len(corpora) > 1:
        raise QaprefError(f"{path} has the corpora {', '.join(corpora)}. Name one, or give the ratings of one.")
    if (selected := corpora.get(overrides.get("name", study.corpora[0].name))) is None:
        raise QaprefError(
            f"{path} has no corpus {overrides['name']!r}. {format_name_suggestion(overrides['name'], corpora)}"
        )
    entry = study.get_import_settings(selected).model_dump(exclude_defaults=True) | {"where": selected.where}
    return validate_settings(CorpusSettings, entry | overrides, source="options"), study


def is_study_file(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and path.name != "db.yaml"


def _detect_entry(path: Path, overrides: dict[str, Any]) -> dict[str, Any]:
    from qapref.schema_inference.format_detection import detect_format

    if "format" in overrides or "files" in overrides:
        return {}
    return {"format": "traces"} if "bin" in overrides else detect_format(path)
