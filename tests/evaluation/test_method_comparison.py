import numpy as np
import polars as pl
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportions_ztest
from support.synthetic_scores import simulate_scores

from benchmarks.bench_false_wins import Design, simulate_false_win_rates
from qapref.evaluation.method_comparison import compute_significance_and_verdict_tables
from qapref.evaluation.metric_tables import compute_metric_tables

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # other tests' garbage is collected here
NOISE = {"a": 1, "b": 3, "c": 3.2}


def run_comparison(scores, split, methods=tuple(NOISE), significance=0.05):
    metrics, groups = compute_metric_tables(scores, split, methods)
    return metrics, *compute_significance_and_verdict_tables(metrics, groups, significance)


def get_row(table, **where):
    (only,) = table.filter(**where).to_dicts()
    return only


@pytest.fixture(scope="module", params=[(1, False), (3, False), (3, True)], ids=["split", "folds", "use-test"])
def study(request):
    folds, shared = request.param
    scores, split = simulate_scores(clips=600, folds=folds, shared=shared, noise=NOISE)
    return scores.join(split, on=["clip", "fold"]), *run_comparison(scores, split)


def test_the_papers_tests_match_scipy_and_statsmodels(study):
    _, metrics, tests, _ = study
    assert len(tests) == 6 * (9 + 3 + 2)

    def get_seed_values(metric):
        return [metrics.filter(method=method, metric=metric)["value"].to_numpy() for method in "bc"]

    for metric in ("tau", "tau_hi_20", "tau_lo_10_retrieved"):
        expected = stats.ttest_ind(*get_seed_values(metric), equal_var=False, alternative="greater").pvalue
        assert get_row(tests, a="b", b="c", metric=metric, test="t")["p"] == pytest.approx(expected)
    _, expected = proportions_ztest(np.mean(get_seed_values("p_at_20"), axis=1) * 240, [240, 240], alternative="larger")
    assert get_row(tests, a="b", b="c", metric="p_at_20", test="z")["p"] == pytest.approx(expected, abs=1e-3)
    first, second = np.arctanh(np.mean(get_seed_values("tau"), axis=1))
    expected = stats.norm.sf(first - second, scale=np.sqrt(2 * 0.437 / 596))
    assert get_row(tests, a="b", b="c", test="fisher")["p"] == pytest.approx(expected)


def test_the_speaker_test_matches_leaving_each_speaker_out(study):
    rows, _, tests, verdicts = study

    def compute_tau_difference(rows):
        models = (rows.filter(method=method).partition_by("seed", "fold") for method in "bc")
        return np.subtract(
            *(
                np.mean([stats.kendalltau(model["score"], model["truth"])[0] for model in method_models])
                for method_models in models
            )
        )

    replicates = [
        compute_tau_difference(rows.filter(pl.col("speaker").ne_missing(speaker)))
        for speaker in rows["speaker"].unique()
    ]
    distribution = stats.t(8, scale=np.sqrt(8 / 9 * np.sum((replicates - np.mean(replicates)) ** 2)))
    observed_difference = compute_tau_difference(rows)
    speaker_test = get_row(tests, a="b", b="c", test="speaker")
    expected = [
        observed_difference,
        distribution.sf(observed_difference),
        *(observed_difference + np.array(distribution.interval(0.95))),
    ]
    assert [speaker_test[key] for key in ("difference", "p", "low", "high")] == pytest.approx(expected)
    assert verdicts.filter(verdict="better").select("a", "b", "speakers").rows() == [("a", "b", 9), ("a", "c", 9)]
    assert get_row(verdicts, a="b", b="a")["verdict"] == "unclear"


def test_holm_runs_over_the_ordered_pairs_of_each_test(study):
    for family in study[2].partition_by("metric", "test"):
        assert family["p_holm"].to_numpy() == pytest.approx(multipletests(family["p"].to_numpy(), method="holm")[1])


def test_the_verdict_follows_the_level_and_needs_eight_speakers():
    def get_verdict(speakers, significance=0.05):
        verdicts = run_comparison(*simulate_scores(speakers=speakers, noise=NOISE), significance=significance)[2]
        return get_row(verdicts, a="a", b="c")["verdict"]

    assert [get_verdict(1), get_verdict(7), get_verdict(8), get_verdict(8, 1e-12)] == [
        *["too few speakers"] * 2,
        "better",
        "unclear",
    ]


@pytest.mark.parametrize("speakers", [2, 7])
def test_too_few_speakers_give_a_reason_and_no_interval(speakers):
    metrics, groups = compute_metric_tables(*simulate_scores(speakers=speakers, seeds=1), ["a", "b"])
    tests, verdicts = compute_significance_and_verdict_tables(metrics, groups)
    tables = [metrics.filter(metric="tau"), groups.filter(by="gender"), tests.filter(test="speaker"), verdicts]
    for table in tables:
        assert table["low"].count() == table["high"].count() == 0 < len(table)
        assert all(reason.endswith("fewer than 8 test speakers") for reason in table["reason"])
    assert metrics["mean_low"].count() == verdicts["p_holm"].count() == 0
    assert verdicts["difference"].null_count() == tables[0]["value"].null_count() == 0


