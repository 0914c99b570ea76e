import subprocess
import sys

import polars as pl
import pytest
import yaml
from support.study_runner import ROOT, run_study

from qapref.agreement.trace_consensus import compute_consensus_matrix
from qapref.config.corpus import CorpusSettings
from qapref.importers.ingest import ingest_corpus
from qapref.labels.trace_votes import TrendLabel
from qapref.traces.binning import Binning
from qapref.traces.reader import TraceReader


@pytest.mark.slow
def test_long_recordings_run_from_audio_to_report_and_ranker(tmp_path, monkeypatch):
    """The demo's recordings, smaller, and read from their files as a user's traces are."""
    monkeypatch.setenv("QAPREF_CACHE", str(tmp_path / "cache"))
    demo = yaml.safe_load((ROOT / "config" / "traces-demo.yaml").read_text())
    entry, data = demo["corpora"][0], tmp_path / "data"
    ingest_corpus(
        CorpusSettings(**entry | {"audio": data, "synthetic": {"speakers": 8, "recordings": 8, "seconds": 42}})
    )
    entry = {key: entry[key] for key in ("name", "bin", "lag", "threshold")}
    entry |= {"format": "traces", "path": "data", "speaker_pattern": r"_(s\d+)_"}
    study_settings = {
        "features": "egemaps",
        "seeds": 1,
        "shards": 1,
        "attributes": ["arousal"],
        "methods": demo["methods"][:2],
    }
    run_study(tmp_path, {"corpora": [entry]} | study_settings)

    study = tmp_path / "results" / "studies" / "study"
    split = pl.read_parquet(study / "split.parquet")
    assert split.height == 8 * 20 and split.n_unique(["recording", "part"]) == 8
    train_recordings = set(split.filter(part="train")["recording"])
    panels = TraceReader(
        [data / "traces" / "arousal"], CorpusSettings(name="x", format="traces", path=data), Binning(2, lag=2)
    ).panels
    expected_pair_count = sum(
        (compute_consensus_matrix(panel.compute_bin_means(), 0.1) == TrendLabel.ABOVE).sum()
        for panel in panels
        if panel.recording in train_recordings
    )
    labels = pl.read_csv(study / "labels.csv").filter(method="ranknet-qa", part="train")
    assert labels.select("pairs_possible", "pairs_kept").row(0) == (len(train_recordings) * 190, expected_pair_count)

    metrics = dict(pl.read_csv(study / "metrics.csv").filter(method="ranknet-qa").select("metric", "value").rows())
    assert metrics["tau_within"] > 0.2 and metrics["hotspot_auc_hi"] > 0.6
    assert "hotspot" in (study / "report.html").read_text(encoding="utf-8").lower()

    recording = sorted(data.glob("*.wav"))[0]
    rank_command = [sys.executable, "-m", "qapref", "rank", study / "ranker", recording, "--out", tmp_path / "ranked"]
    subprocess.run(rank_command, check=True, capture_output=True)
    assert pl.read_csv(tmp_path / "ranked" / "ranking.csv")["arousal_score"].n_unique() > 1
