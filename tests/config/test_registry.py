import os
import shutil
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest
from support.corpus_factories import make_study
from support.study_runner import ROOT

from qapref.config.loading import parse_study
from qapref.config.methods import Training
from qapref.config.registry import LOSSES, MODELS
from qapref.config.study import Study
from qapref.errors import QaprefError
from qapref.features.encoder_download import check_encoder_and_list_warnings
from qapref.importers.ingest import ingest_corpus
from qapref.labels.dispatch import build_pairs
from qapref.models.base import Model
from qapref.training.hyperparameters import Hyperparameters, create_loss_function

RECURRENT = {"name": "r", "loss": "ranknet", "model": "recurrent"}


def test_every_registry_entry_has_a_distinct_entry_point():
    kinds = [*LOSSES.values(), *MODELS.values()]
    assert len({resolve_name(kind.entry_point) for kind in kinds}) == len(kinds)
    for name, kind in MODELS.items():
        assert issubclass(resolve_name(kind.entry_point), Model) and (kind.describe_settings or name == "mlp")


def test_study_training_overrides_model_defaults_and_skips_other_models_keys():
    study = make_study(methods=[RECURRENT | {"dropout": 0}, "ranknet-qa"], training={"epochs": 7, "stride": [2, 3]})
    assert [method.name for method in study.methods] == ["r-stride=2", "r-stride=3", "ranknet-qa"]
    assert [
        (method.training.epochs, method.training.hidden, method.training.dropout) for method in study.methods[1:]
    ] == [
        (7, 64, 0),
        (7, 256, 0.5),
    ]
    assert [feature_set.key for feature_set in study.feature_sets] == ["is13-frames", "is13"]
    assert Study.model_validate(study.model_dump(mode="json")) == study


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (RECURRENT | {"model": "recurent"}, "recurrent"),
        (RECURRENT | {"loss": "ridge"}, "ridge takes no `model`"),
        (RECURRENT | {"features": {"table": "x.csv"}}, "a table has one vector a clip"),
        (RECURRENT | {"activation": "sigmoid"}, "model recurrent does not use `activation`"),
        ({"loss": "ranknet", "cell": "gru"}, "Remove it, or set `model: recurrent`"),
    ],
)
def test_unsupported_model_settings_are_rejected(method, message):
    with pytest.raises(QaprefError, match=message):
        make_study(methods=[method])


@pytest.mark.parametrize(
    ("methods", "training", "remedy"),
    [
        (["ranknet-qa"], {"cell": "gru"}, "model: recurrent"),
        (["ranknet-qa"], {"lora_rank": [4, 8]}, "model: fine-tune"),
        (["ranknet-qa"], {"pairs": 500}, "sampling: pairs"),
        (["rankmargin-qa"], {"sigma": 2}, "loss: ranknet"),
        (["ridge", {"loss": "ranksvm"}], {"epochs": 3}, "loss: ranknet"),
        ([RECURRENT], {"shared": True}, "loss: ranknet"),
    ],
)
def test_a_training_key_that_no_method_uses_is_refused(methods, training, remedy):
    with pytest.raises(QaprefError, match=f"no method uses `{next(iter(training))}`.*`{remedy}`"):
        make_study(methods=methods, training=training)


@pytest.mark.parametrize("epochs", [3, [3, 4]])
def test_a_training_key_that_every_method_overrides_is_refused(epochs):
    with pytest.raises(QaprefError, match="`epochs` has no effect"):
        make_study(methods=[{"loss": "ccc", "epochs": 5}, "ridge"], training={"epochs": epochs})


@pytest.mark.parametrize(
    "settings",
    [
        {"methods": [{"loss": "ccc", "epochs": 5}], "training": {"epochs": "5"}},
        {"methods": ["ridge"], "training": {"device": "cpu", "epochs": None}},
        {"methods": [{"loss": "ranksvm"}], "training": {"pairs": 500}},
        {"methods": ["regression"], "preset": "paper-2017", "training": {"sampling": "blocks"}},
    ],
)
def test_unused_preset_keys_and_defaults_are_accepted_also_in_resolved_settings(settings):
    study = make_study(**settings)
    resolved = study.training.model_dump(exclude_none=True)
    assert make_study(**settings | {"training": resolved}).training == study.training


@pytest.mark.parametrize(("tuned_layers", "layers"), [("all", None), (3, 4)])
def test_halving_among_tuned_layers_is_refused_at_validation(tuned_layers, layers):
    features = {"encoder": "some/whisper", "layers": layers, "halve_after": 2}
    with pytest.raises(QaprefError, match="`halve_after: 2` must name a frozen layer"):
        make_study(methods=[{"loss": "ranknet", "model": "fine-tune", "tuned_layers": tuned_layers}], features=features)


def test_halving_is_checked_against_the_encoders_depth_without_weights(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "whisper", "encoder_layers": 4}')
    method = {"loss": "ranknet", "model": "fine-tune", "tuned_layers": 3}
    study = make_study(methods=[method], features={"encoder": str(tmp_path), "halve_after": 2})
    with pytest.raises(QaprefError, match="must name a frozen layer, and 1 are frozen"):
        check_encoder_and_list_warnings(*study.feature_sets)


def test_the_studys_training_has_the_default_models_defaults():
    assert Training().model_dump().items() >= MODELS["mlp"].settings().model_dump().items()


