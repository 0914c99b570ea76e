import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import kendalltau, pearsonr, spearmanr, t
from sklearn.metrics import roc_auc_score
from support.synthetic_scores import simulate_scores

from qapref.evaluation.metric_tables import UNKNOWN_SPEAKERS, compute_metric_tables
from qapref.evaluation.ranking_metrics import local_tau, precision_at

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # other tests' garbage is collected here


def compute_scipy_tau(score, truth):
    return kendalltau(score, truth).statistic


def average_by_group(rows, keys, metric_function=compute_scipy_tau):
    """Return the mean of `metric_function(score, truth)` over the groups of `rows` by the columns `keys`."""
    return np.mean(
        [metric_function(group["score"].to_numpy(), group["truth"].to_numpy()) for group in rows.partition_by(keys)]
    )


def get_value_and_reason(metrics, metric, method="a"):
    return metrics.filter(method=method, seed=0, metric=metric).select("value", "reason").row(0)


def test_metrics_are_computed_within_folds_and_then_averaged():
    scores, split = simulate_scores(folds=3, clips=900)
    metrics, _ = compute_metric_tables(scores, split, ["a", "b"])
    assert len(metrics) == 2 * 3 * 62
    for metric, metric_function in {
        "tau": compute_scipy_tau,
        "tau_hi_20": lambda score, truth: local_tau(score, truth, 20),
        "tau_lo_10_retrieved": lambda score, truth: local_tau(score, truth, 10, end="lo", by="score"),
        "p_at_7": lambda score, truth: precision_at(score, truth, 7),
    }.items():
        expected = average_by_group(scores.filter(method="b", seed=0), "fold", metric_function)
        assert get_value_and_reason(metrics, metric, "b") == (pytest.approx(expected), None)


def test_corpora_with_the_same_clip_and_speaker_names_stay_apart():
    one, two = simulate_scores(), [table.with_columns(corpus=pl.lit("d/Test1")) for table in simulate_scores(seed=1)]
    together = compute_metric_tables(*(pl.concat(both) for both in zip(one, two, strict=True)), ["a"])
    for table, expected in zip(together, compute_metric_tables(*two, ["a"]), strict=True):
        assert_frame_equal(table.filter(corpus="d/Test1"), expected)


def test_row_order_and_reading_from_a_file_change_nothing(tmp_path):
    scores, split = simulate_scores(folds=3)
    scores.sample(fraction=1, shuffle=True, seed=0).write_parquet(tmp_path / "scores.parquet")
    shuffled = compute_metric_tables(pl.scan_parquet(tmp_path / "scores.parquet"), split.reverse(), ["a", "b"])
    for left, right in zip(shuffled, compute_metric_tables(scores, split, ["a", "b"]), strict=True):
        assert_frame_equal(left, right, check_exact=True)


@pytest.mark.parametrize(("folds", "shared"), [(1, False), (3, False), (3, True), (9, False)])
def test_tau_by_group_and_without_each_speaker_match_scipy(folds, shared):
    scores, split = simulate_scores(folds=folds, shared=shared)
    _, groups = compute_metric_tables(scores, split, ["a"])
    rows = scores.filter(method="a").join(split.fill_null(UNKNOWN_SPEAKERS), on=["clip", "fold"])
    assert groups["by"].to_list() == ["speaker"] * 9 + ["gender"] * 2
    for group in groups.iter_rows(named=True):
        is_in_group = pl.col(group["by"]) == group["group"]
        assert group["clips"] == rows.filter(is_in_group)["clip"].n_unique()
        assert (group["tau"], group["reason"]) == (
            pytest.approx(average_by_group(rows.filter(is_in_group), ["seed", "fold"])),
            None if group["by"] == "speaker" else "no interval: fewer than 8 test speakers",
        )
        if group["by"] == "speaker":
            assert group["tau_without"] == pytest.approx(average_by_group(rows.filter(~is_in_group), ["seed", "fold"]))


IN_FOLD_0 = pl.col("fold") == 0


