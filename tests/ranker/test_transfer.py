"""Warm starts from a ranker, and zero-shot evaluation of one."""

import shutil

import numpy as np
import polars as pl
import pytest
import soundfile
from support.study_runner import TINY_STUDY, run_study
from support.synthetic_rankers import STORED_RANKER

from qapref.cli.study_checks import collect_study_check_results
from qapref.config.loading import parse_study
from qapref.errors import QaprefError
from qapref.ranker.inference import Ranker

PARENT = "../parent/results/studies/study/ranker"
WARM = {"name": "warm", "loss": "ranknet", "start_from": PARENT}
ZERO_SHOT = {"name": "zero-shot", "ranker": PARENT}


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    directory = tmp_path_factory.mktemp("family") / "parent"
    directory.mkdir()
    method = {"name": "first", "loss": "ranknet", "shared": True, "hidden": 24, "epochs": 30, "altered_copies": 1}
    run_study(directory, TINY_STUDY | {"methods": [method], "attributes": ["arousal", "valence"], "training": {}})
    return directory


def write_child_study(parent, name, methods, rename=str, transform=lambda samples: samples):
    """Copy the clips of `parent` through `rename` and `transform`. Return the new study's directory and settings."""
    directory, corpus = parent.parent / name, parent / "results/corpora/toy"
    (directory / "audio").mkdir(parents=True)
    clips = pl.read_parquet(corpus / "clips.parquet")
    files = [f"audio/{rename(clip.rpartition('/')[2].removesuffix('.flac'))}.flac" for clip in clips["clip"]]
    for audio, file in zip(clips["audio"], files, strict=True):
        samples, rate = soundfile.read(parent / audio, dtype="int16")
        soundfile.write(directory / file, transform(samples), rate)
    ratings = pl.read_parquet(corpus / "ratings.parquet").join(clips.with_columns(file=pl.Series(files)), "clip")
    ratings.select("file", "speaker", "rater", "arousal", "dominance").write_csv(directory / "ratings.csv")
    return directory, TINY_STUDY | {
        "corpora": [{"name": "mine", "path": "ratings.csv"}],
        "features": "is13",
        "methods": methods,
    }


def halve_amplitude(samples):
    return samples // 2


def rotate_samples(samples):
    """Return another clip of the same duration and voice."""
    return np.roll(samples, len(samples) // 2)


def test_a_study_warm_starts_from_a_ranker_and_evaluates_it_zero_shot(parent):
    frozen_method = WARM | {"epochs": 1, "learning_rate": 1e-12}
    directory, settings = write_child_study(
        parent, "other", [frozen_method, ZERO_SHOT], transform=lambda x: rotate_samples(x)[: -len(x) // 4]
    )
    settings["training"] = {}
    assert "from scratch" not in run_study(directory, settings).stderr  # although the file names are equal
    assert not any("from scratch" in note for note in collect_study_check_results(directory / "study.yaml").notes)

    study, ranker = directory / "results/studies/study", Ranker.load(directory / PARENT)
    scores = pl.read_parquet(study / "scores.parquet")
    zero_shot, warm = (scores.filter(method=name, attribute="arousal").sort("clip") for name in ("zero-shot", "warm"))
    expected = ranker.score([directory / clip for clip in zero_shot["clip"]])["arousal_score"]
    assert zero_shot["score"].to_numpy() == pytest.approx(expected, abs=1e-4)
    assert np.corrcoef(zero_shot["score"], warm["score"])[0, 1] > 0.9
    assert set(scores.filter(attribute="dominance")["method"]) == {"warm"}
    assert "started from the weights of the ranker of study" in (page := (study / "report.html").read_text())
    assert "What the ratings add" in page

    exported = Ranker.load(study / "ranker")
    assert {entry.method for entry in exported.manifest.attributes.values()} == {"warm"}
    assert set(ranker.training_set.fingerprints) < set(exported.training_set.fingerprints)
    assert [feature_set.label for feature_set in ranker.features] == ["egemaps"]


@pytest.mark.parametrize(
    ("name", "options"),
    [("renamed", {"rename": "x{}".format, "transform": halve_amplitude}), ("recoded", {"transform": rotate_samples})],
)
def test_leaked_clips_are_detected_by_audio_or_name(parent, name, options):
    directory, settings = write_child_study(parent, name, [WARM], **options)
    assert "warm: trained from scratch, because the ranker of study was" in run_study(directory, settings).stderr
    study = directory / "results/studies/study"
    assert not pl.read_parquet(study / "work/curves.parquet")["warm"].any()
    assert "trained from scratch, because" in (study / "report.html").read_text()
    assert any("from scratch" in note for note in collect_study_check_results(directory / "study.yaml").notes) == (
        name == "recoded"
    )

    zero_shot_settings = {"methods": [ZERO_SHOT], "split": {"folds": 3}, "training": {}}
    result = run_study(directory, settings | zero_shot_settings, check=False)
    assert result.returncode and "that this study tests on" in result.stderr
    assert ("rename those files" in result.stderr) == (name == "recoded")


def parse_method(tmp_path, method, **settings):
    return parse_study(TINY_STUDY | {"methods": [method]} | settings, tmp_path / "study.yaml").methods[0]


def test_a_ranker_of_the_first_release_supplies_its_features_and_network(tmp_path):
    shutil.copytree(STORED_RANKER, tmp_path / "builtin")
    warm_method, settings = WARM | {"start_from": "./builtin"}, {"features": "is13", "training": {"hidden": 999}}
    with pytest.raises(QaprefError, match="`hidden` has no effect"):
        parse_method(tmp_path, warm_method, **settings)
    method = parse_method(tmp_path, warm_method, methods=[warm_method, "regression"], **settings)
    [(_, [network, *_]), *_] = Ranker.load(STORED_RANKER).models
    assert [feature_set.label for feature_set in method.features] == ["egemaps"]
    assert (method.training.hidden, 88) == network.tensors["weight0"].shape


def test_a_study_cannot_start_from_the_ranker_that_it_would_replace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED_RANKER, own_ranker := "results/studies/study/ranker")
    with pytest.raises(QaprefError, match="this study's own ranker"):
        parse_method(tmp_path, WARM | {"start_from": own_ranker})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"features": "is13"}, "supplies the features"),
        ({"hidden": 999}, "Remove the method's own `hidden`"),
        ({"loss": None}, "write `ranker` instead"),
        ({"loss": "ridge"}, "only a network on vectors"),
        ({"model": "recurrent"}, "only a network on vectors"),
        ({"start_from": "absent"}, "absent is not a ranker"),
        ({"start_from": None, "or_scratch": True}, "needs `start_from`"),
    ],
)
def test_an_invalid_warm_start_is_refused(tmp_path, keys, message):
    with pytest.raises(QaprefError, match=message):
        parse_method(tmp_path, WARM | {"start_from": str(STORED_RANKER)} | keys)
