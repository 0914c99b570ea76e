import numpy as np
import polars as pl
import pytest
from support.corpus_factories import ingest_text

from qapref.corpora.corpus import AttributeInfo
from qapref.rating_tables.scale_parsing import find_off_scale_values


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([-9, -1, *range(1, 8), 99], [-9, -1, 99]),
        ([-1, *range(11)], [-1]),
        ([-1, *range(0, 101, 3)], [-1]),
        ([*range(101), 999], [999]),
        ([-99, -0.5, 0.1, 0.9], [-99]),
        ([*range(1, 6), 9], [9]),
        (list(range(-3, 4)), []),
        ([-2, -1, 0, 1, 2, 3, 4, 5], []),
        ([*np.linspace(1, 7, 30), 9], [9]),
        ([0, 1, 9], [9]),
        ([-99, *range(-50, 51)], [-99]),
        ([-1, *np.linspace(0, 1, 20)], [-1]),
        (list(np.linspace(-1, 1, 21)), []),
        ([-1, 0, 1], []),
        ([-1, -0.5, 0, 0.25, 1], []),
        ([-2, -1, 1, 2], []),
        ([1, 2, 4, 6, 7], []),
        ([1, 2, 3, 7], []),
        ([0, 25, 50, 75, 99], []),
        ([*range(1, 10)], []),
    ],
)
def test_off_scale_values_are_detected(values, expected):
    repeat_count = 6 if len(values) > 5 or 9 in values else 1
    assert find_off_scale_values(pl.Series([float(value) for value in values] * repeat_count)) == expected


def test_levels_give_the_scale_and_classes_are_renamed(tmp_path):
    corpus = ingest_text(
        tmp_path,
        "file,arousal,valence,emotion | a,None,bad,ang | a,Extremely,good,hap;exc | a,,,xxx",
        levels={"arousal": {"None": 0, "A little": 1, "Extremely": 3}, "valence": {"Bad": -1, "Good": 1}},
        classes={"ang": "anger", "hap": "happiness", "exc": "happiness", "xxx": None},
    )
    assert corpus.ratings.drop("clip", "rater").rows() == [(0, -1, 1, 0), (3, 1, 0, 1)]
    assert corpus.attributes["arousal"] == AttributeInfo(0, 3)
