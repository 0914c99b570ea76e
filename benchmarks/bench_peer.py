"""Audio to results on 800 CREMA-D clips, against nkululeko 1.14 in an environment of its own. Takes about 15 minutes.

Both train a 256-256 network with the CCC loss on ComParE 2016, for three emotions and three seeds, on the same split.
Set NKULULEKO_PYTHON to reuse an environment; otherwise one is installed.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import polars as pl
import soundfile
import yaml

from benchmarks.measure import CREMA_D, Row, measure_command
from qapref.config.corpus import CorpusSettings
from qapref.importers.ingest import ingest_corpus

ATTRIBUTES = ["anger", "fear", "sadness"]
PARTITIONS = ("train", "dev", "test")
EXPERIMENT_TEMPLATE = """
[EXP]
root = ./nkululeko
name = {attribute}
type = regression
runs = 3
epochs = 100
traindevtest = True
[DATA]
databases = ['train', 'dev', 'test']
target = {attribute}
{parts}
[FEATS]
type = ['os']
set = ComParE_2016
scale = standard
[MODEL]
type = mlp_reg
layers = {{'l1': 256, 'l2': 256}}
drop = 0.5
loss = 1-ccc
measure = ccc
learning_rate = 0.0001
batch_size = 64
patience = 10
"""


def write_corpus(directory: Path) -> None:
    """Write 800 CREMA-D clips to `directory`, with qapref's ratings table and nkululeko's table of each partition."""
    corpus = ingest_corpus(CorpusSettings(name="crema-d", format="crema-d", path=CREMA_D))
    clips = corpus.clips.filter(pl.col("speaker") <= "1040").sample(800, seed=0)
    (directory / "wav").mkdir()
    files = [str(directory / "wav" / f"{Path(path).stem}.wav") for path in clips["audio"]]
    for source, target in zip(clips["audio"], files, strict=True):
        soundfile.write(target, *soundfile.read(source))
    part = pl.col("speaker").cast(int).cut([1024, 1030], labels=PARTITIONS).cast(pl.String)
    table = clips.select("clip", "speaker", "gender", file=pl.Series(files), split=part).join(corpus.ratings, "clip")
    table.select("file", "speaker", "gender", "split", *ATTRIBUTES).write_csv(directory / "ratings.csv")
    means = table.group_by("file", "speaker", "gender", "split").agg(pl.col(ATTRIBUTES).mean()).sort("file")
    for name in PARTITIONS:
        means.filter(split=name).drop("split").write_csv(directory / f"{name}.csv")


def prepare_nkululeko_python(directory: Path) -> str:
    """Return the interpreter in NKULULEKO_PYTHON, or else that of a new environment in `directory` with nkululeko."""
    if "NKULULEKO_PYTHON" in os.environ:
        return os.environ["NKULULEKO_PYTHON"]
    python = str(directory / "peer/bin/python")
    subprocess.run([sys.executable, "-m", "venv", directory / "peer"], check=True)
    measure_command([python, "-m", "pip", "install", "torch==2.13.0", "nkululeko==1.14.1"])
    return python


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    work = "Audio to report: 800 clips, three attributes, three seeds"
    if not CREMA_D.is_dir():
        yield Row(work, "", "needs CREMA-D", "", "3×", None)
        return
    write_corpus(work_directory)
    study = {"corpora": [{"name": "crema-d", "path": "ratings.csv"}], "features": "compare2016", "seeds": 3}
    matching_settings = {"methods": ["regression"], "training": {"epochs": 100, "patience": 10}}
    (work_directory / "study.yaml").write_text(yaml.safe_dump(study | matching_settings))
    qapref_seconds = measure_command([sys.executable, "-m", "qapref", "run", "study.yaml"], cwd=work_directory).cpu

    python, baseline_seconds = prepare_nkululeko_python(work_directory), 0.0
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # idle threads that spin would count against it
    parts = "\n".join(f"{name} = {name}.csv\n{name}.type = csv\n{name}.split_strategy = {name}" for name in PARTITIONS)
    subprocess.run([python, "-c", "import nkululeko.experiment"], check=True)  # compiles its modules, untimed
    for attribute in ATTRIBUTES:  # it takes one target at a time
        (work_directory / "peer.ini").write_text(EXPERIMENT_TEMPLATE.format(attribute=attribute, parts=parts))
        command = [python, "-m", "nkululeko.nkululeko", "--config", "peer.ini"]
        baseline_seconds += measure_command(command, cwd=work_directory, env=environment).cpu
        if not any((work_directory / "nkululeko" / attribute / "results").rglob("*.txt")):
            raise AssertionError("nkululeko wrote no result")
    yield Row(
        work,
        f"{baseline_seconds:.0f} s (nkululeko)",
        f"{qapref_seconds:.0f} s",
        f"{baseline_seconds / qapref_seconds:.1f}×",
        "3×",
        baseline_seconds >= 3 * qapref_seconds,
    )
