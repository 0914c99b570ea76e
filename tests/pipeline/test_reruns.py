"""The table of re-runs in docs/clusters.md, on one small study that is changed step by step."""

import copy
import os
import re
import shutil
import subprocess
import sys

import polars as pl
import pytest
import soundfile
from support.study_runner import ROOT, TINY_STUDY, run_study, write_study_command

from qapref.config.corpus import CorpusSettings
from qapref.importers.ingest import ingest_corpus

QA_METHOD = {"name": "qa", "loss": "ranknet", "labels": {"rule": "qa"}}
STUDY = TINY_STUDY | {
    "corpora": [{"name": "mine", "path": "corpus/ratings.csv"}],
    "attributes": ["arousal"],
    "methods": [QA_METHOD, "ranknet-avg"],
}
RULES_AFTER_TRAINING = {"collect_scores", "evaluate", "compare", "report", "export_ranker"}


class Project:
    """A working directory at `path`, with a synthetic corpus whose first 50 ratings are withheld."""

    def __init__(self, path):
        self.path = path
        self.results = path / "results/studies/study"
        size = {"speakers": 8, "clips": 90}
        corpus = ingest_corpus(CorpusSettings(name="toy", format="synthetic", audio=path / "corpus", synthetic=size))
        files = corpus.clips.select("clip", "speaker", file=pl.col("audio").str.strip_prefix(f"{path}/corpus/"))
        self.ratings = corpus.ratings.join(files, "clip").drop("clip").sort("file")
        self.write_ratings(self.ratings[50:])

    def write_ratings(self, ratings):
        ratings.write_csv(self.path / "corpus/ratings.csv")

    def count_stale_jobs(self, settings=STUDY, *options):
        """Return the number of jobs that a dry run of `settings` lists, by rule."""
        result = run_study(self.path, settings, "-n", *options)
        rows = re.findall(r"^(\w+) +(\d+)(?:  .+)?$", result.stdout + result.stderr, re.MULTILINE)
        return {rule: int(count) for rule, count in rows if rule != "total"}

    def count_stored_vectors(self):
        return sum(pl.read_parquet(path).height for path in self.path.glob("results/features/*/*.parquet"))

    def read_model_files(self):
        """Return the modification time and the bytes of each method's model file."""
        return {
            path.parent.name: (path.stat().st_mtime_ns, path.read_bytes())
            for path in self.results.glob("models/*/*.safetensors")
        }


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("take {2}"))
    assert run_study(project.path, STUDY).stderr.splitlines()[-1].endswith("studies/study/report.html")
    return project


def override_study(**overrides):
    return copy.deepcopy(STUDY) | overrides


def test_reordered_keys_rerun_nothing(project):
    result = run_study(project.path, dict(reversed(STUDY.items())), "--cores", "16")
    assert "Nothing to be done" in result.stderr
    assert result.stderr.splitlines()[-1].endswith("report.html")


@pytest.mark.parametrize(
    ("overrides", "expected_job_counts", "downstream_rules"),
    [
        ({"report": {"significance": 0.01}}, {}, {"compare", "report"}),
        ({"seeds": 3}, {"train": 4}, RULES_AFTER_TRAINING),
        ({"methods": [QA_METHOD, "ranknet-avg", "ridge"]}, {"train": 1, "count_pairs": 1}, RULES_AFTER_TRAINING),
        ({"methods": [QA_METHOD | {"epochs": 4}, "ranknet-avg"]}, {"train": 1, "count_pairs": 1}, RULES_AFTER_TRAINING),
    ],
    ids=["significance", "more seeds", "one more method", "one method's setting"],
)
def test_a_changed_setting_reruns_only_the_dependent_rules(project, overrides, expected_job_counts, downstream_rules):
    job_counts = project.count_stale_jobs(override_study(**overrides))
    assert job_counts == expected_job_counts | dict.fromkeys(downstream_rules, 1)


