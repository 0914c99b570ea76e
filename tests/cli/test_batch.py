import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import soundfile
import yaml
from support.study_runner import run_study
from support.synthetic_rankers import STORED_RANKER, make_phrase, make_recording

from qapref.audio.loading import SAMPLE_RATE


def run_qapref(working_directory, *arguments, status=0):
    result = subprocess.run(
        [sys.executable, "-m", "qapref", *arguments], cwd=working_directory, capture_output=True, text=True
    )
    assert result.returncode == status and "Traceback" not in result.stderr, result.stderr
    return result


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "Give --size"), (["--size", "5"], "holds no results"), (["--control", "20"], "a fraction from 0 to 1")],
)
def test_bad_input_gives_a_message(tmp_path, arguments, message):
    assert message in run_qapref(tmp_path, "batch", ".", "--out", "out", *arguments, status=1).stderr


@pytest.mark.slow
def test_annotation_loop_trains_a_ranker_for_a_new_attribute(tmp_path):
    """Simulated raters rate low-arousal speech high in `warmth`, an attribute that the first ranker lacks."""
    rng = np.random.default_rng(0)
    arousal = rng.uniform(-2, 2, (8, 12))
    (tmp_path / "talks").mkdir()
    for talk, levels in enumerate(arousal):
        phrases = {1 + 4 * index: make_phrase(level, 2, seed=12 * talk + index) for index, level in enumerate(levels)}
        soundfile.write(tmp_path / "talks" / f"{talk}.flac", make_recording(49, phrases), SAMPLE_RATE)

    def get_true_warmth(table):
        talks = table["file"].str.extract(r"(\d)\.flac").cast(int).to_numpy()
        return -arousal[talks, ((table["start"] + table["end"]) / 2 // 4).cast(int).to_numpy()]

    run_qapref(tmp_path, "rank", STORED_RANKER, "talks", "--out", "found", "--cache", "cache", "--cores", "1")
    queries = ["--query", "arousal high", "--query", "arousal low", "--attribute", "warmth"]
    batch_result = run_qapref(tmp_path, "batch", "found", *queries, "--size", "60", "--per-file", "8", "--out", "batch")
    assert batch_result.stdout.split() == ["query,clips", "arousal", "high,24", "arousal", "low,24", "control,12"]
    key, sheet = (pl.read_csv(tmp_path / "batch" / name) for name in ("key.csv", "ratings.csv"))
    (tmp_path / "batch" / "rated").mkdir()
    for rater, csv_options in {
        "anna": {},
        "ben": {"separator": ";", "include_bom": True},
        "cy": {"separator": "\t"},
    }.items():
        ratings = (4 + 1.5 * get_true_warmth(key) + rng.normal(0, 0.7, len(key))).round().clip(1, 7).astype(int)
        sheet.with_columns(warmth=ratings).write_csv(tmp_path / "batch" / "rated" / f"{rater}.csv", **csv_options)

    study_text = run_qapref(tmp_path, "init", "batch/rated").stdout
    assert "60 clips, 8 recordings, 180 ratings by 3 raters" in study_text
    fast_settings = {"study": "next", "features": "egemaps", "seeds": 1, "shards": 1, "methods": ["ridge"]}
    study = "results/studies/next"
    run_study(tmp_path, yaml.safe_load(study_text) | fast_settings, "--cores", "1", "--", f"{study}/ranker/ranker.json")

    shutil.rmtree(tmp_path / "batch")  # so that only the ranker's training-set hashes can exclude these clips
    run_qapref(tmp_path, "rank", f"{study}/ranker", "talks", "--out", "found", "--cache", "cache", "--cores", "1")
    run_qapref(tmp_path, "batch", "found", "--size", "96", "--out", "rest")
    second_key = pl.read_csv(tmp_path / "rest" / "key.csv")
    training_clips = pl.read_parquet(tmp_path / study / "split.parquet").filter(pl.col("part") != "test")["clip"]
    assert len(second_key) == 96 - len(training_clips) and not set(training_clips) & set(second_key["name"])
    unrated = pl.read_csv(tmp_path / "found" / "ranking.csv").join(key, on=["file", "start"], how="anti")
    assert np.corrcoef(unrated["warmth"], get_true_warmth(unrated))[0, 1] > 0.6
