import pytest
from support.corpus_factories import make_study
from support.study_runner import ROOT

from qapref.config.loading import load_study
from qapref.training.defaults import resolve_training_schedule


def get_features_by_method(study):
    return {method.name: method.features[0].label for method in study.trained_methods}


def test_best_preset_includes_the_paper_methods_with_is13():
    study = make_study(preset="best")
    assert [method.name for method in study.get_ensemble_members(study.methods[0])] == ["best-one-seed"]
    paper_features = dict.fromkeys(get_features_by_method(make_study(preset="paper-2018")), "is13")
    assert get_features_by_method(study) == {"best-one-seed": "openai/whisper-small"} | paper_features


def test_naming_best_adds_its_ensemble_member():
    study = load_study(ROOT / "config/crema-d-best.yaml")
    assert [method.name for method in study.methods] == ["best", "ranknet-qa", "best-one-seed"]


def test_study_file_keys_override_the_best_preset():
    study = make_study(preset="best", methods=["best"], features="egemaps", training={"patience": 3})
    assert get_features_by_method(study) == {"best-one-seed": "egemaps"}
    assert (study.methods[1].training.patience, study.methods[1].training.shared) == (3, True)


@pytest.mark.parametrize(("preset", "learning_rate"), [("paper-2018", 1e-4), ("paper-2017", 1e-5)])
@pytest.mark.parametrize("sampling", ["pairs", "blocks"])
def test_paper_presets_do_not_adapt_the_schedule_to_the_corpus(preset, learning_rate, sampling):
    methods = make_study(preset=preset, training={"sampling": sampling}).methods
    assert {resolve_training_schedule(method.training.model_dump(), 300, 88) for method in methods} == {
        (128, learning_rate, 100, 10)
    }