@pytest.mark.parametrize(
    ("column", "value", "where", "reason"),
    [
        ("truth", 1.0, True, "all truths are equal"),
        ("score", 1.0, IN_FOLD_0, "all scores are equal"),
        ("score", np.nan, IN_FOLD_0, "some scores are not finite"),
        ("method", pl.lit("other"), IN_FOLD_0, "the labels leave no pair to train on"),
        ("method", pl.lit("other"), True, "the labels leave no pair to train on"),
    ],
)
def test_an_undefined_tau_is_null_with_its_reason(column, value, where, reason):
    scores, split = simulate_scores(folds=3)
    scores = scores.with_columns(pl.when(where).then(value).otherwise(column).alias(column))
    metrics, groups = compute_metric_tables(scores, split, ["a"])
    assert metrics.filter(metric="tau").select("value", "reason").rows() == [(None, reason)] * 3
    assert metrics.filter(pl.col("value").is_null(), pl.col("reason").is_null()).is_empty()
    assert groups.filter(group=UNKNOWN_SPEAKERS).select("tau", "reason", "tau_without").row(0) == (None, reason, None)


def test_a_fold_of_equal_truths_is_skipped_and_counted():
    scores, split = simulate_scores(folds=3)
    metrics, _ = compute_metric_tables(
        scores.with_columns(truth=pl.when(IN_FOLD_0).then(0.0).otherwise("truth")), split, ["a"]
    )
    expected = average_by_group(scores.filter(~IN_FOLD_0, method="a", seed=0), "fold")
    assert get_value_and_reason(metrics, "tau") == (
        pytest.approx(expected),
        "mean of 2 of 3 folds: all truths are equal",
    )


def test_too_few_clips_and_an_unrated_test_set_are_stated():
    scores, split = simulate_scores(speakers=2, clips=4)
    metrics, _ = compute_metric_tables(scores, pl.concat([split, split.with_columns(corpus=pl.lit("unrated"))]), ["a"])
    assert (
        get_value_and_reason(metrics, "p_at_1") == get_value_and_reason(metrics, "tau_hi_10") == (None, "too few clips")
    )
    assert get_value_and_reason(metrics.filter(corpus="unrated"), "tau") == (None, "no test clip is rated")


def test_traces_are_measured_within_recordings():
    scores, split = simulate_scores(seeds=1, noise={"a": 2})
    split = split.with_columns(recording=pl.col("speaker").fill_null("flat"))
    rows = scores.join(split, on="clip").with_columns(
        mark=pl.when(pl.col("truth") > 5, pl.col("recording") != "flat").then(1).otherwise(2),
        score=pl.col("score") + np.linspace(0, 0.01, len(scores)),
    )
    metrics, _ = compute_metric_tables(
        rows.select(scores.columns), split, ["a"], rows.select("corpus", "attribute", "clip", "mark")
    )
    hotspot_rows = rows.filter(pl.col("recording") != "flat").with_columns(truth=pl.col("mark") == 1)
    for metric, expected in {
        "tau_within": average_by_group(rows, "recording"),
        "hotspot_auc_hi": average_by_group(
            hotspot_rows, "recording", lambda score, is_hotspot: roc_auc_score(is_hotspot, score)
        ),
        "hotspot_precision_hi": average_by_group(
            hotspot_rows, "recording", lambda s, is_hotspot: is_hotspot[np.argsort(-s)[: is_hotspot.sum()]].mean()
        ),
        "hotspot_chance_hi": average_by_group(hotspot_rows, "recording", lambda _, is_hotspot: is_hotspot.mean()),
    }.items():
        assert get_value_and_reason(metrics, metric) == (pytest.approx(expected), None)
    assert get_value_and_reason(metrics, "hotspot_auc_lo") == (None, "the raters agree on no hotspot")

    mirrored = rows.with_columns(-pl.col("score", "mark"))
    low, _ = compute_metric_tables(mirrored.select(scores.columns), split, ["a"], mirrored)
    assert get_value_and_reason(low, "hotspot_auc_lo") == get_value_and_reason(metrics, "hotspot_auc_hi")


@pytest.mark.parametrize("folds", [1, 3])
def test_a_speaker_is_left_out_of_every_recording_that_they_are_in(folds):
    scores, split = simulate_scores(seeds=2, folds=folds, noise={"a": 2})
    number = pl.col("clip").str.extract(r"\d+", 0).cast(int)
    split = split.with_columns(
        recording=pl.when(speaker="s1").then(pl.lit("alone")).otherwise(pl.format("{} {}", "fold", number % 2))
    )
    rows = scores.join(split.select("clip", "recording", pl.col("speaker").fill_null(UNKNOWN_SPEAKERS)), on="clip")
    _, groups = compute_metric_tables(scores, split, ["a"])
    for speaker, replicate in groups.filter(by="speaker").select("group", "tau_within_without").rows():
        models = rows.filter(pl.col("speaker") != speaker).partition_by("seed", "fold")
        assert replicate == pytest.approx(np.mean([average_by_group(model, "recording") for model in models]))


