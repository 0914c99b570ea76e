import numpy as np
import polars as pl
import pytest
from support.synthetic_judgements import read_judgement_text, simulate_judgements
from typer.testing import CliRunner

from qapref import QaprefError, read_corpus
from qapref.cli.main import app

# Every table encodes the same outcomes: x beats y, z beats y, and x and z draw.
EQUIVALENT_TABLES = {
    "letters": ("file_a,file_b,choice x.wav,y.wav,A y.wav,z.wav,b x.wav,z.wav,Tie", {}),
    "numbers": ("audio1;audio2;response x.wav;y.wav;1,0 y.wav;z.wav;2 x.wav;z.wav;no~preference", {}),
    "sides": ("left,right,winner x.wav,y.wav,Left y.wav,z.wav,RIGHT x.wav,z.wav,=", {}),
    "names": ("stim_1,stim_2,chosen x.wav,y.wav,x.wav y.wav,z.wav,wavs/Z x.wav,z.wav,same", {}),
    "winners": ("Title winner,loser,tie x.wav,y.wav, z.wav,y.wav,FALSE z.wav,x.wav,TRUE", {}),
    "tallies": ("a,b,votes_a,votes_b,ties x.wav,y.wav,1,0, y.wav,z.wav,0,1,0 x.wav,z.wav,0,0,1", {}),
    "outcomes": ("better,worse,result x.wav,y.wav,win z.wav,y.wav,Win z.wav,x.wav,Tie", {"columns": {"tie": "result"}}),
    "initials": ("left,right,choice x.wav,y.wav,L y.wav,z.wav,r x.wav,z.wav,tie~(both~bad)", {}),
    "systems": ("a,b,choice,tts_a,tts_b x.wav,y.wav,new,new,A y.wav,z.wav,A,new,A x.wav,z.wav,tie,A,B", {}),
    "their headers": (
        "a,b,model_a,model_b,winner x.wav,y.wav,p,q,model_a y.wav,z.wav,q,p,model_b x.wav,z.wav,p,p,tie",
        {},
    ),
    "headers": (
        "ours,theirs,pick x.wav,y.wav,ours y.wav,z.wav,theirs x.wav,z.wav,both",
        {"columns": {"file_a": "ours", "file_b": "theirs", "choice": "pick"}},
    ),
    "graded": (
        "file_a,file_b,choice x.wav,y.wav,-2 y.wav,z.wav,+1 x.wav,z.wav,0.0 x.wav,y.wav,99",
        {"choices": {"first": [-2, -1], "second": [1, 2], "tie": 0}, "missing": [99]},
    ),
    "reversed": ("file_a,file_b,choice x.wav,y.wav,B y.wav,z.wav,A x.wav,z.wav,tie", {"reversed": "preference"}),
    "untidy": (
        "file_a,file_b,choice,ok x.wav,y.wav,A,1 y.wav,./z.wav,B,1 x.wav,z.wav,tie,1 x.wav,x.wav,A,1 y.wav,x.wav,NA,1 "
        "y.wav,x.wav,A,0 q.wav,x.wav,A,1",
        {"where": {"ok": 1, "name": {"not": "q"}}, "fields": r"(?P<name>\w)\.wav"},
    ),
}


def format_outcomes(corpus):
    """Return the sorted judgements of `corpus` as text: `x>y` for a win, `x=z` for a draw."""
    descriptions = []
    for first, second, lead, weight in corpus.comparisons.select("first", "second", "lead", "weight").rows():
        clip_names = [name.removeprefix("./").removesuffix(".wav") for name in (first, second)]
        descriptions += ["=".join(sorted(clip_names)) if not lead else ">".join(clip_names[:: int(lead)])] * int(weight)
    return sorted(descriptions)


@pytest.mark.parametrize(("text", "settings"), EQUIVALENT_TABLES.values(), ids=EQUIVALENT_TABLES)
def test_equivalent_encodings_give_the_same_judgements(tmp_path, text, settings):
    corpus = read_judgement_text(tmp_path, text, **settings)
    assert format_outcomes(corpus) == ["x=z", "x>y", "z>y"] and corpus.attributes == ["preference"]
    x, y, z = corpus.truth("preference")[np.argsort(corpus.clips["audio"].to_list())]
    assert x == z > y


