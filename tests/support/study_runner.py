"""Runs whole studies through the command line, for tests."""

import subprocess
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
TINY_STUDY = {
    "corpora": [{"name": "toy", "format": "synthetic", "synthetic": {"speakers": 8, "clips": 64}}],
    "features": "egemaps",
    "seeds": 1,
    "shards": 1,
    "methods": ["ranknet-qa", "ridge"],
    "training": {"epochs": 3},
}
DIVERGING_METHOD = {"name": "diverging", "loss": "mse", "learning_rate": 1e30}


def write_study_command(directory, settings, *options):
    """Write `settings` to study.yaml in `directory`, and return the command that runs it from there with `options`."""
    study_text = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
    (directory / "study.yaml").write_text(study_text, encoding="utf-8")
    return [sys.executable, "-m", "qapref", "run", "study.yaml", *options]


def run_study(directory, settings, *options, check=True):
    """Run the study `settings` into `directory`/results/studies/study, and return the completed process.

    Assert that it prints no traceback, and if `check` that it succeeds.
    """
    command = write_study_command(directory, settings, *options)
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if check:
        assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr + result.stdout, result.stderr
    return result
