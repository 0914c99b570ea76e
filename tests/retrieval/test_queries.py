import numpy as np
import polars as pl
import pytest

from qapref.errors import QaprefError
from qapref.retrieval.queries import parse_query, rank_segments

ATTRIBUTES = ["arousal", "valence", "pitch high", "Ärger"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, {"arousal": "high"}),
        (" VALENCE High ,arousal: low,", {"valence": "high", "arousal": "low"}),
        ("pitch high", {"pitch high": "high"}),
        ("pitch high low, high ärger", {"pitch high": "low", "Ärger": "high"}),
    ],
)
def test_parsing_accepts_any_case_word_order_and_separator(text, expected):
    assert parse_query(text, ATTRIBUTES).directions == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("valance high", "Did you mean 'valence'"),
        ("valence high arousal low", "with commas between them"),
        ("valence medium", "Write terms such as 'arousal high'"),
        ("valence high, valence low", "twice"),
        (" , ", "empty"),
    ],
)
def test_invalid_queries_raise_an_error(text, message):
    with pytest.raises(QaprefError, match=message):
        parse_query(text, ATTRIBUTES)


def test_per_file_is_applied_before_top():
    segments = pl.DataFrame({"file": list("aaabbc"), "track": 1, "start": range(6)})
    percentiles = np.array([[3.0], [1], [2], [4], [9], [8]])
    ranking = rank_segments(segments, percentiles, parse_query("x low", ["x"]), top=4, per_file=2)
    assert ranking.select("rank", "start").rows() == [(1, 1), (2, 2), (3, 3), (4, 5)]