def test_dropped_rows_and_clips_are_counted(tmp_path):
    notes = " ".join(
        read_judgement_text(tmp_path, EQUIVALENT_TABLES["untidy"][0], **EQUIVALENT_TABLES["untidy"][1]).notes
    )
    for expected in (
        "1 of 7 rows",
        "1 rows hold no judgement",
        "1 clip was left out",
        "1 judgements set a clip against itself",
    ):
        assert expected in notes


def test_clips_that_are_called_1_and_2_are_not_taken_for_positions(tmp_path):
    assert format_outcomes(read_judgement_text(tmp_path, "a,b,choice 2,1,2 1,3,3")) == ["2>1", "3>1"]
    assert format_outcomes(read_judgement_text(tmp_path, "a,b,choice 2,1,2 4,3,1")) == ["1>2", "4>3"]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("a,b,choice x,y,1 x,z,0", {}, r"(?s)row 2: choice is '1'.*NEEDED.*choices: \{first: \[0\], second: \[1\]\}"),
        ("a,b,choice x,y,A x,z,none", {}, "row 3: choice is 'none'"),
        ("a,b,choice x.wav,y.wav,x.wav x.wav,z.wav,y.wav", {}, "row 3: choice is 'y.wav'"),
        ("winner,loser x,y x,", {}, "row 3: loser is empty"),
        ("winner,loser x,x", {}, "no judgement between two clips"),
        ("winner,loser", {}, "a header but no judgements"),
        ("winner,loser,weight x,y,-1", {}, "row 2: weight is -1"),
        ("attribute,winner,loser v,x,y ,y,z", {}, "row 3: the attribute is empty"),
        ("winner,loser,split x,y,train x,z,test", {}, "row 3: split is 'test'.*split: null"),
        ("file_a,file_b,mood x,y,ok", {}, "no column for the choice"),
        ("winner,loser,result x,y,win x,z,tie", {}, "may say which rows are draws.*tie: result.*tie: null"),
        ("a,b,choice,on x,y,A,arousal x,z,B,valence", {}, "may say what each judgement is of.*attribute: on"),
        ("a,b,choice,rater,on x,y,A,r,warm x,y,B,r,clear", {}, "may say what each judgement is of"),
        ("winner,loser x,y", {"columns": {"file": "nothing"}}, "`columns` has file"),
        ("winner,loser x,y", {"scale": [1, 5]}, "does not use `scale`"),
        ("file_a,file_b,choice x.wav,y.wav,A", {"format": "table"}, "add `format: comparisons`"),
    ],
)
def test_invalid_input_is_rejected_with_its_row(tmp_path, text, settings, message):
    with pytest.raises(QaprefError, match=message):
        read_judgement_text(tmp_path, text, **settings)


def test_attributes_by_row_by_column_and_by_name(tmp_path):
    assert read_judgement_text(tmp_path, "attribute,winner,loser warm,x,y Val,y,x").attributes == ["valence", "warm"]
    wide = read_judgement_text(tmp_path, "a,b,Arousal,valence x,y,A,B x,z,,B")
    assert wide.comparisons.select("attribute", "lead").rows() == [("arousal", 1), ("valence", -1), ("valence", -1)]
    assert read_judgement_text(tmp_path, "winner,loser x,y", columns={"arousal": "winner"}).attributes == ["arousal"]


def test_a_column_of_blocks_or_conditions_is_no_attribute(tmp_path):
    text = "a,b,choice,rater,block,question,kind x,y,A,r,1,Q1,easy x,y,B,r,2,Q2,easy x,z,B,r,2,Q3,hard"
    assert read_judgement_text(tmp_path, text).attributes == ["preference"]
    pooled = read_judgement_text(tmp_path, "a,b,choice,trait x,y,A,warm x,y,B,clear", columns={"attribute": None})
    assert format_outcomes(pooled) == ["x>y", "y>x"]


def test_in_a_directory_each_file_is_a_rater(tmp_path):
    for rater in ("ann", "ben"):
        (tmp_path / f"{rater}.csv").write_text("winner,loser\nx.wav,y.wav\n")
    assert read_corpus(tmp_path, format="comparisons").comparisons["rater"].to_list() == ["ann", "ben"]


