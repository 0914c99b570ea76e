"""The Provenance section: data fingerprints, package versions and resolved settings, for reproducing the study."""

import hashlib
import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import polars as pl
import yaml

from qapref.config.methods import Method
from qapref.config.registry import LOSSES
from qapref.report.elements import Collapsible, ReportElement, Table, Text
from qapref.report.study_results import StudyResults
from qapref.report.text_templates import render_text

_PACKAGES = (
    "qapref", "snakemake", "torch", "opensmile", "transformers", "soundfile", "soxr", "numpy", "scipy", "scikit-learn",
    "polars", "matplotlib",
)  # fmt: skip


def build_section(results: StudyResults) -> Iterator[ReportElement]:
    """Yield the fingerprints of each corpus, the package versions, and the resolved settings as YAML."""
    rows = []
    for settings in results.study.corpora:
        corpus = results.corpora[settings.name]
        split = results.split.filter(source=settings.name)
        audio_hashes = split.select("clip", "key").drop_nulls().unique()
        labels = corpus.comparisons if corpus.has_judgements else corpus.ratings
        fingerprints = map(compute_table_hash, (labels, audio_hashes, split.select("clip", "fold", "part")))
        rows.append((settings.name, settings.format, len(corpus.clips), *fingerprints))
    caption = render_text("provenance.fingerprint_caption", results)
    yield Table("fingerprints", caption, ["Corpus", "Format", "Clips", "Ratings", "Audio", "Split"], rows)
    versions = [f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"]
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions.append(f"{package} {version(package)}")
    yield Text(f"{', '.join(versions)}.", "Versions when this report was written:")
    unused_keys = {"features", "training"} | (set() if results.study.trained_methods else {"seeds", "shards"})
    resolved_settings = results.study.model_dump(mode="json", exclude_none=True, exclude=unused_keys)
    resolved_settings["methods"] = list(map(_convert_used_settings_to_dict, results.study.methods))
    text = yaml.safe_dump(resolved_settings, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110)
    yield Collapsible("The resolved settings", [Text(text, style="code")])


def _convert_used_settings_to_dict(method: Method) -> dict[str, Any]:
    """Return the settings of `method` without the study-wide defaults that it inherits and never reads."""
    keys: dict[str, Any] = dict.fromkeys(("name", "predictions", "ranker", "average_of", "sweep"), True)
    if method.is_linear:
        keys |= {"loss": True, "labels": True, "features": True, "training": set(LOSSES[str(method.loss)].setting_keys)}
    return method.model_dump(mode="json", exclude_none=True, include=None if method.has_epochs else keys)


def compute_table_hash(table: pl.DataFrame) -> str | None:
    """Return a hash of `table` that is independent of row and column order, or None if `table` is empty."""
    if table.is_empty():
        return None
    canonical = table.select(sorted(table.columns)).cast(
        {pl.selectors.numeric(): pl.Float64, pl.Categorical: pl.String}
    )
    return hashlib.sha256(canonical.sort(pl.all()).write_csv(float_precision=6).encode()).hexdigest()[:16]
