import pytest
from support.corpus_factories import ingest_votes

from qapref.errors import QaprefError

CLASS_VALUES = {"arousal": {"anger": 1, "neutral": 0, "sadness": -0.5}}


def test_each_vote_maps_to_its_class_value(tmp_path):
    corpus = ingest_votes(tmp_path, place=CLASS_VALUES)
    assert corpus.ratings["arousal"].to_list() == [1, 0, None, -0.5, -0.5]
    assert (corpus.attributes["arousal"].low, corpus.attributes["arousal"].high) == (-0.5, 1)
    assert "arousal was not rated" in corpus.notes[-1] and "1 votes are for no such class" in corpus.notes[-1]


@pytest.mark.parametrize(
    ("class_values", "message"),
    [
        ({"arousal": {"angry": 1, "sadness": 0}}, "'angry', not a class.*anger"),
        ({"anger": {"anger": 1, "sadness": 0}}, "has anger already"),
        ({"arousal": {"anger": 1}}, "at least two classes"),
    ],
)
def test_invalid_class_values_are_rejected(tmp_path, class_values, message):
    with pytest.raises(QaprefError, match=message):
        ingest_votes(tmp_path, place=class_values)