def test_each_side_has_its_speaker_and_a_raters_gender_is_ignored(tmp_path):
    clips = read_judgement_text(tmp_path, "a,b,choice,speaker_a,speaker_b,gender x,y,A,p,q,f z,x,A,q,p,m").clips
    assert clips.select("speaker", "gender").rows() == [("p", None), ("q", None), ("q", None)]
    assert read_judgement_text(tmp_path, "winner,loser,loser_spk,winner_spk x,y,q,p").clips["speaker"].to_list() == [
        "p",
        "q",
    ]


def test_result_is_independent_of_row_order(tmp_path):
    table, corpora = simulate_judgements(30, 3, 300)[0], []
    for ordered_table in (table, table.reverse()):
        ordered_table.write_csv(tmp_path / "ab.csv")
        corpora.append(read_corpus(tmp_path / "ab.csv"))
    assert corpora[0].comparisons.equals(corpora[1].comparisons) and corpora[0].ratings.equals(corpora[1].ratings)


@pytest.mark.parametrize("rule", ["qa", "soft"])
def test_exported_pairs_are_read_back(tmp_path, rule):
    (tmp_path / "r.csv").write_text("file,start,end,arousal\n-a.wav,0,1.5,6\n-a.wav,2,3,3\nb.wav,,,1\n")
    result = CliRunner().invoke(
        app, ["pairs", str(tmp_path / "r.csv"), "--rule", rule, "--out", str(tmp_path / "p.csv")]
    )
    assert result.exit_code == 0
    rated, judged = (read_corpus(tmp_path / name) for name in ("r.csv", "p.csv"))
    assert judged.clips.equals(rated.clips)
    assert judged.truth("arousal").argsort().tolist() == rated.truth("arousal").argsort().tolist()


@pytest.mark.parametrize(
    ("header", "choices", "lines"),
    [
        ("WorkerId,Input.audio_b,Input.audio_a,Answer.pick", "AB", ["file_a: Input.audio_a", "choice: Answer.pick"]),
        ("user_id,ours,theirs,more arousal", ("left", "right"), ["rater: user_id", "arousal: more arousal"]),
        ("rater,file_a,file_b,choice", "012", ["#{choices: {first: [1], second: [2], tie: [0]}}"]),
        ("rater,utt1,utt2,label", "01", ["file_b: utt2", "#{choices: {first: [0], second: [1]}}"]),
        ("rater,file_a,file_b,a_wins", "01", ["choice: a_wins"]),
        ("rater,sound_left,sound_right,key_resp.keys", "fj", ["#{choices: {first: [f], second: [j]}}"]),
        ("rater,a,b,choice", ("Much B", "Alike", "Rather A"), ["{first: [Rather A], second: [Much B], tie: [Alike]}"]),
        ("rater,file_a,file_b,warmth,clarity", ("AB", "BA"), ["attributes: [clarity, warmth]"]),
        ("rater,a,b,choice,split", (("A", "train"), ("B", "test"), ("B", "train")), ["split: null"]),
        ("rater,a,b,choice,status", (("A", "ok"), ("B", "Rejected")), ["where: {status: {not: [Rejected]}}"]),
        (
            "rater,a,b,choice,question",
            (("A", "Who is angry?"), ("B", "Who is sad?")),
            ["attribute: question", "attributes: [anger, sadness]"],
        ),
    ],
)
def test_init_recognises_judgements(tmp_path, header, choices, lines):
    answers = [(choice,) if header.count(",") == 3 else choice for choice in choices] * 10
    rows = [(f"r{n % 3}", f"spk{n % 4}_{n}.wav", f"spk{(n + 1) % 4}_{n + 1}.wav", *answers[n]) for n in range(20)]
    pl.DataFrame(rows, header.split(","), orient="row").write_csv(tmp_path / "ab.csv")
    for path in (tmp_path, tmp_path / "ab.csv"):
        study_text = CliRunner().invoke(app, ["init", str(path)]).stdout
        assert all(line in study_text for line in ["format: comparisons", "speaker_pattern", *lines]), study_text
