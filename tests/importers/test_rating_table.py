import random
import unicodedata

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.corpus_factories import ingest_text

from qapref.config.corpus import CorpusSettings
from qapref.corpora.corpus import AttributeInfo
from qapref.errors import QaprefError
from qapref.importers.ingest import ingest_corpus


def create_empty_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_ids_stay_text_and_missing_values_stay_null(tmp_path):
    corpus = ingest_text(
        tmp_path, "file,speaker,rater,arousal,valence | 007,007,01,3,NA | 007,007,1,,2 | 7,7,01,5,n/a | 8,Unknown,1,-,"
    )
    assert corpus.ratings.rows() == [("007", "01", 3, None), ("007", "1", None, 2), ("7", "01", 5, None)]
    assert corpus.clips["speaker"].to_list() == ["007", "7"]
    assert corpus.attributes["arousal"] == AttributeInfo(1, 5, declared=False)
    assert corpus.notes == ["1 rows hold no rating.", "1 clip was left out: it has no rating."]


def test_a_repeat_counts_once_unless_raters_are_anonymous(tmp_path):
    assert ingest_text(tmp_path, "file,rater,arousal | a,r1,2 | a,r1,5 | a,r2,1").ratings["arousal"].to_list() == [
        3.5,
        1,
    ]
    assert ingest_text(tmp_path, "file,arousal | a,2 | a,2 | a,1").ratings["arousal"].to_list() == [1, 2, 2]


@given(st.lists(st.lists(st.sampled_from(["", "1", "2.5", "7"]), min_size=4, max_size=4), max_size=5), st.integers())
def test_long_wide_and_tidy_agree_in_any_row_order(tmp_path_factory, cells, seed):
    path = tmp_path_factory.mktemp("table") / "ratings.csv"
    clips = list(enumerate([["1", "2", "3", "4"], *cells]))
    long = [f"{i}.wav,r{r + 1},{row[2 * r]},{row[2 * r + 1]}" for i, row in clips for r in (0, 1)]
    tidy = [f"{i}.wav,r{k // 2 + 1},{('Arousal', 'Valence')[k % 2]},{row[k]}" for i, row in clips for k in range(4)]
    layouts = {
        "file,rater,arousal,valence": long,
        "file,r1_A,r1_V,r2_A,r2_V": [f"{i}.wav,{','.join(row)}" for i, row in clips],
        "file,rater,dimension,rating": tidy,
    }
    expected = [
        (f"{i}.wav", f"r{r + 1}", *(float(cell) if cell else None for cell in row[2 * r : 2 * r + 2]))
        for i, row in clips
        for r in (0, 1)
        if any(row[2 * r : 2 * r + 2])
    ]
    for header, rows in layouts.items():
        random.Random(seed).shuffle(rows)
        path.write_text("\n".join([header, *rows]))
        assert ingest_corpus(CorpusSettings(name="x", path=path)).ratings.rows() == expected


@pytest.mark.parametrize(
    ("header", "columns", "attributes"),
    [
        ("arousal_1,valence_1,arousal_2,valence_2", {}, ["arousal", "valence"]),
        ("Max Arousal (1-7),Max Valence (1-7),Ben Arousal (1-7),Ben Valence (1-7)", {}, ["arousal", "valence"]),
        ("A1,V1,A2,V2", {}, ["arousal", "valence"]),
        ("Anger (Rater 1),Warmth (Rater 1),Anger (Rater 2),Warmth (Rater 2)", {}, ["anger", "Warmth"]),
        ("Arousal [Anna],Valence [Anna],Arousal [Ben],Valence [Ben]", {}, ["arousal", "valence"]),
        ("Rater1Arousal,Rater1Valence,Rater2Arousal,Rater2Valence", {}, ["arousal", "valence"]),
        ("rater_1_arousal,rater_1_warmth,rater_2_arousal,rater_2_warmth", {}, ["arousal", "warmth"]),
        ("anna.arousal,anna.warmth,ben.arousal,ben.warmth", {}, ["arousal", "warmth"]),
        ("warmth_r1,sound_quality_r1,warmth_r2,sound_quality_r2", {}, ["warmth", "sound_quality"]),
        (
            "x:Erregung,x:Wert,y:Erregung,y:Wert",
            {"arousal": "{rater}:Erregung", "Wert": "{rater}:Wert"},
            ["arousal", "Wert"],
        ),
        ("p,q,r,s", {"arousal": ["p", "r"], "valence": ["q", "s"]}, ["arousal", "valence"]),
    ],
)
def test_wide_headers(tmp_path, header, columns, attributes):
    corpus = ingest_text(
        tmp_path,
        f"file,{header},{attributes[0]}_mean,{attributes[0]}_sd | a.wav,1,2,3,4,2,1",
        columns=columns,
        requested_attributes=attributes,
    )
    assert list(corpus.attributes) == attributes
    assert sorted(corpus.ratings.select(attributes).rows()) == [(1, 2), (3, 4)]


