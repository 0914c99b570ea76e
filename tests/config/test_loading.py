import subprocess
import sys
from pathlib import Path

import pytest
from support.corpus_factories import make_study
from support.study_runner import ROOT

from qapref.cli.study_checks import collect_study_check_results
from qapref.config.loading import load_study
from qapref.errors import QaprefError
from qapref.pipeline.job_plan import JobPlan
from qapref.pipeline.study_loading import load_study_from_snakemake_config
from qapref.result_paths import ResultPaths

CORPUS = "corpora: [{name: a, path: r.csv}]\n"
SWEPT_KEYS = ("epochs", "patience", "batch", "hidden", "sigma")


def make_nested_aliases(levels, width):
    lists = (f"- &a{level + 1} [{', '.join([f'*a{level}'] * width)}]" for level in range(levels))
    return "\n".join(["methods:", "- &a0 [x]", *lists])


def load_study_text(tmp_path, text):
    (tmp_path / "mine.yaml").write_text(text)
    return load_study(tmp_path / "mine.yaml")


def test_defaults_name_and_paths(tmp_path):
    study = load_study_text(tmp_path, CORPUS)
    assert (study.study, study.seeds, study.corpora[0].path) == ("mine", 10, tmp_path / "r.csv")
    names = ["ranknet-qa", "ranknet-avg", "rankmargin-qa", "rankmargin-avg", "regression", "ridge"]
    assert [method.name for method in study.methods] == names


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("raters: [Anna]", "`columns: {rater: NAME}`"),
        ("speaker: Actor", "`columns: {speaker: NAME}`"),
        ("clips: 9", "unknown key 'clips'"),
        ("attributes: [arousal]", "a key of the whole study"),
        ("wanted: [arousal]", "unknown key 'wanted'(?!.*wanted_)"),
        ("format: synthetic, raters: 3", "'raters' belongs under `synthetic`"),
    ],
)
def test_unknown_corpus_key_gets_a_format_specific_suggestion(tmp_path, keys, message):
    with pytest.raises(QaprefError, match=message):
        load_study_text(tmp_path, f"corpora: [{{name: a, path: r.csv, {keys}}}]")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 3", "unknown key 'seed'. Did you mean 'seeds'"),
        ("training: {epocs: 3}", "training: unknown key 'epocs'. Did you mean 'epochs'"),
        ("methods: [{name: m, loss: ranknet, labels: {consensos: 0.7}}]", "m: labels: .*Did you mean 'consensus'"),
        ("methods: [{name: m, loss: ranknet, labels: {consensus: 0.4}}]", "both clips of a pair could win"),
        ("methods: [{name: m, loss: ranknet, labels: {consensus: 0.5, inclusive: true}}]", "both clips"),
        ("methods: [{name: m, loss: ranknet, labels: {consensus: 60}}]", "not 60. Write 0.6 for 60%"),
        ("methods: [{name: m, loss: ranknet, labels: {rule: mean, margin: matched}}]", "or `match`, not 'matched'"),
        ("methods: [{name: m, loss: ranknet, rule: soft}]", "m: 'rule' belongs under `labels`"),
        ("methods: [{name: m, labels: soft}]", "a `loss`, such as ranknet"),
        ("epochs: 3", "'epochs' belongs under `training`"),
        ("methods: [{name: m, loss: ranknet, seeds: 3}]", "m: 'seeds' is a key of the whole study"),
        ("report: {ranker_mb: 3}", "'ranker_mb' is a key of the whole study"),
        ("training: {seeds: 3}", "'seeds' is a key of the whole study"),
        ("split: {seeds: 3}", "Did you mean 'seed'"),
        ("features: openai/whisper-base", "no openSMILE set.*`{encoder: openai/whisper-base}`"),
        ("folds: 5", "'folds' belongs under `split`"),
        ("audio: wav", "'audio' belongs under `corpora` or `retrieve`"),
        ("split:\n  seed: '1'\n   folds: 5", "line 4: .*Indent it like"),
        ("split:\n  seed: 1\n   folds: 5", "line 4: .*Indent it like"),
        ('study: "C:\\data"', "line 2: .*single quotes"),
        ("methods: [{name: m, loss: ranknet, labels: {threshold: 0}}]", "greater than 0"),
        ("methods: [{name: m, loss: ranknet, labels: {margin: 1}}]", "rule qa does not use `margin`.*rule: mean"),
        ("methods: [{name: m, loss: ccc}, {name: M, loss: mse}]", "occurs twice"),
        ("methods: [ridge, {name: m, average_of: rige}]", "Did you mean 'ridge'"),
        ("features: is31", "Did you mean 'is13'"),
        ("seeds: 2\nseeds: 3", "line 3: the key 'seeds' occurs twice"),
        ("split: {folds: 2", "line 2"),
        ("seeds: 1000\nsplit: {folds: 200}", "makes 1,000,200 training jobs"),
        pytest.param(
            "training: {" + ", ".join(f"{key}: {list(range(2, 102))}" for key in SWEPT_KEYS) + "}",
            "expand to 50,000,000,001 methods, and the limit is 200",
            id="sweeps",
        ),
        pytest.param("seeds: " + "[" * 5000 + "]" * 5000, "line 2: .*30 levels deep", id="deep"),
        pytest.param(make_nested_aliases(2000, 1), "30 levels deep", id="deep through aliases"),
        pytest.param(make_nested_aliases(12, 10), "more than 200,000 values", id="wide through aliases"),
        ("methods: &m [*m]", r"line 2: \*m is a recursive alias"),
        ("training: &t {<<: *t}", "is a recursive alias"),
        ("seeds: !!int many", "line 2: .*does not support tags"),
        ("seeds: 2024-13-45", "valid integer"),
        ("training: {[a]: 1}", "a key must be plain text"),
        ("study: ../up", "cannot name a directory"),
    ],
)
def test_invalid_setting_gives_one_error(tmp_path, text, message):
    with pytest.raises(QaprefError, match=message) as error:
        load_study_text(tmp_path, CORPUS + text)
    assert "mine.yaml" in str(error.value) and "\n" not in str(error.value)


