"""The paths of result files. docs/results.md describes their columns."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

MANIFEST_DIRECTORY = ".records"

_MAX_FILE_NAME_BYTES = 255  # on nearly every file system
_RESERVED_SUFFIX_BYTES = 25


def make_safe_file_name(name: str) -> str:
    """Return `name` if it is safe in a path and a Snakemake wildcard, or else a safe name that is unique to it.

    >>> make_safe_file_name("ranknet-qa"), make_safe_file_name("a_b & 5%")
    ('ranknet-qa', 'a_b_5_-8fa2e4')
    """
    safe_name = re.sub(r"[^\w.+=-]+|^[.-]", "_", name)
    safe_name = safe_name.encode()[: _MAX_FILE_NAME_BYTES - _RESERVED_SUFFIX_BYTES].decode(errors="ignore")
    return name if safe_name == name else f"{safe_name}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def get_manifest_directory(result_path: Path) -> Path:
    """Return the job manifest directory for `result_path`: that of its study, corpus or shards under results/."""
    return Path(*result_path.parts[:3], MANIFEST_DIRECTORY)


@dataclass(frozen=True)
class ResultPaths:
    """The paths of one study's results."""

    study: str
    root: Path = Path("results")
    # The directory name of each corpus whose directory is not derived from its name.
    corpus_directories: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def study_directory(self) -> Path:
        is_too_long = len(self.study.encode()) > _MAX_FILE_NAME_BYTES
        return self.root / "studies" / (make_safe_file_name(self.study) if is_too_long else self.study)

    @property
    def report(self) -> Path:
        return self.study_directory / "report.html"

    @property
    def outdated_report(self) -> Path:
        """The path to which the last report is moved while it does not reflect the study's current results."""
        return self.study_directory / "report.outdated.html"

    @property
    def work_directory(self) -> Path:
        """The directory of intermediate files that pass between stages."""
        return self.study_directory / "work"

    @property
    def feature_store(self) -> Path:
        return self.root / "features"

    @property
    def shard_directory(self) -> Path:
        """The directory that records which vectors this study added to the feature store, and is deleted with it."""
        return self.feature_store / ".shards" / self.study_directory.name

    def get_corpus_directory(self, name: str) -> Path:
        return self.root / "corpora" / self.corpus_directories.get(name, make_safe_file_name(name))

    def get_model_path(self, method: str, seed: int, fold: int) -> Path:
        return self.study_directory / "models" / make_safe_file_name(method) / f"seed{seed}-fold{fold}.safetensors"

    def get_leakage_report_path(self, ranker_key: str) -> Path:
        """Return the file with the data leakage that forbids a warm start from `ranker_key`. It is empty if none."""
        return self.work_directory / "rankers" / f"{ranker_key}.txt"

    def get_zero_shot_scores_path(self, method: str) -> Path:
        return self.work_directory / "rankers" / f"{make_safe_file_name(method)}.scores.parquet"

    def get_checkpoint_directory(self, method: str, seed: int, fold: int) -> Path:
        """Return the directory in which a running training job saves its checkpoints."""
        return self.work_directory / "checkpoints" / make_safe_file_name(method) / f"seed{seed}-fold{fold}"

    def get_standardizer_path(self, features_key: str, fold: int) -> Path:
        """Return the file with the standardization of the feature list `features_key` in `fold`."""
        return self.work_directory / "matrices" / f"{features_key}-fold{fold}.scaling.safetensors"

    def get_matrix_path(self, features_key: str, fold: int) -> Path:
        return self.work_directory / "matrices" / f"{features_key}-fold{fold}.npy"

    def get_subspace_path(self, features_key: str, fold: int) -> Path:
        return self.work_directory / "matrices" / f"{features_key}-fold{fold}.span.safetensors"
