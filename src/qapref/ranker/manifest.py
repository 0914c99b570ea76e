"""ranker.json, which describes a ranker and holds the checksums of its files. docs/retrieval.md gives the format.

The field names of these classes are the file's keys.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from qapref.config.registry import MODELS
from qapref.errors import QaprefError
from qapref.storage.output_manifest import hash_file

FORMAT_VERSION = 2
MANIFEST_FILE = "ranker.json"
REFERENCE_FILE = "reference.safetensors"


class _Entry(BaseModel):
    """An immutable JSON object of the manifest."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class FeatureEntry(_Entry):
    """One feature set that the ranker's models take as input."""

    settings: dict[str, Any]  # as in a study file; a table or an encoder's directory is relative to the ranker
    version: str | None  # of the extractor, as its store is named; null for a table


class ModelEntry(_Entry):
    """One model file, with its inputs and its ensemble weights."""

    kind: str = "mlp"  # the only one in format 1
    file: str
    scaling: str | None  # the standardizer's file; null if the kind takes unstandardized inputs
    features: list[int]  # indices into the manifest's `features`, concatenated in this order
    weights: dict[str, float]  # its weight in the score of each attribute
    stands_for: int = 1  # the number of training jobs that were distilled into it


class AttributeEntry(_Entry):
    """The method that was selected for an attribute, its Kendall's τ, and the number of reference scores."""

    method: str
    dev_tau: float | None
    test_tau: dict[str, float | None]  # by corpus
    reference_clips: int


class TrainingAudioProfile(_Entry):
    """Acoustic statistics of the training audio, for gain normalization and domain shift warnings."""

    ranges: dict[str, tuple[float, float]]  # the 2nd and 98th percentile of each field of `AcousticStatistics`
    is_speech: bool  # whether voice activity detection finds speech in nearly all train clips
    longest_clip: float  # seconds
    level: float | None = None  # the median, which qapref 0.1 did not record

    @property
    def target_level(self) -> float:
        """The speech level to which long recordings are normalized, rounded to an integer in dB."""
        return round(sum(self.ranges["level"]) / 2 if self.level is None else self.level)


class RankerManifest(_Entry):
    """The contents of ranker.json. `sha256` maps each file's relative path to its checksum."""

    format: int
    qapref: str
    study: str
    synthetic: bool
    # Omitted by default, so that the hashes of earlier rankers, which key their cached scores, stay valid.
    split_unit: str = Field("speaker", exclude_if=lambda unit: unit == "speaker")
    attributes: dict[str, AttributeEntry]
    features: list[FeatureEntry]
    models: list[ModelEntry]
    sound: TrainingAudioProfile | None  # null if the ranker cannot score audio
    sha256: dict[str, str]

    def write(self, directory: Path) -> None:
        """Write ranker.json into `directory`, with a `checksum` of its other keys."""
        content = self.model_dump(mode="json")
        text = json.dumps(content | {"checksum": _compute_checksum(content)}, indent=1)
        (directory / MANIFEST_FILE).write_text(text + "\n", encoding="utf-8")

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read ranker.json in `directory`, and verify its format version and all checksums."""
        if not (directory / MANIFEST_FILE).is_file():
            raise QaprefError(
                f"{directory} is not a ranker: it has no {MANIFEST_FILE}. "
                "Give `builtin`, or results/studies/STUDY/ranker."
            )
        try:
            content = json.loads((directory / MANIFEST_FILE).read_bytes())
            if content["format"] > FORMAT_VERSION:
                raise QaprefError(
                    f"{directory} has ranker format {content['format']}, which is newer than this qapref reads "
                    f"({FORMAT_VERSION}). Upgrade qapref."
                )
            if content.pop("checksum") != _compute_checksum(content):
                raise _create_corruption_error(directory, f"{MANIFEST_FILE} was changed")
            manifest = cls.model_validate(content)
        except (ValueError, TypeError, KeyError, ValidationError) as error:
            raise _create_corruption_error(directory, f"{MANIFEST_FILE} cannot be read") from error
        if unknown_kinds := sorted({model.kind for model in manifest.models} - set(MODELS)):
            raise QaprefError(
                f"{directory} has a model of the kind {unknown_kinds[0]!r}, which is newer than this qapref. "
                "Upgrade qapref."
            )
        required_files = {
            REFERENCE_FILE,
            *(name for model in manifest.models for name in (model.file, model.scaling) if name),
        }
        for name in sorted(required_files | set(manifest.sha256)):
            is_outside = PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts
            if is_outside or not (directory / name).is_file():
                raise _create_corruption_error(directory, f"{name} is missing")
            if hash_file(directory / name) != manifest.sha256.get(name):
                raise _create_corruption_error(directory, f"{name} differs from its checksum")
        return manifest

    @property
    def digest(self) -> str:
        """A hash that identifies the ranker, including its files."""
        return _compute_checksum(self.model_dump(mode="json"))


def _create_corruption_error(directory: Path, reason: str) -> QaprefError:
    return QaprefError(f"The ranker {directory} is damaged: {reason}. Copy the entire directory, or export it again.")


def hashes_to_uint64(fingerprints: Iterable[str]) -> np.ndarray:
    """Return the first 64 bits of each of the hexadecimal `fingerprints`, as a ranker stores them."""
    return np.array([int(fingerprint[:16], 16) for fingerprint in fingerprints], np.uint64)


def _compute_checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
