import pytest
from support.corpus_factories import ingest_text

from qapref.errors import QaprefError

LIKERT_ROWS = " | ".join(f"c{i},{i % 7 + 1}" for i in range(42))
TRIAL_ROWS = " | ".join(f"c{i},r{r},{7 * i + r / 4},{7 * i + r / 4 + 3},{i + 1}" for i in range(4) for r in range(3))
TWO_SCALE_ROWS = "a,r1,calm,1 | a,r1,warm,2 | a,r2,calm,3 | a,r2,warm,4"


@pytest.mark.parametrize(
    ("text", "message", "settings", "row_count"),
    [
        (f"file,rater,scale,rating | {TWO_SCALE_ROWS}", "'scale' may say what", {"columns": {"attribute": "scale"}}, 2),
        (
            f"file,who,scale,rating | {TWO_SCALE_ROWS}",
            "may say what each rating is of",
            {"columns": {"rating": "rating"}},
            4,
        ),
        (
            "file,rater,q,rating | a,r1,arousal,1 | a,r2,valence,2",
            "'q' may say what",
            {"columns": {"attribute": "q"}},
            2,
        ),
        (f"file,rater,noise,arousal | {TWO_SCALE_ROWS}", "'noise' tells", {"where": {"noise": "calm"}}, 2),
        (f"file,rater,noise,arousal | {TWO_SCALE_ROWS}", "'noise' tells", {"repeats": "average"}, 2),
        (
            f"file,rater,onset,offset,arousal | {TRIAL_ROWS}",
            "4 files into 12",
            {"columns": {"start": None, "end": None}},
            12,
        ),
        ("file,arousal,score | a,3,1", "beside other ratings", {"columns": {"score": None}}, 1),
        (
            "file,Anna1 Arousal,Anna2 Arousal,Ben Arousal | a,1,2,3",
            "unlike",
            {"columns": {"arousal": "{rater} Arousal"}},
            3,
        ),
        ("file,arousal_1,arousal_2,arousal_2024 | a,1,2,3", "unlike", {"columns": {"arousal": ["arousal_1"]}}, 1),
        ("file,rater,frage,rating | a,r1,x,1 | a,r2,y,2", "'frage' may say", {"columns": {"attribute": "frage"}}, 2),
        ("file,start,arousal | a,3,1", "only one of a segment", {"columns": {"start": None}}, 1),
        (
            "file,participant,arousal | a,p,1 | a,p,2",
            "listener and not the speaker",
            {"columns": {"speaker": "participant"}},
            2,
        ),
        ("audio,stimulus,arousal | a,b,1", "both 'audio' and 'stimulus'", {"columns": {"file": "audio"}}, 1),
        ("file,stimulus,arousal | a,b,1 | a,c,2", "both 'file' and", {"columns": {"file": "{file}/{stimulus}"}}, 2),
        ("file,warmth,rt | a,1,300", "no column with a listed name", {"columns": {"warmth": "warmth"}}, 1),
        ("file,arousal,arousal_1,arousal_2 | a,7,1,2", "may each hold", {"columns": {"arousal": "arousal_{rater}"}}, 2),
        (
            "file,arousal_ann,arousal_ben,arousal_PC | a,1,2,3",
            "not all be",
            {"columns": {"arousal": ["arousal_ann"]}},
            1,
        ),
        (
            f"file,arousal | {LIKERT_ROWS} | x,-1",
            "row 44: arousal is -1, set apart.*missing: \\[-1\\]",
            {"missing": [-1]},
            42,
        ),
        (f"file,arousal | {LIKERT_ROWS} | x,9", "is 9, set apart.*scale: \\[1, 9\\]", {"scale": [1, 9]}, 43),
        ("file,arousal | a,2 | b,Don't know", "`missing`", {"missing": {"arousal": "don't know"}}, 1),
        ("file,arousal | a,None | b,A little", "`levels`", {"levels": {"none": 0, "A little": 1}}, 2),
        ("file,arousal | a.wav,1 | <p>Press a key</p>,0", "not the name", {"where": {"arousal": {"not": 0}}}, 1),
    ],
)
def test_ambiguous_table_is_rejected_until_the_interpretation_is_declared(tmp_path, text, message, settings, row_count):
    with pytest.raises(QaprefError, match=message):
        ingest_text(tmp_path, text)
    assert ingest_text(tmp_path, text, **settings).ratings.height == row_count
