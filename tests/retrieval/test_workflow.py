import subprocess
import sys

import polars as pl
import pytest
import soundfile
from support.study_runner import TINY_STUDY, run_study
from support.synthetic_rankers import make_phrase, make_recording

from qapref.audio.loading import SAMPLE_RATE
from qapref.ranker.inference import Ranker


@pytest.mark.slow
def test_the_retrieve_section_and_qapref_rank_agree_with_each_other_and_the_study(tmp_path):
    (tmp_path / "archive").mkdir()
    soundfile.write(
        tmp_path / "archive" / "talk.flac", make_recording(280, {20: make_phrase(), 250: make_phrase(2)}), SAMPLE_RATE
    )
    (tmp_path / "archive" / "empty.wav").touch()
    study = tmp_path / "results" / "studies" / "study"
    retrieve = {"audio": "archive", "query": "arousal low", "shards": 2}
    settings = TINY_STUDY | {"seeds": 2, "methods": ["ranknet-qa"], "retrieve": retrieve}
    target = ("--", "results/studies/study/retrieval/ranking.csv")
    assert "empty.wav: empty" in run_study(tmp_path, settings, *target).stderr
    workflow_ranking = pl.read_csv(study / "retrieval" / "ranking.csv")
    assert workflow_ranking["start"].to_list() == pytest.approx([19.7, 249.7], abs=0.3)

    audio = tmp_path / "results" / "corpora" / "toy" / "audio"
    scores = pl.read_parquet(study / "scores.parquet").group_by("attribute", "clip").agg(pl.col("score").mean())
    command = [sys.executable, "-m", "qapref", "rank", study / "ranker", audio, "archive", "--out", "out"]
    subprocess.run([*command, "--cache", "cache"], cwd=tmp_path, check=True, capture_output=True)
    command_ranking = pl.read_csv(tmp_path / "out" / "ranking.csv").with_columns(
        clip=pl.col("file").str.extract("[^/]*$", 0)
    )
    for attribute in Ranker.load(study / "ranker").attributes:
        column = f"{attribute}_score"
        test_scores = scores.filter(attribute=attribute).join(command_ranking, on="clip", how="left")
        assert test_scores[column].to_list() == pytest.approx(test_scores["score"].to_list(), abs=1e-4)
        talk = command_ranking.filter(clip="talk.flac").sort("start")
        assert talk[column].to_list() == pytest.approx(workflow_ranking[column].to_list(), abs=1e-4)

    soundfile.write(tmp_path / "archive" / "new.wav", make_phrase(seed=1), SAMPLE_RATE)
    assert list(tmp_path.glob("results/retrieval-cache/features/*/*.parquet"))
    run_study(tmp_path, settings | {"retrieve": retrieve | {"cache_limit": 0}}, *target)
    assert not list(tmp_path.glob("results/retrieval-cache/**/*.parquet"))
    assert len(pl.read_csv(study / "retrieval" / "ranking.csv")) == 3
    logs = sorted(path.read_text().splitlines()[-1] for path in (study / "logs" / "retrieval").glob("scan*.log"))
    assert logs == [f"Extracted the features of {count} segments." for count in (0, 1)]
