import numpy as np
import pytest
import torch
from scipy import stats

import qapref


def test_the_speaker_test_equals_a_plain_jackknife():
    rng = np.random.default_rng(0)
    truth, speakers = rng.normal(size=240).round(1), np.arange(240) % 12
    good, poor = truth + rng.normal(0, 0.5, (3, 240)), truth + rng.normal(0, 2, 240)
    truth[:5] = np.nan

    def compute_tau_difference(mask):
        mask = mask & ~np.isnan(truth)
        taus = [stats.kendalltau(scores[mask], truth[mask]).statistic for scores in (*good, poor)]
        return np.mean(taus[:3]) - taus[3]

    expected_difference = compute_tau_difference(speakers >= 0)
    standard_error = np.std([compute_tau_difference(speakers != speaker) for speaker in range(12)]) * np.sqrt(11)
    scores = {"good": torch.tensor(good, requires_grad=True), "poor": poor[:, None].tolist()}
    first, second = qapref.speaker_test(scores, truth.tolist(), torch.tensor(speakers)).rows(named=True)
    assert (first["a"], first["verdict"], second["verdict"], first["speakers"]) == ("good", "better", "unclear", 12)
    assert first["difference"] == pytest.approx(expected_difference)
    assert first["p"] == pytest.approx(stats.t.sf(expected_difference / standard_error, 11))
    assert first["high"] - expected_difference == pytest.approx(stats.t.ppf(0.975, 11) * standard_error)


def test_two_speakers_give_no_interval():
    scores = {"a": [1, 2, 3, 4, 6, 5], "b": [2, 1, 3, 6, 4, 5]}
    first = qapref.speaker_test(scores, list(range(6)), [0, 1] * 3).row(0, named=True)
    assert [first[key] for key in ("low", "high", "p", "reason")] == [None, None, None, "fewer than 8 test speakers"]


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ({"a": [1, 2, 3]}, "two methods"),
        ({"a": [1, 2, 3], "b": [1, 2]}, "Give b a score for each of the 3"),
        ({"a": [1, 2, 3], "b": [1, 2, np.nan]}, "1 of b's scores"),
    ],
)
def test_invalid_scores_are_rejected(scores, message):
    with pytest.raises(qapref.QaprefError, match=message):
        qapref.speaker_test(scores, [1, 2, 3], ["x", "y", None])


def test_metrics_take_tensors_that_need_gradients_and_lists_of_them():
    scores = torch.tensor([0.1, 0.4, 0.3], dtype=torch.bfloat16, requires_grad=True)
    assert qapref.kendall_tau(scores, [1, 3, 2]) == qapref.kendall_tau(list(scores), torch.tensor([1, 3, 2])) == 1
