"""The declared dependencies are complete and tested, `make` finds its Python, and the wheel works on its own."""

import ast
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import polars as pl
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from support.study_runner import ROOT, TINY_STUDY
from support.tiny_encoders import convert_to_legacy_wavlm, save_encoder


def read_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = map(Requirement, project["dependencies"])
    return {canonicalize_name(requirement.name): requirement.specifier for requirement in requirements}


def test_each_lower_bound_is_the_tested_version():
    pins = (line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines())
    tested_versions = {canonicalize_name(name): Version(version) for name, version in pins}
    for name, specifier in read_dependencies().items():
        lower_bounds = [Version(bound.version) for bound in specifier if bound.operator == ">="]
        assert lower_bounds == [tested_versions[name]], name


def test_each_imported_package_is_a_declared_dependency():
    modules = set()
    for path in [*ROOT.glob("src/**/*.py"), *ROOT.glob("workflow/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    packages = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"qapref"}
    distributions, declared = packages_distributions(), read_dependencies().keys()
    assert {name for name in packages if declared.isdisjoint(map(canonicalize_name, distributions[name]))} == set()


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def test_make_skips_a_broken_shim_and_replaces_the_venv_of_another_python(tmp_path):
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    for name in ("shims/python3.14", "shims/python3", ".venv/bin/python"):
        write_script(tmp_path / name, "exit 1")
    (tmp_path / "shims/cat").symlink_to(shutil.which("cat"))

    def make_venv():
        environment = {"PATH": f"{tmp_path}/shims:{tmp_path}/other bin"}
        command = [shutil.which("make"), "venv"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    result = make_venv()
    assert result.returncode and "uv python install 3.14" in result.stderr
    assert (tmp_path / ".venv/bin/python").exists()

    write_script(tmp_path / "other bin/python3.14", f'exec "{sys.executable}" "$@" --without-pip')
    assert make_venv().returncode == 0
    assert "version = 3.14" in (tmp_path / ".venv/pyvenv.cfg").read_text()

    marker = tmp_path / ".venv/marker"
    marker.touch()
    assert make_venv().returncode == 0 and marker.exists()


@pytest.fixture
def environment_directory():
    """Unlike `tmp_path`, this is deleted after the test: the environment takes 7 GB."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


@pytest.mark.slow
def test_the_wheel_ranks_and_runs_a_study_with_the_newest_allowed_dependencies(tmp_path, environment_directory):
    def run_command(*command):
        environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "PIP_CONSTRAINT")}
        environment |= {"QAPREF_CACHE": str(tmp_path / "cache"), "HF_HOME": str(environment_directory / "hub")}
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
        return result.stdout

    python, qapref = environment_directory / "bin/python", environment_directory / "bin/qapref"
    run_command(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    run_command(sys.executable, "-m", "venv", environment_directory)
    run_command(python, "-m", "pip", "install", "--no-compile", *tmp_path.glob("dist/*.whl"))
    version = yaml.safe_load((ROOT / "CITATION.cff").read_text(encoding="utf-8"))["version"]
    assert run_command(qapref, "--version") == f"qapref {version}\n"

    save_encoder(tmp_path / "wavlm", "wavlm")
    convert_to_legacy_wavlm(tmp_path / "wavlm")
    features = ["egemaps", {"encoder": "./wavlm"}, {"encoder": "openai/whisper-tiny", "layers": 1}]
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(TINY_STUDY | {"features": features}))
    run_command(qapref, "run", "study.yaml")
    study = tmp_path / "results/studies/study"
    assert pl.read_csv(study / "metrics.csv").filter(metric="tau")["value"].mean() > 0.1
    assert "ranknet-qa" in (study / "report.html").read_text(encoding="utf-8")
    assert f'"qapref": "{version}"' in (study / "ranker/ranker.json").read_text(encoding="utf-8")

    clips = sorted(tmp_path.glob("results/corpora/toy/audio/**/*.flac"))[:3]
    for ranker in (study / "ranker", "builtin"):
        run_command(qapref, "rank", ranker, *clips, "--whole", "--out", "found")
        assert pl.read_csv(tmp_path / "found/ranking.csv")["arousal"].n_unique() == 3