@pytest.mark.parametrize(
    ("module", "first_stale_rule", "unaffected_rules"),
    [
        ("training/losses.py", "train", {"extract", "pairs"}),
        ("evaluation/significance.py", "compare", {"train"}),
        ("pipeline/study_split.py", "split", {"ingest", "audit"}),
        ("pipeline/training_inputs.py", "train", {"extract", "pairs"}),
    ],
)
def test_changed_code_reruns_its_rule_and_those_downstream(
    project, tmp_path, monkeypatch, module, first_stale_rule, unaffected_rules
):
    for name in ("src", "workflow", "profiles"):
        shutil.copytree(ROOT / name, tmp_path / name, copy_function=shutil.copy)  # new timestamps, as after an install
    shutil.copy(ROOT / "Snakefile", tmp_path)
    with (tmp_path / "src/qapref" / module).open("a") as source:
        source.write("CHANGED = True\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "src"))
    stale_jobs = project.count_stale_jobs()
    assert {first_stale_rule, "report"} <= set(stale_jobs) and not unaffected_rules & set(stale_jobs)


def test_snakemake_metadata_timestamps_and_an_empty_directory_trigger_no_rerun(project):
    shutil.rmtree(project.path / ".snakemake")
    (project.path / "corpus/plots").mkdir()
    for age, path in enumerate(sorted(project.path.glob("results/**/*"))):
        os.utime(path, (1e9 - age, 1e9 - age))
    assert project.count_stale_jobs() == {}


def test_a_copied_project_retrains_nothing(project, tmp_path):
    copy_path = tmp_path / "copy"
    shutil.copytree(project.path, copy_path, copy_function=shutil.copy, ignore=shutil.ignore_patterns(".snakemake"))
    result = run_study(copy_path, STUDY, "--verbose")
    assert "Corpus mine" in result.stderr and not re.search("Trained|Extracting", result.stderr)
    assert result.stderr.splitlines()[-1].endswith("copy/results/studies/study/report.html")


def test_a_first_method_on_a_feature_table_trains_only_itself(project):
    previous_models = project.read_model_files()
    files = project.ratings["file"].unique().sort()
    pl.DataFrame({"file": files, "x": range(len(files))}).write_csv(project.path / "vectors.csv")
    method = {"name": "table", "loss": "ridge", "features": {"table": "vectors.csv"}}
    result = run_study(project.path, override_study(methods=[*STUDY["methods"], method]), "--until", "train")
    assert re.findall(r"Trained (\S+),", result.stderr) == ["table"]
    assert previous_models.items() < project.read_model_files().items()


def test_a_partial_run_renames_the_report_and_a_restored_backup_is_detected_as_stale(project, tmp_path):
    run_study(project.path, STUDY)
    backup = shutil.copytree(project.results, tmp_path / "backup")
    other_study = override_study(split={"seed": 1})
    result = run_study(project.path, other_study, "--until", "prepare", "count_pairs")
    assert "no current report" in result.stderr and not (project.results / "report.html").exists()
    assert (project.results / "report.outdated.html").read_bytes() == (backup / "report.html").read_bytes()
    assert "split" not in project.count_stale_jobs(other_study)

    shutil.copy(backup / "split.parquet", project.results)
    assert "split" in project.count_stale_jobs(other_study)
    shutil.rmtree(project.results)
    shutil.copytree(backup, project.results, copy_function=shutil.copy)
    assert {"split", "train", "report"} <= set(project.count_stale_jobs(other_study))
    assert project.count_stale_jobs() == {}


def test_user_files_and_edits_are_preserved_and_deleted_results_are_rebuilt(project):
    user_paths = [project.results / name for name in ("figures/mine.pdf", "tables/mine.csv", "ranker/notes.txt")]
    previous_models = project.read_model_files()
    metrics = (project.results / "metrics.csv").read_bytes()
    tau = (project.results / "tables/tau.csv").read_bytes()
    for path in (*user_paths, project.results / "metrics.csv"):
        path.write_text("mine")
    ranker_model_path = next(project.results.glob("ranker/models/method*"))
    ranker_model_path.unlink()
    assert "kept as metrics.edited.csv" in run_study(project.path, STUDY).stderr
    assert {path.read_text() for path in (*user_paths, project.results / "metrics.edited.csv")} == {"mine"}
    assert (project.results / "metrics.csv").read_bytes() == metrics
    assert ranker_model_path.exists() and project.read_model_files() == previous_models
    assert not (project.results / "report.outdated.html").exists()
    for path in (project.results / "tables/tau.csv", ranker_model_path):  # as from a backup
        path.write_text("older")
    assert "kept as tau.edited.csv" in run_study(project.path, STUDY).stderr
    assert (project.results / "tables/tau.csv").read_bytes() == tau and ranker_model_path.read_bytes() != b"older"


def test_a_failed_export_preserves_the_previous_ranker(project, tmp_path, monkeypatch):
    manifest_path = project.results / "ranker/ranker.json"
    expected_manifest = manifest_path.read_bytes()
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def fail_to_write(event, arguments):\n"
        "    if event == 'open' and str(arguments[0]).endswith('ranker.json') and arguments[1] == 'w':\n"
        "        raise OSError('simulated disk error')\n"
        "sys.addaudithook(fail_to_write)\n"
    )
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path))
        result = run_study(project.path, STUDY, "--forcerun", "export_ranker", check=False)
    assert result.returncode and result.stderr.splitlines()[-1] == "qapref: simulated disk error"
    assert "backup" not in result.stderr and manifest_path.read_bytes() == expected_manifest


