import pytest
from pydantic import ValidationError
from support.corpus_factories import ingest_text

from qapref.errors import QaprefError

TWO_SCALE_ROWS = "a,r1,calm,1 | a,r1,warm,2 | a,r2,calm,3 | a,r2,warm,4"


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("file,who,arousal | a,1,3 | a,2,4", {"raters": "who"}, "would be an attribute to rate. Write `rater`"),
        (
            f"file,who,scale,rating | {TWO_SCALE_ROWS}",
            {"listener": "who", "attribute": "scale", "value": "rating"},
            "`listener` under `columns` would not be read.*one of: file, speaker, rater",
        ),
    ],
)
def test_a_misnamed_role_does_not_leave_the_raters_anonymous(tmp_path, text, columns, message):
    with pytest.raises(QaprefError, match=message):
        ingest_text(tmp_path, text, columns=columns)


def test_unknown_columns_become_attributes_only_on_request(tmp_path):
    text = "file,rater,arousal,confidence,sure | a,r,1,2,3"
    assert list(ingest_text(tmp_path, text).attributes) == ["arousal"]
    assert list(ingest_text(tmp_path, text, requested_attributes=["confidence"]).attributes) == [
        "arousal",
        "confidence",
    ]
    assert list(ingest_text(tmp_path, text, scale={"sure": [1, 5]}).attributes) == ["arousal", "sure"]
    assert list(ingest_text(tmp_path, "file,rater,warmth | a,r,1").attributes) == ["warmth"]


def test_first_row_of_votes_is_not_a_second_header(tmp_path):
    assert (
        ingest_text(tmp_path, "file,emotion_1,emotion_2,emotion_3,emotion_4 | a,x,x,y,y | b,x,y,y,y").ratings.height
        == 8
    )


def test_the_list_of_unused_columns_counts_the_omitted_names(tmp_path):
    (note,) = ingest_text(tmp_path, f"file,arousal,{','.join(f'x{i}' for i in range(25))} | a,1{',0' * 25}").notes
    assert "x19 and 5 more" in note


def test_column_names_with_regex_characters(tmp_path):
    assert ingest_text(tmp_path, "file,^v.*$,v2 | a,1,2", columns={"warmth": "^v.*$"}).ratings["warmth"].to_list() == [
        1
    ]
    assert list(ingest_text(tmp_path, "file,attribute,value | a,^v.*$,1 | a,*,2").attributes) == ["(*)", "v.*$"]
    assert list(ingest_text(tmp_path, "file,emotion | a,^v.*$ | a,*").attributes) == ["(*)", "v.*$"]
    with pytest.raises(ValidationError, match="cannot name an attribute"):
        ingest_text(tmp_path, "file,v | a,1", columns={"^v.*$": "v"})


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("who,u1,u2,q1,q2 | r1,a.wav,b.wav,1,2 | r2,b.wav,a.wav,4,3", {"file": "u{n}", "arousal": "q{n}"}),
        ("who,x,y,p,q | r1,a.wav,b.wav,1,2 | r2,b.wav,a.wav,4,3", {"file": ["x", "y"], "arousal": ["p", "q"]}),
        ("who,A [a.wav],A [b.wav] | r1,1,2 | r2,3,4", {"arousal": "A [{file}]"}),
        ("who,age,a.wav,b.wav | r1,30,1,2 | r2,40,3,4", {"arousal": "{file}"}),
        ("who,s,e,v | r1,a,wav,1 | r1,b,wav,2 | r2,a,wav,3 | r2,b,wav,4", {"file": "{s}.{e}", "arousal": "v"}),
        (
            'who,file,x | r1,a.wav,"{""Q0"":1}" | r1,b.wav,"{""Q0"":2}" | '
            'r2,a.wav,"[{""Q0"": 3}]" | r2,b.wav,"{""Q0"":4}"',
            {"arousal": "x.Q0"},
        ),
    ],
)
def test_column_templates_reshape_rows(tmp_path, text, columns):
    expected = [("a.wav", "r1", 1), ("a.wav", "r2", 3), ("b.wav", "r1", 2), ("b.wav", "r2", 4)]
    assert ingest_text(tmp_path, text, columns=columns | {"rater": "who"}).ratings.rows() == expected