def test_a_loss_gets_its_own_keys_and_no_others():
    ranknet, rankmargin = make_study(methods=["ranknet-qa", "rankmargin-qa"], training={"sigma": 2}).methods
    assert ranknet.training.model_dump() == rankmargin.training.model_dump() | {"sigma": 2}
    assert "sigma" not in rankmargin.training.model_dump() and ranknet.training.has_equal_common_fields(
        rankmargin.training
    )


@pytest.mark.parametrize(
    ("corpus", "labels", "message"),
    [
        ({"format": "tabel"}, {}, "corpora: a: format: 'tabel' is not known. Did you mean 'table'"),
        ({"format": ["table"]}, {}, "format: .* is not known"),
        ({"format": "crema-d", "header": 0}, {}, "a: format crema-d does not use `header`.*`format: table`"),
        ({"self_ratings": True}, {}, "format table does not use `self_ratings`.*`format: iemocap`"),
        ({"format": "synthetic", "synthetic": {"clips": 9}, "bin": 0}, {}, "corpora: a: bin: should be"),
        ({"format": "synthetic", "bin": 2}, {}, "apply to traces only"),
        ({}, {"rule": "men"}, "m: labels: rule: 'men' is not known. Did you mean 'mean'"),
        ({}, {"margn": 1}, "Did you mean 'margin'"),
        ({}, {"rule": "soft", "consensus": 0.7}, "m: labels: rule soft does not use `consensus`.*`rule: qa`"),
        ({}, {"rule": "mean", "threshold": 2}, "rule mean does not use `threshold`.*`margin: match`"),
        ({}, 3, "m: labels: should hold keys and values"),
    ],
)
def test_invalid_format_or_rule_key_gives_one_error(corpus, labels, message):
    settings = {"corpora": [{"name": "a", "path": "r.csv"} | corpus]}
    with pytest.raises(QaprefError, match=message) as error:
        parse_study(settings | {"methods": [{"name": "m", "loss": "ranknet", "labels": labels}]}, Path("s.yaml"))
    assert "\n" not in str(error.value)


def test_keys_of_other_variants_are_accepted_at_their_defaults():
    def parse_with_keys(corpus, labels, training):
        method = {"name": "m", "loss": "rankmargin", "training": training}
        settings = {"corpora": [{"name": "a", "format": "crema-d", "path": "."} | corpus]}
        return parse_study(settings | {"methods": [method | {"labels": {"rule": "soft"} | labels}]}, Path("s.yaml"))

    corpus = {"columns": {}, "missing": [], "lag": 0, "sheet": None, "synthetic": {"speakers": 40}}
    assert parse_with_keys(corpus, {"margin": 0, "inclusive": "no"}, {"cell": "lstm", "sigma": 1}) == parse_with_keys(
        {}, {}, {}
    )


EXTENSIONS = {  # by new file: its code, the registry's file, the registry's first line, and the new entry
    "importers/tiny.py": (
        "from support.corpus_factories import make_corpus\nread_corpus = lambda settings: make_corpus([[1], [4], [7]])",
        "corpus.py",
        "FORMATS = {",
        '"tiny": Format("tiny"),',
    ),
    "labels/rules/by_five.py": (
        "from qapref.labels.rules.mean import ResolvedRule, compute_values\n"
        "resolve_rule = lambda *_: ResolvedRule('margin', 5)",
        "label_rules.py",
        "RULES: dict[str, type[LabelSettings]] = {",
        '"by-five": PlainLabels,',
    ),
    "training/steep.py": (
        "loss = lambda lead, sigma: -sigma * lead",
        "registry.py",
        "LOSSES = {",
        '"steep": LossKind("qapref.training.steep:loss", "steep", settings=RankNetSettings),',
    ),
    "models/twin.py": (
        "from qapref.models.mlp import Mlp\nclass Twin(Mlp): ...",
        "registry.py",
        "MODELS = {",
        '"twin": ModelKind("qapref.models.twin:Twin", MlpSettings, estimate_mlp_size),',
    ),
}


def print_extension_outputs():
    """Use each of `EXTENSIONS`. This runs in a subprocess that imports the extended copy of the package."""
    entry = {"loss": "steep", "sigma": 3, "model": "twin", "labels": "by-five", "device": "cpu"}
    study = parse_study({"corpora": [{"name": "a", "format": "tiny", "path": "."}], "methods": [entry]}, Path("s.yaml"))
    [method] = study.methods
    training = method.training.model_dump()
    print(build_pairs(ingest_corpus(study.corpora[0]), "arousal", method.labels).count())
    print(create_loss_function(method.loss, training)(2))
    print(type(Hyperparameters.resolve(training, 100, 10, method.model).build_model(1)).__name__)


def test_a_format_rule_loss_and_model_each_take_one_file_and_one_line(tmp_path):
    package = shutil.copytree(ROOT / "src/qapref", tmp_path / "qapref", ignore=shutil.ignore_patterns("builtin"))
    for file, (code, registry_file, registry_start, line) in EXTENSIONS.items():
        (package / file).write_text(code)
        text = (package / "config" / registry_file).read_text()
        end = text.index("\n}\n", text.index(registry_start))
        (package / "config" / registry_file).write_text(f"{text[:end]}\n{line}{text[end:]}")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT / "tests")])}
    script = f"import runpy; runpy.run_path({__file__!r})['print_extension_outputs']()"
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout.split() == ["1", "-6.0", "Twin"], result.stderr
