"""Predictions, by `qapref evaluate` and as a study's methods. All ratings here are synthetic."""

import html
import re

import numpy as np
import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal
from scipy.stats import kendalltau
from support.study_runner import run_study
from typer.testing import CliRunner

from qapref.cli.main import app
from qapref.cli.study_checks import collect_study_check_results
from qapref.config.loading import load_study
from qapref.errors import QaprefError
from qapref.importers.ingest import ingest_corpus
from qapref.report import html_report
from qapref.report.figure_export import FigurePanels
from qapref.splits.speaker_split import build_speaker_independent_split

CLIP_COUNT, RATERS = 240, ["r1", "r2", "r3", "r4", "007"]
CORPUS = {"name": "ratings", "path": "ratings.csv"}


@pytest.fixture
def clips(tmp_path, monkeypatch):
    """Write ratings.csv, in which rater 007 guesses, good.csv and poor.csv. Figures take long, so none is drawn."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(html_report, "write_figure", lambda *_: FigurePanels([], 1))
    rng, indices = np.random.default_rng(0), np.arange(CLIP_COUNT)
    latent = rng.normal(4, 1, CLIP_COUNT)
    table = pl.DataFrame(
        {
            "file": [f"wav/{index}.wav" for index in indices],
            "speaker": indices % 40,
            "site": np.where(indices % 3, "x", "y"),
        }
    )
    ratings = [
        (latent if rater != "007" else rng.permutation(latent)) + rng.normal(0, 0.7, CLIP_COUNT) for rater in RATERS
    ]
    ratings = np.round(ratings).clip(1, 7)
    rows = (
        table.with_columns(rater=pl.lit(rater), warmth=rater_values)
        for rater, rater_values in zip(RATERS, ratings, strict=True)
    )
    pl.concat(rows).write_csv("ratings.csv")
    table = table.with_columns(truth=ratings.mean(axis=0))
    for name, noise in (("good", 0.5), ("poor", 2)):
        table = table.with_columns(pl.Series(name, latent + rng.normal(0, noise, CLIP_COUNT)))
        table.select("file", warmth=name).write_csv(f"{name}.csv")
    return table


def run_evaluate(*arguments):
    result = CliRunner().invoke(app, ["evaluate", *arguments, "--out", "out"], catch_exceptions=False)
    return result, pl.read_csv("out/metrics.csv")


def get_tau(metrics, method="good"):
    return metrics.filter(method=method, metric="tau")["value"][0]


def compute_expected_tau(clips, method="good"):
    return pytest.approx(kendalltau(clips[method], clips["truth"]).statistic)


def test_predictions_are_evaluated_unchanged_on_their_common_clips(clips, tmp_path):
    rows = clips[3:].select(File=pl.col("file").str.extract(r"\d+", 0), note=pl.lit("a"), Warmth="poor").reverse()
    rows.with_columns(pl.when(pl.col("File") != "3").then("Warmth")).write_csv(
        "poor.csv", separator=";", decimal_comma=True
    )
    result, metrics = run_evaluate("ratings.csv", "good.csv", "poor.csv", "--by", "site")
    assert (get_tau(metrics), get_tau(metrics, "poor")) == (
        compute_expected_tau(clips[4:]),
        compute_expected_tau(clips[4:], "poor"),
    )
    assert "4 of 240 test clips lack a prediction" in result.stderr and "good is better" in result.stdout
    assert pl.read_csv("out/tables/left-out.csv").select("Reason", "Clips").row(0) == (
        "no prediction of warmth by poor",
        4,
    )
    assert pl.read_csv("out/tests.csv").drop_nulls("verdict")["a", "verdict"].rows() == [
        ("good", "better"),
        ("poor", "unclear"),
    ]
    scores = pl.read_parquet("out/scores.parquet").filter(method="good").join(clips, left_on="clip", right_on="file")
    assert scores["rating"].to_list() == scores["score"].to_list() == scores["good"].to_list()
    by_site = pl.read_csv("out/tables/tau-by-site.csv").row(1, named=True)
    assert by_site["good low"] < by_site["good"] == compute_expected_tau(clips[4:].filter(site="y"))
    header = (tmp_path / "out/tables/listeners.csv").read_text().splitlines()[0]
    assert header == "attribute,corpus,method,listener_tau,model_tau,ceiling"


def test_the_reports_where_line_drops_the_flagged_rater_and_keeps_other_conditions(clips, tmp_path):
    corpus = CORPUS | {"use": "test", "where": {"site": "x", "rater": {"not": "r4"}}}
    for flagged in (["007"], []):
        (tmp_path / "s.yaml").write_text(yaml.safe_dump({"corpora": [corpus], "attributes": ["warmth"]}))
        run_evaluate("s.yaml", "good.csv")
        raters = pl.read_csv("out/tables/raters.csv", infer_schema=False)
        assert raters.filter(Flagged="yes")["Rater"].to_list() == flagged
        for line in re.findall("<pre>(where: .*)</pre>", (tmp_path / "out/report.html").read_text(encoding="utf-8")):
            corpus |= yaml.safe_load(html.unescape(line))
    assert sorted(raters["Rater", "Ratings"].rows()) == [(rater, "160") for rater in RATERS[:3]]


@pytest.mark.parametrize("dropped_columns", [[], ["speaker"]], ids=["speakers", "no speakers"])
def test_only_the_test_partition_of_a_predefined_split_is_scored(clips, dropped_columns):
    part = pl.when(pl.col("site") == "x").then(pl.lit("train")).otherwise(pl.lit("test"))
    pl.read_csv("ratings.csv", infer_schema=False).with_columns(split=part).drop(dropped_columns).write_csv(
        "ratings.csv"
    )
    result, metrics = run_evaluate("ratings.csv", "good.csv", "poor.csv")
    assert get_tau(metrics) == compute_expected_tau(clips.filter(site="y"))
    assert "160 of 240 rows name clips outside the test part" in result.stderr
    assert ("add a column speaker" in result.stdout) == bool(dropped_columns)


@pytest.mark.parametrize("dropped_columns", [[], ["speaker"]], ids=["speakers", "no speakers"])
def test_split_without_test_partition_is_rejected_and_the_suggestion_works(clips, tmp_path, dropped_columns):
    part = pl.when(pl.col("site") == "x").then(pl.lit("train")).otherwise(pl.lit("dev"))
    pl.read_csv("ratings.csv", infer_schema=False).with_columns(split=part).drop(dropped_columns).write_csv(
        "ratings.csv"
    )
    with pytest.raises(QaprefError, match="leaves 0 test clip") as error:
        run_evaluate("ratings.csv", "good.csv")
    suggested_keys = yaml.safe_load("\n".join(re.findall("`([^`]*: [^`]*)`", str(error.value))))
    (tmp_path / "s.yaml").write_text(yaml.safe_dump({"corpora": [CORPUS | suggested_keys], "attributes": ["warmth"]}))
    assert get_tau(run_evaluate("s.yaml", "good.csv")[1]) == compute_expected_tau(clips.filter(site="y"))


def test_predictions_of_another_part_and_test_speakers_in_train_are_named(clips):
    part = pl.when((pl.col("site") == "y") & (pl.col("speaker") < "2")).then(pl.lit("test")).otherwise(pl.lit("train"))
    pl.read_csv("ratings.csv", infer_schema=False).with_columns(split=part).write_csv("ratings.csv")
    assert "also has 12 test speakers in train or dev" in run_evaluate("ratings.csv", "good.csv")[0].stdout
    clips.filter(site="x").select("file", warmth="good").write_csv("good.csv")
    with pytest.raises(QaprefError, match="Its rows name clips of other parts"):
        run_evaluate("ratings.csv", "good.csv")


def test_cautions_name_a_method_on_another_scale_and_one_that_lacks_an_attribute(clips, tmp_path):
    pl.read_csv("ratings.csv", infer_schema=False).with_columns(pace="warmth").write_csv("ratings.csv")
    predictions = clips.select("file", warmth=pl.col("poor") / 7, pace="poor")
    pl.concat([predictions, predictions[:1].with_columns(file=pl.lit("mean"))]).write_csv("poor.csv")
    result, _ = run_evaluate("ratings.csv", "good.csv", "poor.csv")
    assert re.findall("Caution. ([^,.]*)", result.stdout) == [
        "The headline passes over good",
        "poor is not on the ratings' scale for warmth",
    ]
    assert "no other method" not in result.stdout and "The first is row 242" in result.stderr
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert not re.search("is13|mlp|over the seeds", page)


@pytest.mark.parametrize("bias", [0, 2])
def test_consistent_rater_baseline_is_reported_when_raters_are_biased(clips, bias):
    ratings = pl.read_csv("ratings.csv", schema_overrides={"rater": pl.String}).filter(pl.col("rater") != "007")
    ratings = ratings.with_columns(pl.col("warmth") + bias * (pl.col("rater") > "r2"))
    ratings.write_csv("ratings.csv")
    table = ratings["warmth"].to_numpy().reshape(4, CLIP_COUNT)
    expected_tau = np.mean(
        [kendalltau(rater_values, table.sum(axis=0) - rater_values).statistic for rater_values in table]
    )
    reported_taus = re.findall(
        r"one and the same rater reaches ([\d.]+)", run_evaluate("ratings.csv", "good.csv")[0].stdout
    )
    assert reported_taus == [f"{expected_tau:.2f}"] * bool(bias)


def test_equal_file_names_use_their_directories_and_reversed_scores_get_a_warning(clips, tmp_path):
    for directory, sign in (("a", 1), ("b", -1)):
        (tmp_path / directory).mkdir()
        clips.select("file", warmth=sign * pl.col("good")).write_parquet(f"{directory}/test.parquet")
    result, metrics = run_evaluate("ratings.csv", "a/test.parquet", "b/test.parquet")
    assert get_tau(metrics, "a/test") == -get_tau(metrics, "b/test") == compute_expected_tau(clips)
    assert "b/test orders the clips in reverse" in result.stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,duration\nwav/1.wav,2", "none is named after an attribute"),
        ("file,valence\nwav/1.wav,2", "none is named after an attribute"),
        ("file,warmth,prediction\nwav/1.wav,2,3", "both 'warmth' and 'prediction' may be"),
        ("file,warmth", "a header but no prediction"),
        ("file,x,y\nwav/1.wav,2,3", "both 'x' and 'y' may be the prediction of warmth"),
        ("wav/1.wav,2.5,3.5", "both 'field 2' and 'field 3' may be the prediction of warmth"),
        ("ref,deg,warmth\nwav/1.wav,wav/2.wav,3.5", "both 'ref' and 'deg' name rated clips"),
        ("file,warmth\nother.wav,2", "predicts none of the 240 test clips"),
        ("file,warmth,corpus\nwav/1.wav,2,MSP", "column 'corpus' holds 'MSP', not 'ratings'"),
        ("warmth,clip\n2,take", "under 'clip' its name"),
        ("file,warmth,warmth_pred\nwav/1.wav,2,3", "both 'warmth' and 'warmth_pred' may be the prediction"),
        ("file,warmth\nwav/1.wav,2\nwav/2.wav,high", "row 3: warmth is 'high', not a number"),
        ("file,warmth\nwav/1.wav,2\nwav/1.wav,3", "row 3: it fits wav/1.wav, as does row 2"),
        ("file,warmth\nwav/1.wav,", "No test clip has a prediction of warmth in every one"),
    ],
)
def test_invalid_predictions_are_rejected_without_output(clips, tmp_path, text, message):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(QaprefError, match=message):
        run_evaluate("ratings.csv", "good.csv", "bad.csv")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("study_attributes", [["warmth", "arousal"], ["arousal"], None])
def test_options_do_not_change_the_split_of_a_study_file(clips, tmp_path, study_attributes):
    ratings, speaker = pl.read_csv("ratings.csv", infer_schema=False), pl.col("speaker").cast(pl.Int64)
    ratings = ratings.with_columns(
        arousal=pl.when(speaker >= 7).then("warmth"), warmth=pl.when(speaker < 31).then("warmth")
    )
    ratings.write_csv("ratings.csv")
    (tmp_path / "s.yaml").write_text(yaml.safe_dump({"corpora": [CORPUS], "attributes": study_attributes}))
    study = load_study(tmp_path / "s.yaml")
    split = build_speaker_independent_split(
        {"ratings": ingest_corpus(study.get_import_settings(study.corpora[0])).clips}, study, {}
    ).table
    run_evaluate("s.yaml", "good.csv", "--attribute", "warmth", "--by", "site")
    assert set(pl.read_parquet("out/scores.parquet")["clip"]) == set(split.filter(speaker < 31, part="test")["clip"])


def test_attribute_option_skips_a_corpus_without_that_attribute(clips, tmp_path):
    clips.select(file="other/" + pl.col("file"), speaker="speaker", pace="truth").write_csv("other.csv")
    corpora = [CORPUS | {"use": "test"}, {"name": "other", "path": "other.csv"}]
    (tmp_path / "s.yaml").write_text(yaml.safe_dump({"corpora": corpora, "attributes": ["warmth", "pace"]}))
    assert get_tau(run_evaluate("s.yaml", "good.csv", "--attribute", "warmth")[1]) == compute_expected_tau(clips)


@pytest.mark.parametrize(
    "columns",
    [
        {"warmth": "truth", "pred_warmth": "good"},
        {"Warmth (predicted)": "good", "warmth": ((pl.col("truth") - 1) / 6).round(3)},
        {"warmth_pred": "good"},
        {"warmth": "good", "clip": pl.int_range(pl.len())},
        {"warmth": "truth", "output": "good", "warmth_std": "poor"},
        {"mean": "truth", "score": "good", "run": pl.lit(3)},
        {"snr": "poor", "y_pred": "good"},
    ],
    ids=["truth", "rescaled truth", "marked name", "row counter", "unnamed", "unnamed truth", "marker alone"],
)
def test_the_prediction_column_is_scored_beside_other_columns(clips, columns):
    clips.reverse().select("file", **columns).write_csv("good.csv")
    options = () if "warmth" in str(list(columns)).lower() else ("--attribute", "warmth")
    assert get_tau(run_evaluate("ratings.csv", "good.csv", *options)[1]) == compute_expected_tau(clips)


@pytest.mark.parametrize(
    ("name", "header", "row_template"),
    [
        ("good.txt", "", "{stem},{score}"),
        ("good.txt", "", "{score}\t{file}"),
        ("good.txt", "", "{file} {score}"),
        ("good.csv", "ref,deg,warmth_pred,model\n", "wav/0.wav,{file},{score},m1"),
        ("good.csv", "id,wav_path,utmos\n", "{index},{file},{score}"),
        ("good.jsonl", "", '{{"audio_filepath": "{file}", "duration": {index}.5, "score": {score}}}'),
    ],
    ids=["no header", "score first", "spaces", "reference", "row id", "JSON Lines"],
)
def test_prediction_file_layouts_score_every_clip(clips, tmp_path, name, header, row_template):
    rows = enumerate(clips.reverse().select("file", "good").rows())
    lines = [row_template.format(index=index, file=file, stem=file[4:-4], score=score) for index, (file, score) in rows]
    (tmp_path / name).write_text(header + "\n".join(lines))
    assert get_tau(run_evaluate("ratings.csv", name, "--attribute", "warmth")[1]) == compute_expected_tau(clips)
    assert pl.read_parquet("out/scores.parquet")["score"].count() == CLIP_COUNT


def test_among_several_attributes_an_unnamed_column_or_a_copy_of_the_truth_is_not_scored(clips):
    pl.read_csv("ratings.csv", infer_schema=False).with_columns(pace="warmth").write_csv("ratings.csv")
    options = ("--attribute", "warmth", "--attribute", "pace")
    clips.select("file", output="good").write_csv("good.csv")
    with pytest.raises(QaprefError, match="or choose one with `--attribute`"):
        run_evaluate("ratings.csv", "good.csv", *options)
    clips.select("file", warmth="truth", output="good").write_csv("good.csv")
    with pytest.raises(QaprefError, match=r"'warmth' equals the truth of warmth.*such as 'output'"):
        run_evaluate("ratings.csv", "good.csv", *options)
    clips.select("file", pace="truth", warmth="good").write_csv("good.csv")
    run_evaluate("ratings.csv", "good.csv", *options)
    assert pl.read_parquet("out/scores.parquet").drop_nulls("score")["attribute"].unique().to_list() == ["warmth"]


def test_a_copy_of_the_truth_is_reported_if_it_is_the_only_column(clips):
    clips.select("file", warmth="truth").write_csv("good.csv")
    assert "'warmth' equals the truth of warmth" in run_evaluate("ratings.csv", "good.csv")[0].stderr


def test_check_finds_a_missing_file_and_a_wrong_column(clips, tmp_path):
    def get_check_errors(**settings):
        defaults = {"corpora": [CORPUS], "attributes": ["warmth"], "methods": [{"predictions": "good.csv"}]}
        (tmp_path / "s.yaml").write_text(yaml.safe_dump(defaults | settings))
        return " ".join(collect_study_check_results(tmp_path / "s.yaml").errors)

    assert get_check_errors(report={"by": "site"}) == ""
    assert "no column 'sight'" in get_check_errors(report={"by": "sight"})
    assert "gone.csv" in get_check_errors(methods=[{"predictions": "gone.csv"}])


@pytest.mark.slow
def test_study_matches_evaluate_and_reruns_when_predictions_change(clips, tmp_path):
    settings = {"corpora": [CORPUS], "attributes": ["warmth"], "report": {"by": ["site"]}}
    methods = [{"predictions": "good.csv"}, {"name": "poor", "predictions": "poor.csv"}]
    assert "ranker" not in run_study(tmp_path, settings | {"methods": methods}, "--cores", "1").stderr
    run_evaluate("study.yaml", "good.csv", "poor.csv")
    directory = tmp_path / "results/studies/study"
    for name in ("metrics.csv", "tests.csv", "tables/listeners.csv", "tables/tau-by-site.csv"):
        assert_frame_equal(pl.read_csv(directory / name), pl.read_csv(f"out/{name}"))

    clips.select("file", "poor").write_csv("vectors.csv")
    clips[::2].select("file", warmth="good").write_csv("good.csv")
    settings |= {"methods": [methods[0], "ridge"], "features": {"table": "vectors.csv"}, "seeds": 2}
    run_study(tmp_path, settings, "--cores", "1")
    test_clips = pl.read_parquet(directory / "split.parquet").filter(part="test")
    common, metrics = (
        clips[::2].join(test_clips, left_on="file", right_on="clip"),
        pl.read_csv(directory / "metrics.csv"),
    )
    assert (get_tau(metrics), get_tau(metrics, "ridge")) == (
        compute_expected_tau(common),
        compute_expected_tau(common, "poor"),
    )
    assert (directory / "ranker/ranker.json").exists()