@pytest.mark.parametrize(("minor_clip_count", "has_interval"), [(2, False), (20, True)])
def test_two_dominant_speakers_give_a_reason_and_no_interval(minor_clip_count, has_interval):
    speakers = np.repeat(list("abcdefgh"), [100, 100] + [minor_clip_count] * 6)
    scores, split = simulate_scores(clips=len(speakers), seeds=1)
    split = split.with_columns(speaker=speakers, gender=pl.lit("female"))
    metrics, groups = compute_metric_tables(scores, split, ["a", "b"])
    tests, verdicts = compute_significance_and_verdict_tables(metrics, groups)
    metrics = metrics.filter(metric="tau")
    assert set(metrics["mean_low"].is_not_null()) == {has_interval}
    for table in (metrics, groups.filter(by="gender"), tests.filter(test="speaker"), verdicts.filter(a="b")):
        assert set(table["low"].is_not_null()) == {has_interval}
        assert table["reason"].str.contains("effective number of speakers is under 2.5").any() != has_interval
    assert verdicts["p_holm"].null_count() == 0


@pytest.mark.parametrize(
    ("recording_speakers", "units"), [(["s1", "s2"], "recordings"), (["s1"], "speakers or recordings")]
)
def test_reasons_name_the_split_unit(recording_speakers, units):
    scores, split = simulate_scores(speakers=3, seeds=1)
    codes = {speaker: f"rec-{index:08x}" for index, speaker in enumerate(recording_speakers)}
    metrics, groups = compute_metric_tables(scores, split.with_columns(pl.col("speaker").replace(codes)), ["a", "b"])
    tests, verdicts = compute_significance_and_verdict_tables(metrics, groups)
    for table in (metrics.filter(metric="tau"), groups.filter(by="gender")):
        assert set(table["reason"]) == {f"no interval: fewer than 8 test {units}"}
    for table in (tests.filter(test="speaker"), verdicts):
        assert set(table["reason"]) == {f"fewer than 8 test {units}"}
        assert set(table["verdict"]) == {"too few speakers"}


def test_a_narrow_win_is_withheld_when_one_speaker_holds_most_clips():
    metrics, groups = compute_metric_tables(*simulate_scores(noise=NOISE), ["a", "c"])
    level = 2 * get_row(compute_significance_and_verdict_tables(metrics, groups)[1], a="a")["p_holm"]

    def get_verdict(clips):
        return get_row(
            compute_significance_and_verdict_tables(metrics, groups.with_columns(clips=clips), level)[1], a="a"
        )

    even, uneven = get_verdict(20), get_verdict(pl.when(pl.col("group") == "s1").then(100).otherwise(10))
    assert (even["verdict"], uneven["verdict"], uneven["p_holm"]) == ("better", "unclear", even["p_holm"])
    assert "more clips" in uneven["reason"]
    clips = pl.when(pl.col("group") == "s1").then(100).otherwise(10)
    speaker_test = get_row(
        compute_significance_and_verdict_tables(metrics, groups.with_columns(clips=clips), level)[0],
        a="a",
        test="speaker",
    )
    assert (speaker_test["verdict"], speaker_test["reason"]) == ("unclear", uneven["reason"])
    assert speaker_test["p_holm"] < level < speaker_test["p_effective"]


def test_the_verdict_controls_false_positives_where_the_t_test_does_not():
    trials = 300
    verdict, _, t_test = simulate_false_win_rates(Design(8, unevenness=1, seeds=5), trials)
    assert stats.binomtest(round(verdict * trials), trials, 0.05, alternative="greater").pvalue > 0.05
    assert t_test > 0.5


def test_methods_without_seeds_models_or_differences_give_reasons():
    scores, split = simulate_scores(noise=NOISE)
    first = scores.filter(method="b", seed=0)
    ridges = [first.with_columns(method=pl.lit(name), seed=seed) for name in ("r1", "r2") for seed in range(3)]
    scores = pl.concat([scores, *ridges, first.with_columns(method=pl.lit("average"))])
    _, tests, verdicts = run_comparison(scores, split, ["a", "r1", "r2", "average", "no pair"])
    assert tests.select((pl.col("p").is_null() == pl.col("reason").is_not_null()).all()).item()
    on_tau = tests.filter(metric="tau", test="t")
    assert get_row(on_tau, a="a", b="r1")["p"] < 0.01
    assert get_row(on_tau, a="r1", b="r2")["reason"] == "neither method varies with the seed"
    assert get_row(on_tau, a="a", b="average")["reason"] == "fewer than two seeds"
    assert get_row(verdicts, a="a", b="average")["verdict"] == "better"
    assert (
        get_row(verdicts, a="r1", b="r2")["verdict"] == get_row(verdicts, a="a", b="no pair")["verdict"] == "undefined"
    )


def test_one_method_gives_empty_tables_with_their_columns():
    _, tests, verdicts = run_comparison(*simulate_scores(), ["a"])
    assert (tests.shape, verdicts.shape) == ((0, 14), (0, 11))


def test_the_verdict_on_traces_is_based_on_tau_within_recordings():
    scores, split = simulate_scores(speakers=12, clips=600, noise={"a": 0.5, "b": 2})
    offset = 10 * pl.col("speaker").rank("dense").fill_null(0) * (pl.col("method") == "a")
    scores = scores.join(split.select("clip", "speaker"), on="clip").with_columns(pl.col("score") + offset)
    for recording, winner in ((pl.col("recording"), "b"), (pl.col("speaker").fill_null("none"), "a")):
        tests, verdicts = compute_significance_and_verdict_tables(
            *compute_metric_tables(scores, split.with_columns(recording=recording), ["a", "b"])
        )
        assert verdicts.filter(verdict="better")["a"].to_list() == [winner]
    assert set(tests.filter(test="speaker")["metric"]) == {"tau", "tau_within"}
