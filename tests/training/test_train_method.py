import numpy as np
import polars as pl
import pytest
from scipy.stats import kendalltau
from support.corpus_factories import make_corpus
from support.gpu import needs_gpu

from qapref.config.methods import LabelSettings, Training
from qapref.errors import QaprefError
from qapref.features.subspace import TrainingSubspace
from qapref.labels.dispatch import build_pairs
from qapref.labels.ground_truth import add_ground_truth
from qapref.models.fitted_model import load_models, save_models
from qapref.models.inference import Scorer
from qapref.training.partition import Partition
from qapref.training.train_method import _oversample_small_corpora, train_method

PARTS = ["train"] * 400 + ["dev"] * 100 + ["test"] * 400
RNG = np.random.default_rng(0)
MATRIX = RNG.standard_normal((len(PARTS), 10), np.float32)
RATINGS = (4 + MATRIX[:, :2].sum(1, keepdims=True) + RNG.normal(size=(len(PARTS), 5))).round().clip(1, 7)


def run_training(loss="ranknet", rule="qa", matrix=MATRIX, ratings=RATINGS, seed=0, options=None, **training):
    corpus = make_corpus(ratings)
    split = corpus.clips.with_columns(part=pl.Series(PARTS), fold=0, source=pl.lit("a"), corpus=pl.lit("a"))
    clips = add_ground_truth(split, {"a": corpus}, ["arousal"])
    pairs = rule and {"arousal": build_pairs(corpus, "arousal", LabelSettings(rule=rule), clips["clip"][:400])}
    settings = Training(**{"epochs": 8, "hidden": 32, "learning_rate": 0.01, "device": "cpu"} | training).model_dump()
    return train_method(loss, settings, seed, matrix, clips, pairs, lambda _: None, **options or {})


def compute_tau(result, part="test"):
    return kendalltau(*result.scores.filter(part=part).select("score", "truth")).statistic


def flatten_weights(result):
    return np.concatenate([tensor.ravel() for tensor in result.models[0].tensors.values()])


METHOD_SETTINGS = [
    {},
    {"rule": "soft", "precision": "bfloat16"},
    {"rule": "soft", "shared": True, "input_dropout": 0.1},
    {"loss": "rankmargin", "rule": "mean"},
    {"sampling": "pairs", "pairs": 1000},
    {"sampling": "pairs", "pairs": 1000, "fixed_pairs": True, "activation": "sigmoid", "sigma": 2},
    {"loss": "ccc", "rule": None},
    {"loss": "mse", "rule": None, "layers": 0, "learning_rate": 0.05},
    {"loss": "ridge", "rule": None},
    {"loss": "ranksvm", "rule": "mean", "pairs": 500},
]


@pytest.mark.parametrize("settings", METHOD_SETTINGS, ids=str)
def test_every_method_learns_and_test_clips_do_not_affect_training(settings, tmp_path):
    result = run_training(**settings)
    assert compute_tau(result) > 0.65
    matrix, ratings = MATRIX.copy(), RATINGS.copy()
    matrix[500:], ratings[500:] = -2 * matrix[500:], 8 - ratings[500:]
    assert (flatten_weights(run_training(matrix=matrix, ratings=ratings, **settings)) == flatten_weights(result)).all()

    (selected,) = result.curves.filter("chosen")["dev_tau"]
    assert selected == result.curves["dev_tau"].max() == pytest.approx(compute_tau(result, "dev"), abs=1e-3)
    save_models(tmp_path / "model", result.models)
    dev = Scorer()(load_models(tmp_path / "model"), MATRIX[400:500])["arousal"]
    np.testing.assert_allclose(dev, result.scores.filter(part="dev")["score"], atol=1e-5)
    np.testing.assert_allclose([dev.mean(), dev.std()], [0, 1], atol=1e-4)


def test_shuffled_ratings_give_no_tau():
    taus = [compute_tau(run_training(ratings=np.random.default_rng(seed).permutation(RATINGS))) for seed in range(4)]
    assert abs(np.mean(taus)) < 0.05


