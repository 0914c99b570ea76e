import polars as pl
import pytest
from support.corpus_factories import make_corpus

from qapref.errors import QaprefError
from qapref.labels.ground_truth import add_ground_truth


def compute_truths(ratings):
    parts = ["train", "train", "dev", "test"]
    split = pl.DataFrame(
        {"clip": [f"c{row:04}" for row in range(4)], "part": parts, "fold": 0, "source": "a", "corpus": "a"}
    )
    return add_ground_truth(split, {"a": make_corpus(ratings)}, ["arousal"])["truth"].struct.field("arousal").to_list()


def test_equal_means_tie_exactly():
    assert compute_truths([[0.1, 0.2, 0.3], [1], [0.3, 0.2, 0.1], [0.2]]) == [0.2, 1, 0.2, 0.2]


@pytest.mark.parametrize(
    ("ratings", "message"), [([[1], [1], [2], [3]], "do not differ"), ([[1], [2], [3], []], "No test")]
)
def test_an_attribute_that_is_constant_in_train_or_unrated_in_test_is_rejected(ratings, message):
    with pytest.raises(QaprefError, match=message):
        compute_truths(ratings)