def test_unknown_key_does_not_mask_other_errors(tmp_path):
    with pytest.raises(QaprefError) as error:
        load_study_text(tmp_path, "corpora: [{name: a, path: r.csv, scale: 1-7}]\nseed: 3\nfeatures: is31")
    expected = ["'seeds'", "such as [1, 7]", "'is13'"]
    assert all(text in line for text, line in zip(expected, str(error.value).splitlines(), strict=True))


@pytest.mark.parametrize("content", [b"PK\x03\x04\xff", b"file,arousal\na.wav,1\n"])
def test_ratings_file_as_study_file_suggests_init(tmp_path, content):
    (tmp_path / "ratings").write_bytes(content)
    with pytest.raises(QaprefError, match="qapref init CORPUS"):
        load_study(tmp_path / "ratings")


def test_the_file_overrides_its_preset_and_a_method_overrides_the_file():
    study = make_study(preset="paper-2017", training={"epochs": 3}, features="is13")
    assert {(method.training.epochs, method.training.dropout, method.features[0].key) for method in study.methods} == {
        (3, 0, "is13")
    }
    methods = [{"loss": "ccc", "epochs": 5}, {"loss": "mse", "training": {"epochs": 7}}, "ranknet-qa"]
    assert [method.training.epochs for method in make_study(methods=methods, training={"epochs": 3}).methods] == [
        5,
        7,
        3,
    ]


def test_adding_a_sweep_value_leaves_other_methods_unchanged():
    def get_training_by_method(*values):
        plan = JobPlan(
            make_study(methods=[{"name": "m", "loss": "ccc", "learning_rate": list(values)}]), ResultPaths("s")
        )
        return {name: plan.dump_training_settings(name) for name in plan.methods}

    assert list(get_training_by_method("1e-4", 0.001)) == ["m-learning_rate=0.0001", "m-learning_rate=0.001"]
    assert get_training_by_method("1e-4").items() < get_training_by_method(0.01, 0.0001).items()


def test_a_users_file_never_inherits_the_demo(tmp_path):
    load_study_text(tmp_path, CORPUS)
    demo = ROOT / "config/config.yaml"
    assert (
        load_study_from_snakemake_config({"training": {"epochs": "4"}}, [tmp_path / "mine.yaml"], demo)[0].seeds == 10
    )
    assert load_study_from_snakemake_config({"seeds": 2}, [], demo)[0].corpora[0].format == "synthetic"


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.yaml")), ids=lambda path: Path(path).name)
def test_shipped_study_files_are_valid(path):
    assert load_study(path).methods


@pytest.mark.parametrize("text", ["007", "010", "1_2", "1.10", "12:30", "0x1F", "+1", "2024-01-05", "no", "On", "NULL"])
def test_ambiguous_scalars_stay_strings(tmp_path, text):
    study = load_study_text(tmp_path, f"corpora: [{{name: {text}, path: r.csv, threshold: {{{text}: 1}}}}]")
    assert (study.corpora[0].name, study.corpora[0].threshold) == (text, {text: 1})


def test_numbers_booleans_aliases_and_merge_keys_are_parsed(tmp_path):
    study = load_study_text(
        tmp_path,
        CORPUS + "training: {pairs: 200_000, dropout: .25, learning_rate: 1.0e-3, fixed_pairs: True, batch: ~,\n"
        "  sampling: pairs}\n"
        "methods:\n- &m {name: m, loss: ranknet, shared: [yes, no], labels: {threshold: [{a: 0.50}]}}\n"
        "- {<<: *m, name: n, shared: on, labels: qa}",
    )
    assert [method.name for method in study.methods] == [
        *(f"m-threshold=a0.5-shared={b}" for b in ("true", "false")),
        "n",
    ]
    training = study.methods[-1].training
    assert (training.pairs, training.dropout, training.learning_rate, training.batch) == (200_000, 0.25, 0.001, None)
    assert training.shared is training.fixed_pairs is True


def test_snakemake_yaml_parsing_does_not_alter_names(tmp_path):
    (tmp_path / "base.yaml").write_text("study: 007\nseeds: 1\nmethods: [ridge]")
    (tmp_path / "mine.yaml").write_text("corpora: [{name: 010, format: synthetic}]")
    command = [
        sys.executable,
        "-m",
        "snakemake",
        "-s",
        ROOT / "Snakefile",
        "-n",
        "--verbose",
        "--configfile",
        "base.yaml",
        "mine.yaml",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert all(path in result.stdout + result.stderr for path in ("studies/007/", "corpora/010"))


def test_check_reports_a_file_that_is_too_deep(tmp_path):
    (tmp_path / "mine.yaml").write_text("corpora: " + "[" * 5000 + "]" * 5000)
    (error,) = collect_study_check_results(tmp_path / "mine.yaml").errors
    assert "levels deep" in error