def test_the_correlations_match_scipy_and_lins_formula():
    scores, split = simulate_scores(folds=3)
    metrics, _ = compute_metric_tables(scores.with_columns(rating=pl.col("score") / 2), split, ["a"])

    def ccc(score, truth):
        rating = score / 2
        covariance = np.mean((rating - rating.mean()) * (truth - truth.mean()))
        return 2 * covariance / (rating.var() + truth.var() + (rating.mean() - truth.mean()) ** 2)

    metric_functions = {
        "spearman": lambda *both: spearmanr(*both)[0],
        "pearson": lambda *both: pearsonr(*both)[0],
        "ccc": ccc,
    }
    for metric, metric_function in metric_functions.items():
        expected = average_by_group(scores.filter(method="a", seed=0), "fold", metric_function)
        assert get_value_and_reason(metrics, metric) == (pytest.approx(expected), None)


def test_a_local_tau_of_few_speakers_and_a_constant_tau_have_no_interval():
    scores, split = simulate_scores(seeds=1, noise={"a": 2, "exact": 0})
    is_high = pl.col("clip").is_in(split.filter(pl.col("speaker").is_in(["s1", "s2"]))["clip"].implode())
    scores = scores.with_columns(pl.col("score", "truth") + 100 * is_high)
    metrics, _ = compute_metric_tables(scores, split, ["a", "exact"])
    assert get_value_and_reason(metrics, "tau")[1] is None
    assert get_value_and_reason(metrics, "tau_hi_20")[1] == "no interval: fewer than 8 test speakers"
    assert (
        get_value_and_reason(metrics, "tau", "exact")[1] == "no interval: it is the same whichever speaker is left out"
    )


def compute_reference_interval(rows):
    """Return the 95% jackknife interval of the models' mean τ in `rows`, by leaving out each speaker."""
    keys, speakers = ["seed", "fold"], rows["speaker"].unique()
    replicates = np.array([average_by_group(rows.filter(pl.col("speaker") != speaker), keys) for speaker in speakers])
    error = np.sqrt((len(replicates) - 1) / len(replicates) * np.sum((replicates - replicates.mean()) ** 2))
    return pytest.approx(t.interval(0.95, len(replicates) - 1, average_by_group(rows, keys), error))


@pytest.mark.parametrize("folds", [1, 3])
def test_every_tau_has_its_interval_over_speakers(folds):
    scores, split = simulate_scores(speakers=10, folds=folds, clips=900, seeds=2, noise={"a": 2})
    site = pl.col("clip").str.extract(r"(\d)\.").replace_strict({"0": None, "1": "b", "2": "b"}, default="c")
    split = split.with_columns(pl.when(site.is_null() | (pl.col("speaker") != "s4")).then(site).alias("subset:site"))
    metrics, groups = compute_metric_tables(scores, split, ["a"])
    rows = scores.join(split.with_columns(pl.col("speaker").fill_null("none")), on=["clip", "fold"])
    tau = metrics.filter(metric="tau", seed=1)
    assert tau.select("low", "high").row(0) == compute_reference_interval(rows.filter(seed=1))
    assert tau.select("mean_low", "mean_high").row(0) == compute_reference_interval(rows)
    top = rows.filter(
        pl.col("truth").rank("min", descending=True).over("seed", "fold") <= (pl.len().over("seed", "fold") / 5).round()
    )
    assert metrics.filter(metric="tau_hi_20").select("mean_low", "mean_high").row(0) == compute_reference_interval(top)
    assert metrics.filter(pl.col("metric").str.starts_with("tau"))["low"].null_count() == 0
    assert groups.filter(by="site")["group"].to_list() == ["b", "c"]
    for group in groups.filter(by="site").iter_rows(named=True):
        assert (group["low"], group["high"]) == compute_reference_interval(
            rows.filter(pl.col("subset:site") == group["group"])
        )
