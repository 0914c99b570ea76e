"""The links, study files, Python examples and commands in the README and the manual work."""

import doctest
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import yaml
from support.study_runner import ROOT

from qapref.config.corpus import CorpusSettings
from qapref.config.loading import parse_study
from qapref.importers.ingest import ingest_corpus

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def test_the_study_files_page_is_up_to_date():
    spec = importlib.util.spec_from_file_location("generate", ROOT / "docs/generate.py")
    generate = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(generate)
    assert generate.render_page() == generate.PAGE.read_text(encoding="utf-8"), "run `make docs`"


def test_the_python_examples_run(tmp_path, monkeypatch):
    write_corpus(tmp_path / "corpus", {"speakers": 12, "clips": 48})
    monkeypatch.chdir(tmp_path)
    results = doctest.testfile(str(ROOT / "docs/api.md"), module_relative=False, encoding="utf-8")
    assert results.attempted and not results.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_study_files_are_valid(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for block in find_code_blocks(page, "yaml"):
        settings = yaml.safe_load(block)
        parse_study({"corpora": [{"name": "a", "path": "a.csv"}]} | settings, Path("study.yaml"))


def list_documented_commands():
    """Return the distinct commands in the README's table and in every page's shell blocks, without optional parts."""
    lines = []
    for page in PAGES:
        lines += [line for block in find_code_blocks(page, "sh") for line in block.splitlines()]
        if page.name == "README.md":
            lines += re.findall(r"\| `(.*)` \|", page.read_text(encoding="utf-8"))
    stripped_lines = (re.sub(r" +#.*| \[--.*?\]", "", line) for line in lines)
    return list(dict.fromkeys(line for line in stripped_lines if line.startswith(("qapref ", "snakemake "))))


def write_corpus(directory, size):
    """Write a synthetic corpus of `size` to `directory`, as ratings.csv and wav/, and return it."""
    corpus = ingest_corpus(CorpusSettings(name="toy", format="synthetic", audio=directory / "wav", synthetic=size))
    ratings = corpus.ratings.join(
        corpus.clips.select("clip", "speaker", file=pl.col("audio").str.strip_prefix(f"{directory}/")), "clip"
    )
    ratings.drop("clip").write_csv(directory / "ratings.csv")
    return corpus


def write_example_files(directory):
    """Create, in `directory`, synthetic versions of the files that the manual's commands read."""
    corpus = write_corpus(directory / "corpus", {"speakers": 8, "clips": 64})
    shutil.copy(directory / "corpus/ratings.csv", directory)
    for name, rating in (("mine", pl.col("arousal").mean()), ("theirs", pl.col("arousal").first())):
        pl.read_csv(directory / "ratings.csv").group_by("file").agg(rating).write_csv(directory / f"{name}.csv")
    (directory / "ratings/arousal").mkdir(parents=True)
    traces = pl.DataFrame({"time": range(30), "r1": [t / 30 for t in range(30)], "r2": [t / 40 for t in range(30)]})
    for path in ("traces.csv", "ratings/arousal/talk.csv"):
        traces.write_csv(directory / path)
    (directory / "studyforrest").mkdir()
    for name in ("av1o01", "av1o02", "ao1o01", "ao1o02"):
        (directory / f"studyforrest/{name}.csv").write_text("start,end,arousal\n0,20,LOW\n20,30,HIGH\n")
    (directory / "results/studies").mkdir(parents=True)
    links = {"recordings": "corpus/wav", "podcasts": "corpus/wav", "interview.m4a": corpus.clips["audio"][0]}
    links |= {"results/studies/mine": "corpus"} | {name: ROOT / name for name in ("Snakefile", "workflow", "profiles")}
    for name, target in links.items():
        (directory / name).symlink_to(target)


@pytest.mark.slow
def test_the_commands_run(tmp_path):
    write_example_files(tmp_path)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "QAPREF_CACHE": "cache"}
    for command in list_documented_commands():
        if "slurm" in command or "config/" in command:  # these need a cluster or a real corpus
            continue
        result = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, f"{command}\n{result.stderr}"
        if command.startswith("qapref init"):  # keep the study short
            study = yaml.safe_load((tmp_path / "study.yaml").read_text()) | {"seeds": 1, "shards": 1}
            (tmp_path / "study.yaml").write_text(yaml.safe_dump(study | {"training": {"epochs": 2}}))
    assert (tmp_path / "results/studies/corpus/report.html").exists() and (tmp_path / "found/ranking.csv").exists()