def test_seeds_differ_and_patience_stops_training():
    first, second = (run_training(seed=seed, epochs=200, patience=3) for seed in (0, 1))
    assert (flatten_weights(first) != flatten_weights(second)).any()
    assert first.curves.height == first.curves.filter("chosen")["epoch"].item() + 3


def test_augmentation_reduces_reliance_on_a_spurious_feature():
    """The third feature predicts the train and dev ratings, but is noise in the copies and in the test clips."""
    matrix, copy = MATRIX.copy(), MATRIX[:400].copy()
    matrix[:500, 2] = RATINGS[:500].mean(1) - 4
    plain, robust = (
        run_training(matrix=matrix, epochs=3, options={"augmented_features": copies}) for copies in ([], [copy, copy])
    )
    assert compute_tau(robust) > compute_tau(plain) + 0.1


def test_a_warm_start_copies_the_weights_and_new_features_start_at_zero():
    parent, frozen_schedule = run_training(), {"epochs": 1, "learning_rate": 1e-12}
    wider = np.hstack([MATRIX, MATRIX[::-1]])
    child = run_training(matrix=wider, options={"warm_start_models": parent.models}, seed=1, **frozen_schedule)
    np.testing.assert_allclose(child.scores["score"], parent.scores["score"], atol=1e-4)
    assert child.curves["warm"].all() and not parent.curves["warm"].any()


@pytest.mark.parametrize("is_helpful", [True, False])
def test_dev_tau_selects_between_warm_start_and_scratch(is_helpful):
    initial_models, short_schedule = (
        run_training(ratings=RATINGS if is_helpful else 8 - RATINGS).models,
        {"epochs": 1, "learning_rate": 0.001},
    )
    selected = run_training(options={"warm_start_models": initial_models, "or_scratch": True}, **short_schedule)
    assert (
        flatten_weights(selected)
        == flatten_weights(
            run_training(options={"warm_start_models": initial_models if is_helpful else ()}, **short_schedule)
        )
    ).all()
    assert selected.curves["warm"].to_list() == [is_helpful]


def test_balance_repeats_each_group_of_a_small_corpus():
    large, first, second = np.split(np.arange(100), [90, 94])
    part = Partition(MATRIX[:100], {}, [large, np.arange(90, 100)], [large, first, second])
    assert [len(rows) for rows in _oversample_small_corpora(part)] == [90, 4, 4, 4, 6, 6, 6]


def test_a_nan_loss_raises_an_error():
    with pytest.raises(QaprefError, match="arousal became NaN"):
        run_training("mse", None, learning_rate=1e30)


@needs_gpu
@pytest.mark.parametrize("settings", METHOD_SETTINGS[:7], ids=str)
def test_gpu_training_reaches_the_cpu_tau(settings):
    assert compute_tau(run_training(device="cuda", **settings)) == pytest.approx(
        compute_tau(run_training(**settings)), abs=0.05
    )


def test_with_fixed_pairs_regression_gets_as_many_steps_as_the_rankers():
    matched = run_training("mse", None, epochs=1, dropout=0, sampling="pairs", pairs=1200, fixed_pairs=True)
    three_passes = run_training("mse", None, epochs=3, dropout=0, sampling="pairs")
    assert matched.curves["dev_tau"][-1] == three_passes.curves["dev_tau"][-1]


def test_early_stopping_on_traces_uses_tau_within_recordings():
    corpus = make_corpus(RATINGS, recording=[f"r{number // 25}" for number in range(len(PARTS))])
    split = corpus.clips.with_columns(part=pl.Series(PARTS), fold=0, source=pl.lit("a"), corpus=pl.lit("a"))
    clips = add_ground_truth(split, {"a": corpus}, ["arousal"])
    result = train_method("mse", Training(epochs=3).model_dump(), 0, MATRIX, clips, None, lambda _: None)
    recordings = result.scores.filter(part="dev").select("score", "truth").iter_slices(25)
    within = np.mean([kendalltau(*recording).statistic for recording in recordings])
    assert result.curves.filter("chosen")["dev_tau"].item() == pytest.approx(within, abs=1e-6)