@pytest.mark.parametrize(
    ("last", "expected"),
    [("Ben Valance", "Eli Valence have none by 'Ben'"), ("Bem Valence", "Ben Arousal have none by 'Bem'")],
)
def test_a_typo_in_a_wide_header_is_rejected(tmp_path, last, expected):
    header = "file,Anna Arousal,Anna Valence,Eli Arousal,Eli Valence,Ben Arousal"
    assert ingest_text(tmp_path, f"{header},Ben Valence | a.wav,1,2,3,4,5,6").notes == []
    with pytest.raises(QaprefError, match=expected):
        ingest_text(tmp_path, f"{header},{last} | a.wav,1,2,3,4,5,6")


def test_brackets_that_hold_a_statistic_or_a_range_name_no_rater(tmp_path):
    corpus = ingest_text(tmp_path, "file,A (Anna),A (Ben),A (mean),A (SD),V (Anna),V (Ben) | a.wav,1,3,2,1.4,5,6")
    assert corpus.ratings.rows() == [("a.wav", "Anna", 1, 5), ("a.wav", "Ben", 3, 6)]
    with pytest.raises(QaprefError, match="may each hold arousal"):
        ingest_text(tmp_path, "file,Arousal (1-7),Arousal (0-100) | a.wav,1,30")


def test_a_mean_among_the_raters_is_rejected_but_initials_are_not(tmp_path):
    assert ingest_text(tmp_path, "file,rater,arousal | a,SD,1 | a,JB,3").ratings.height == 2
    with pytest.raises(QaprefError, match=r"not: \[Mean, SD\]"):
        ingest_text(tmp_path, "file,rater,arousal | a,Ann,1 | a,Ben,3 | a,Mean,2 | a,SD,1")


def test_a_no_break_space_in_a_name_makes_no_other_clip(tmp_path):
    assert (
        ingest_text(tmp_path, "file,arousal | a b.wav,1 | a\u00a0b.wav,3").ratings["clip"].to_list() == ["a b.wav"] * 2
    )


def test_a_header_of_two_rows_and_one_of_raters_alone(tmp_path):
    corpus = ingest_text(tmp_path, "file,Anna,,Ben, | ,arousal,valence,arousal,valence | a.wav,1,2,3,4")
    assert corpus.ratings.rows() == [("a.wav", "Anna", 1, 2), ("a.wav", "Ben", 3, 4)]
    assert ingest_text(tmp_path, "file,Rater 1,Rater 2,Mean | a.wav,1,3,2").ratings.drop("clip", "rater").to_dict(
        as_series=False
    ) == {"rating": [1, 3]}


def test_class_names_are_votes_and_the_intended_class_is_not(tmp_path):
    corpus = ingest_text(
        tmp_path, "file,a1_A,a1_V,a1_cat,a2_A,a2_V,a2_cat,gt_emotion | x.wav,1,2,H,3,4,s,N | y.wav,1,2,S,3,4,,N"
    )
    assert corpus.ratings.select("h", "s").rows() == [(1, 0), (0, 1), (0, 1), (None, None)]
    assert list(corpus.attributes) == ["arousal", "valence", "h", "s"]
    assert corpus.attributes["h"].kind == "vote"
    assert list(ingest_text(tmp_path, "file,Gefühl | a,Wut | a,Ruhe", columns={"votes": "Gefühl"}).attributes) == [
        "ruhe",
        "wut",
    ]


@pytest.mark.parametrize("attribute", ["arousal", "warmth"])
def test_columns_that_are_not_ratings_are_reported_and_ignored(tmp_path, attribute):
    header = f",Nr,file,rater,{attribute},comment,duration_s,RT (ms),date,snr,years,mood,gender,session,emotion"
    rows = [
        f"{i},{i + 1},{i // 3}.wav,r{i % 3},{i % 5 + 1},{'loud' if i == 4 else ''},2.5,{900 + i},2024-01-{i + 10},"
        f"{i // 3 * 1.5},{20 + i % 3},{'ok' if i % 2 else 'tired'},{'fmm'[i % 3]},{i % 3},{'ab'[i // 3 % 2]}"
        for i in range(12)
    ]
    corpus = ingest_text(tmp_path, " | ".join([header, *rows]), requested_attributes=[attribute])
    assert list(corpus.attributes) == [attribute]
    assert corpus.clips["gender"].count() == corpus.clips["session"].count() == 0  # they are the listeners'
    assert "comment, duration_s" in corpus.notes[0]