def test_another_study_file_of_the_same_name_is_rejected(project):
    (project.path / "b").mkdir()
    command = write_study_command(project.path / "b", TINY_STUDY)
    result = subprocess.run([*command[:-1], "b/study.yaml"], cwd=project.path, capture_output=True, text=True)
    assert result.returncode and "`study: study-2`" in result.stderr.splitlines()[-1]


def test_braces_in_settings_are_not_wildcards(project):
    corpora = [{"name": "{a}", "path": "corpus/ratings.csv", "columns": {"arousal": "{rater}_A"}}]
    study = override_study(corpora=corpora, methods=[QA_METHOD | {"name": "{b}"}])
    assert project.count_stale_jobs(study)["report"] == 1


def test_consensus_retrains_only_qa_even_after_a_value_that_yielded_no_pair(project):
    previous_models = project.read_model_files()
    failure = run_study(
        project.path, override_study(methods=[QA_METHOD | {"labels": {"consensus": 1}}, "ranknet-avg"]), check=False
    )
    assert failure.returncode and "leave no pair" in failure.stderr.splitlines()[-1]
    assert "no current report" in failure.stderr and not (project.results / "report.html").exists()
    result = run_study(
        project.path, override_study(methods=[QA_METHOD | {"labels": {"consensus": 0.7}}, "ranknet-avg"]), "--verbose"
    )
    assert "Extracting" not in result.stderr
    assert project.read_model_files()["ranknet-avg"] == previous_models["ranknet-avg"]
    assert project.read_model_files()["qa"][1] != previous_models["qa"][1]


def test_test_clips_do_not_affect_the_weights_and_only_replaced_audio_is_extracted(project):
    old_mtime, old_weights = project.read_model_files()["ranknet-avg"]
    vector_count = project.count_stored_vectors()
    test_clips = pl.read_parquet(project.results / "split.parquet").filter(part="test")["clip"]
    flipped = pl.when(pl.col("file").is_in(test_clips.implode())).then(8 - pl.col("arousal")).otherwise("arousal")
    project.write_ratings(project.ratings[50:].with_columns(arousal=flipped).reverse())
    audio_path = project.path / "corpus" / test_clips[0]
    samples, rate = soundfile.read(audio_path)
    soundfile.write(audio_path, samples[::-1], rate)
    for path in (audio_path, project.path / "corpus/ratings.csv"):
        os.utime(path, (1e9, 1e9))

    run_study(project.path, override_study(methods=["ranknet-avg"]), "--cores", "1")
    new_mtime, new_weights = project.read_model_files()["ranknet-avg"]
    assert new_mtime != old_mtime and new_weights == old_weights
    assert project.count_stored_vectors() == vector_count + 1
    for table in (pl.read_parquet(project.results / "scores.parquet"), pl.read_csv(project.results / "metrics.csv")):
        assert table["method"].unique().to_list() == ["ranknet-avg"]

    os.utime(audio_path, (9e8, 9e8))
    assert {"audit", "train"} <= set(project.count_stale_jobs(override_study(methods=["ranknet-avg"])))


def test_a_second_study_on_the_moved_corpus_extracts_only_ten_added_clips(project):
    vector_count = project.count_stored_vectors()
    project.write_ratings(project.ratings)
    (project.path / "corpus").rename(project.path / "moved")
    corpora = [{"name": "mine", "path": "moved/ratings.csv"}]
    run_study(project.path, override_study(study="情" * 90, corpora=corpora, split={"seed": 1}), "--until", "prepare")
    assert project.count_stored_vectors() == vector_count + 10


def test_the_checkout_works_as_a_module_of_another_workflow(tmp_path):
    (tmp_path / "Snakefile").write_text(
        f"module emotion:\n    snakefile: {str(ROOT / 'Snakefile')!r}\n    config: {TINY_STUDY!r}\n\n"
        "use rule * from emotion as emotion_*\n"
    )
    (tmp_path / "parent.yaml").write_text("samples: [a]")
    command = [
        sys.executable,
        "-m",
        "snakemake",
        "--configfile",
        "parent.yaml",
        "--cores",
        "2",
        "results/studies/study/labels.csv",
    ]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert pl.read_csv(tmp_path / "results/studies/study/labels.csv")["pairs_kept"].min() > 0