def test_the_defaults_learn_what_the_2018_schedule_cannot_from_few_clips_and_features():
    rng = np.random.default_rng(1)
    common = rng.standard_normal((len(PARTS), 8))  # nuisance factors, as in acoustic features
    specific = rng.standard_normal((len(PARTS), 20))
    matrix = ((common @ rng.standard_normal((8, 20)) + 0.4 * specific) / 3).astype(np.float32)
    ratings = (4 + specific[:, :3].sum(1, keepdims=True) / 1.5 + rng.normal(size=(len(PARTS), 5))).round().clip(1, 7)
    unset = dict.fromkeys(("epochs", "learning_rate")) | {"hidden": 256}
    result = run_training(matrix=matrix, ratings=ratings, **unset)
    result_2018 = run_training(matrix=matrix, ratings=ratings, hidden=256, epochs=100, patience=10, learning_rate=1e-4)
    assert compute_tau(result) > compute_tau(result_2018) + 0.1
    assert result.curves.height < result.curves["epochs"][0]


@pytest.fixture(scope="module")
def wide_features():
    rng = np.random.default_rng(2)
    matrix = (MATRIX @ rng.standard_normal((10, 1600)) / 4 + rng.standard_normal((len(PARTS), 1600))).astype(np.float32)
    return matrix, TrainingSubspace.from_matrix(matrix, 400)


def test_a_network_learns_about_as_fast_in_the_training_subspace(wide_features):
    matrix, subspace = wide_features
    full, within = (
        [
            run_training(matrix=inputs, learning_rate=1e-4, epochs=3, seed=seed, options={"subspace": subspace_option})
            for seed in range(5)
        ]
        for inputs, subspace_option in ((matrix, None), (None, subspace))
    )
    assert within[0].models[0].tensors["weight0"].shape == (32, 400)
    loss_decrease = [sum(run.curves["loss"][0] - run.curves["loss"][-1] for run in runs) for runs in (full, within)]
    assert 0.9 < loss_decrease[1] / loss_decrease[0] < 1.5
    assert np.mean(list(map(compute_tau, within))) > np.mean(list(map(compute_tau, full))) - 0.02


@pytest.mark.parametrize("reason", ["pairs", "copies", "start", "ridge"])
def test_methods_that_need_full_features_ignore_the_subspace(wide_features, reason):
    matrix, subspace = wide_features
    settings = {"matrix": matrix, "epochs": 1, "pairs": 200}
    settings |= {
        "pairs": {"sampling": "pairs"},
        "copies": {"altered_copies": 1},
        "ridge": {"loss": "ridge", "rule": None},
    }.get(reason, {})
    options = {"augmented_features": [matrix[:400]]} if reason == "copies" else {}
    options |= {"warm_start_models": run_training(**settings).models} if reason == "start" else {}
    with_subspace, plain = (
        run_training(options=options | {"subspace": candidate}, **settings) for candidate in (subspace, None)
    )
    assert (flatten_weights(with_subspace) == flatten_weights(plain)).all()


@pytest.mark.parametrize("is_helpful", [True, False])
def test_a_warm_start_on_full_features_competes_with_scratch_in_the_subspace(wide_features, is_helpful):
    (matrix, subspace), short_schedule = wide_features, {"epochs": 1, "learning_rate": 1e-5}
    initial_models = run_training(
        matrix=matrix, ratings=RATINGS if is_helpful else 8 - RATINGS, learning_rate=1e-3
    ).models
    selected = run_training(
        matrix=matrix,
        options={"warm_start_models": initial_models, "or_scratch": True, "subspace": subspace},
        **short_schedule,
    )
    expected = run_training(
        matrix=matrix,
        options={"warm_start_models": initial_models if is_helpful else (), "subspace": subspace},
        **short_schedule,
    )
    assert selected.scores.equals(expected.scores)
    assert selected.models[0].tensors["weight0"].shape == (32, 1600 if is_helpful else 400)


def test_an_mlp_is_stored_losslessly_as_float16(tmp_path):
    result = run_training(hidden=128, epochs=1)
    save_models(tmp_path / "model", result.models)
    assert (tmp_path / "model").stat().st_size < 2.1 * flatten_weights(result).size
    assert all(
        (tensor == result.models[0].tensors[name]).all()
        for name, tensor in load_models(tmp_path / "model")[0].tensors.items()
    )