def test_spellings_of_one_name_are_one_person(tmp_path):
    corpus = ingest_text(
        tmp_path,
        "file,speaker,rater,emotion | a,Zoë,Rater 1,Sad. | b,Zoe\u0308,rater1,ｓａｄ | c,ZOË,RATER  1,happy | d,1 "
        "11,r,sad | e,11 1,r,sad",
    )
    assert corpus.clips["speaker"].to_list() == ["ZOË"] * 3 + ["1 11", "11 1"]
    assert (corpus.ratings["rater"].n_unique(), list(corpus.attributes)) == (2, ["happy", "sad"])
    assert ["rater's name" in corpus.notes[0], "speaker's name" in corpus.notes[1]] == [True, True]


def test_ids_that_resemble_missing_values_are_preserved(tmp_path):
    corpus = ingest_text(
        tmp_path, "file,speaker,rater,arousal | a,Nat,Nat,1 | a,Nat,None,2 | b,NA,nan,3 | NA,null,NA,4"
    )
    assert corpus.clips.select("clip", "speaker").rows() == [("NA", "null"), ("a", "Nat"), ("b", "NA")]
    assert corpus.ratings["rater"].to_list() == ["NA", "Nat", "None", "nan"]


def test_a_survey_export(tmp_path):
    corpus = ingest_text(
        tmp_path,
        "Start time,End time,file,gender,anger,emotion,^x$ | ,,,,yes or no,, | "
        "2024-01-02 10:00,2024-01-02 10:01,a,F,TRUE,none,１ | 2024-01-02 10:02,2024-01-02 10:03,a,f,no,Sad,2,checked",
        columns={"x": "^x$"},
    )
    assert corpus.clips.select("clip", "gender").rows() == [("a", "female")]
    assert sorted(corpus.ratings.select("anger", "none", "sad", "x").rows()) == [(0, 0, 1, 2), (1, 1, 0, 1)]


def test_a_declared_scale_reverses_an_attribute(tmp_path):
    corpus = ingest_text(
        tmp_path, "file,calm,valence | a,2,2 | b,3,3", columns={"arousal": "calm"}, scale=[1, 7], reversed="arousal"
    )
    assert corpus.ratings.select("arousal", "valence").rows() == [(6, 2), (5, 3)]
    assert corpus.attributes["arousal"] == AttributeInfo(1, 7)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("file,arousal | a,1 |  | b,high", {}, r"row 4: arousal is 'high', not a number"),
        ("file,warmth | a,1 | b,2 | c,3?", {}, r"row 4: warmth is '3\?'"),
        ("file,arousal | a,1 | b,inf", {}, r"row 3: arousal is 'inf'"),
        ("file,arousal,valence | a,x,1 | b,1,y", {}, r"(?s)row 2: arousal.*row 3: valence"),
        ("file,arousal | a,9 | b,1 | c,0", {"scale": [1, 7]}, r"row 2: arousal is 9, outside 1\.\.7.*row 4"),
        ("file,arousal | a,1 | b,2 | c,5 | d,-99", {}, "row 5: arousal is -99, set apart from"),
        ("file,arousal" + " | a,1 | a,2 | a,3" * 20 + " | b,55", {}, "row 62: arousal is 55, set apart from"),
        ("file,arousal | a,3,5 | b,2,5", {}, "row 2: '5' lies beyond"),
        ("a.wav,3 | b.wav,4", {}, "no column 'file'. Its columns are a.wav, 3"),
        ("file,arousal | a,1e12", {}, "row 2: arousal is 1e"),
        ("file,rater,arousal | a,r1,1 | ,r2,2", {}, "row 3: file is empty"),
        ("file,speaker,arousal | a,1,1 | a,2,2", {}, "row 3: speaker is '2', but '1' for the same clip in row 2"),
        ("file,split,arousal | a,trian,1", {}, "row 2: split is 'trian'"),
        ("file,start,end,arousal | a,2,1,1", {}, "row 2: end is 1"),
        ("thing,arousal | a,1", {}, "no column 'file'"),
        ("file,comment,rt | a,fine,3", {}, "no column with a listed name for ratings"),
        ("file,arousal", {}, "no ratings"),
        ("file,arousal | a,NA", {}, "no ratings"),
        ("file,arousal | a,1", {"columns": {"valence": "arousl"}}, "Did you mean 'arousal'"),
        ("Item,arousal | a,1", {"columns": {"Item": "file"}}, "Write `file: Item`"),
        ("file,arousal | a,1", {"reversed": ["valence"]}, "no attribute 'valence'"),
        ("file,arousal,activation | a,1,2", {}, "may each hold arousal"),
        ("file,arousal | a,1", {"speaker_pattern": "_(.)"}, "matches no path"),
    ],
)
def test_invalid_input_is_rejected_with_a_specific_message(tmp_path, text, settings, message):
    with pytest.raises(QaprefError, match=message):
        ingest_text(tmp_path, text, **settings)


