"""End-to-end studies, from directories in each corpus's layout to a report."""

import subprocess
import sys

import polars as pl
import pytest
import yaml
from support import synthetic_corpora
from support.study_runner import TINY_STUDY, run_study


def infer_corpus_entry(directory):
    result = subprocess.run([sys.executable, "-m", "qapref", "init", directory], capture_output=True, check=True)
    return yaml.safe_load(result.stdout)["corpora"][0]


def assert_arousal_was_learned(directory, corpora):
    results = directory / "results/studies/study"
    taus = pl.read_csv(results / "metrics.csv").filter(metric="tau", method="ridge", attribute="arousal")
    assert set(taus["corpus"]) == corpora
    assert taus["value"].min() > 0.4
    report = (results / "report.html").read_text(encoding="utf-8")
    assert all(name in report for name in corpora)
    return report


@pytest.mark.slow
def test_train_on_iemocap_and_test_on_msp_improv_whose_arousal_is_reversed(tmp_path):
    train = infer_corpus_entry(
        synthetic_corpora.write_iemocap(tmp_path / "a", synthetic_corpora.make_utterances(seed=1))
    )
    test = infer_corpus_entry(
        synthetic_corpora.write_msp_improv(tmp_path / "b", synthetic_corpora.make_utterances(speakers=4, seed=2))
    )
    run_study(tmp_path, TINY_STUDY | {"corpora": [train | {"use": "train"}, test | {"use": "test"}]})
    assert "Arousal was reversed" in assert_arousal_was_learned(tmp_path, {"msp-improv"})


@pytest.mark.slow
def test_three_corpora_with_different_scales_in_one_study(tmp_path):
    roots = [
        synthetic_corpora.write_msp_podcast(tmp_path / "a", synthetic_corpora.make_utterances(scale_maximum=7, seed=1)),
        synthetic_corpora.write_audformat_database(tmp_path / "b", synthetic_corpora.make_utterances(seed=2)),
        synthetic_corpora.write_listening_test(tmp_path / "Hörtest", synthetic_corpora.make_utterances(seed=3)),
    ]
    run_study(tmp_path, TINY_STUDY | {"corpora": list(map(infer_corpus_entry, roots))})
    assert_arousal_was_learned(tmp_path, {"msp-podcast/Test1", "msp-podcast/Test2", "audformat", "Hörtest"})


@pytest.mark.slow
def test_crema_d_study_learns_anger(tmp_path):
    entry = infer_corpus_entry(synthetic_corpora.write_crema_d(tmp_path / "a", synthetic_corpora.make_utterances()))
    run_study(tmp_path, TINY_STUDY | {"corpora": [entry], "attributes": ["anger"]})
    taus = pl.read_csv(tmp_path / "results/studies/study/metrics.csv").filter(metric="tau", method="ridge")
    assert taus["value"].item() > 0.4
    assert (tmp_path / "results/studies/study/report.html").is_file()
