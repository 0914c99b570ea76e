import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import kendalltau
from support.corpus_factories import make_study
from support.study_runner import ROOT

from qapref import read_corpus
from qapref.config.loading import load_study
from qapref.errors import QaprefError
from qapref.models.fitted_model import load_models
from qapref.ranker.inference import Ranker
from qapref.ranker.transfer import select_warm_start_networks
from qapref.training.defaults import resolve_input_dropout

EMODB = ROOT.parent / "shared/data/emodb"


def test_builtin_is_within_the_size_limit_of_its_study_file():
    size = sum(path.stat().st_size for path in Ranker.load("builtin").directory.rglob("*"))
    assert size <= 1e6 * load_study(ROOT / "config/builtin.yaml").ranker_mb <= 5e6


def test_the_builtin_manifest_matches_its_study_file():
    ranker, study = Ranker.load("builtin"), load_study(ROOT / "config/builtin.yaml")
    assert (tuple(ranker.attributes), ranker.features) == (study.attributes, study.features)
    [method], manifest = study.methods, json.loads((ranker.directory / "ranker.json").read_text())
    [model] = manifest["models"]
    assert (model["kind"], model["stands_for"]) == (method.model, study.split.folds * len(study.get_seeds(method)))
    arousal = manifest["attributes"]["arousal"]
    assert (arousal["method"], set(arousal["test_tau"])) == (method.name, {corpus.name for corpus in study.corpora})
    [network] = load_models(ranker.directory / model["file"])
    expected = method.training.model_dump()
    expected["input_dropout"] = resolve_input_dropout(expected["input_dropout"], network.layers[0][0].shape[1])
    assert network.settings == {key: expected[key] for key in network.settings}
    assert [len(weight) for weight, _ in network.layers[:-1]] == [expected["hidden"]] * expected["layers"]


def test_the_builtin_training_set_matches_names_in_other_encodings():
    names = ["wav/03a01Fa.wav", "AudioWAV/1001_DFA_ANG_XX.wav", "AudioMP3/1091_WSI_SAD_XX.mp3", "001.wav"]
    assert Ranker.load("builtin").training_set.contains_file_names(names).tolist() == [True, True, True, False]


def test_the_best_preset_warm_starts_from_builtin_unless_the_network_differs():
    member = make_study(preset="best").methods[1]
    [network] = select_warm_start_networks(member.start_from, member.features, member.training.model_dump())
    assert member.or_scratch and network.tensors["weight0"].shape == (member.training.hidden, 9 * 2 * 768)
    for changed in ({"features": {"encoder": "openai/whisper-base"}}, {"training": {"hidden": 64}}):
        assert make_study(preset="best", **changed).methods[1].start_from is None


def test_a_warm_start_may_use_more_encoder_layers():
    [method] = make_study(methods=[{"loss": "ranknet", "start_from": "builtin", "features": {"layers": 10}}]).methods
    assert method.features == (Ranker.load("builtin").features[0].model_copy(update={"layers": 10}),)


def test_a_directory_named_builtin_is_not_the_builtin_ranker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in ("./builtin", Path("builtin")):
        with pytest.raises(QaprefError, match="is not a ranker"):
            Ranker.load(path)


@pytest.mark.slow
@pytest.mark.skipif(not EMODB.is_dir(), reason="needs ../shared/data")
def test_builtin_still_correlates_with_emodb_ratings():
    corpus, rows = read_corpus(EMODB / "ratings.csv", scale=[0, 100]), np.arange(0, 535, 12)
    scores = Ranker.load("builtin").score([corpus.audio(row) for row in rows], 16_000)
    assert kendalltau(scores["arousal"], corpus.truth("arousal")[rows]).statistic > 0.8
    assert kendalltau(scores["valence"], corpus.truth("valence")[rows]).statistic > 0.7
