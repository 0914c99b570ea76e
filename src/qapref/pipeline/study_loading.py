"""Loads the study of a run from Snakemake's configuration, and passes it from the main process to cluster jobs."""

import atexit
import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qapref.config.loading import load_study, parse_study
from qapref.config.study import Study

_STUDY_PATH_VARIABLE = "QAPREF_STUDY"


def load_study_from_snakemake_config(
    config: dict[str, Any], config_paths: Sequence[Path], demo_path: Path
) -> tuple[Study, Path | None]:
    """Return the study of this run, and its study file if it has one.

    The study comes from `config_paths`, the values of `--configfile`, with the overrides in `config`. Without these it
    comes from `config` if that lists corpora, as a parent workflow's does, or else from `demo_path`.
    """
    if config_paths:
        study_path = Path(config_paths[-1])
        return load_study(study_path, config, config_paths[:-1]), study_path
    if "corpora" in config:
        return parse_study(config, Path("study")), None
    return load_study(demo_path, config), demo_path


def save_study_for_cluster_jobs(study: Study) -> None:
    """Save `study` until this process exits. Cluster jobs parse the Snakefile later, when its file may have changed."""
    path = Path(f".snakemake/qapref-study-{uuid.uuid4().hex}.json").absolute()
    path.write_text(study.model_dump_json(), encoding="utf-8")
    os.environ[_STUDY_PATH_VARIABLE] = str(path)
    atexit.register(path.unlink, missing_ok=True)


def is_cluster_run() -> bool:
    return _STUDY_PATH_VARIABLE in os.environ


def load_study_in_cluster_job() -> Study | None:
    """Return the study that the main process saved for cluster jobs, or None if the run is local."""
    if not is_cluster_run():
        return None
    return Study.model_validate_json(Path(os.environ[_STUDY_PATH_VARIABLE]).read_bytes())