def test_segments_and_partitions(tmp_path):
    rows = "a.wav,0,1.50,Training,1 | a.wav,0.0,1.5,Training,2 | a.wav,1:02.5,0:01:04,val,3 | b.wav,,,Test,4 | c,2,,,5"
    assert ingest_text(tmp_path, f"file,start,end,split,arousal | {rows}").clips.select(
        "clip", "start", "end", "part"
    ).rows() == [
        ("a.wav#0-1.5", 0, 1.5, "train"),
        ("a.wav#62.5-64", 62.5, 64, "dev"),
        ("b.wav", None, None, "test"),
        ("c#2-", 2, None, None),
    ]
    assert ingest_text(tmp_path, "file,start_ms,end_ms,arousal | a,500,1250,1").clips["clip"].to_list() == [
        "a#0.5-1.25"
    ]


def test_speakers_from_a_pattern_or_a_speaker_table(tmp_path):
    text = r"file,arousal | wav\DK_007_A.wav,1 | wav/EN_07_A.wav,2"
    speaker_table = tmp_path / "speakers.csv"
    speaker_table.write_text("speaker;gender;age\n007;F;30\n07;M;40\n")
    clips = ingest_text(tmp_path, text, speaker_pattern=r"(DK|EN)_(?P<speaker>\d+)", speakers=speaker_table).clips
    assert sorted(clips.select("speaker", "gender").rows()) == [("007", "female"), ("07", "male")]
    speaker_table.write_text("Filename,Speaker ID,split\nDK_007_A,Zoë,train\nEN_07_A,Ben,test\n", encoding="utf-8")
    assert sorted(ingest_text(tmp_path, text, speakers=speaker_table).clips.select("speaker", "part").rows()) == [
        ("Ben", "test"),
        ("Zoë", "train"),
    ]


def test_audio_path_variants_are_resolved(tmp_path):
    accented = unicodedata.normalize("NFD", "wav/é 1.wav")
    path_by_name = {
        "x/same.wav": "wav/x/same.wav",
        "y\\same.wav": "wav/y/same.wav",
        "both.wav": "wav/both.wav",
        "both.flac": "wav/both.flac",
        "take.1": "wav/x/take.1.mp3",
        "é 1.wav": accented,
        "UPPER.WAV": "wav/upper.wav",
        "C:\\Users\\me\\wav\\y\\moved.wav": "wav/y/moved.wav",
        "wav/beside.wav": "wav/beside.wav",
        str(tmp_path / "elsewhere/far.wav"): "elsewhere/far.wav",
        "../elsewhere/up.wav": "elsewhere/up.wav",
    }
    create_empty_files(tmp_path, *path_by_name.values())
    unresolved_paths = {name: f"wav/{name}" for name in ("same.wav", "z/same.wav", "z/both.wav", "both.mp3")}
    corpus = ingest_text(
        tmp_path,
        " | ".join(["file,arousal", *(f"{name},2" for name in path_by_name | unresolved_paths)]),
        audio=tmp_path / "wav",
    )
    audio_by_clip = dict(corpus.clips.select("clip", pl.col("audio").str.strip_prefix(f"{tmp_path}/")).rows())
    assert audio_by_clip == path_by_name | unresolved_paths
    assert corpus.sources == [f"{tmp_path}/{name}" for name in ("ratings.csv", "wav/", "wav/x/", "wav/y/", "wav/z/")]


def test_two_spellings_of_one_file_are_one_clip(tmp_path):
    create_empty_files(tmp_path, "wav/a.wav")
    assert (
        ingest_text(tmp_path, "file,arousal | wav/a.wav,1 | wav\\a.wav,2 | ./wav/a.wav,3 | wav/a,4").clips.height == 1
    )
