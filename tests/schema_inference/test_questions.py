"""`init` drafts what has one reading and asks about the rest, and no command runs on an open question."""

import io
import re

import numpy as np
import pytest
from typer.testing import CliRunner

from qapref import read_corpus
from qapref.cli.init import prompt_for_answer
from qapref.cli.main import app
from qapref.cli.study_checks import collect_study_check_results
from qapref.config.loading import load_study
from qapref.errors import QaprefError
from qapref.importers.ingest import ingest_corpus
from qapref.schema_inference.study_template import draft_study_file

SCORES = np.random.default_rng(0).integers(1, 6, (12, 4))
TRIALS = [(clip, rater, int(score)) for (clip, rater), score in np.ndenumerate(SCORES)]


def write_table(directory, header, rows):
    (path := directory / "r.csv").write_text("\n".join([header, *rows]))
    return path


def write_trials(directory, header, format_row):
    return write_table(directory, header, [format_row(*trial) for trial in TRIALS])


def write_draft(path, answer=None):
    """Write the drafted study file, with the `#` removed before the first candidate that contains `answer`."""
    text = draft_study_file(path)[0]
    if answer:
        text, count = re.subn(rf"#(\{{.*{re.escape(answer)})", r"\1", text, count=1)
        assert count, text
    (study_path := path.with_name("study.yaml")).write_text(text)
    return study_path


def ingest_draft(path, answer=None):
    return ingest_corpus(load_study(write_draft(path, answer)).corpora[0])


def get_shape(corpus):
    return corpus.clips.height, corpus.ratings["rater"].drop_nulls().n_unique(), list(corpus.attributes)


@pytest.mark.parametrize(
    ("header", "format_row", "expected"),
    [
        ("participant_id,education,stimuli,score", lambda c, r, s: f"p{r},{r % 2},{c}.wav,{s}", (12, 4, ["score"])),
        ("file,user_id,warmth,play_count", lambda c, r, s: f"{c}.wav,u{r},{s},{c * r % 3}", (12, 4, ["warmth"])),
        ("listener,system,sentence,mos", lambda c, r, s: f"p{r},s{c % 3},u{c // 3},{s}", (12, 4, ["rating"])),
        ("file,rater,system,mos", lambda c, r, s: f"{c // 3}.wav,{r},s{c % 3},{s}", (12, 4, ["rating"])),
        ("deg,ref,rater,score,avg_score", lambda c, r, s: f"{c}.wav,r{c % 2}.wav,{r},{s},{c}", (12, 4, ["score"])),
        ("file,rater,emotion,rating", lambda c, r, s: f"{c}.wav,{r // 2},{'xy'[r % 2]},{s}", (12, 2, ["x", "y"])),
        ("file,rater,score,normalised_score", lambda c, r, s: f"{c}.wav,{r},{s},{s / 5}", (12, 4, ["score"])),
        (
            "file,rater,score,naturalness",
            lambda c, r, s: f"{c}.wav,{r},{s},{6 - s}",
            (12, 4, ["score", "naturalness"]),
        ),
        ("Listener,Trial,Condition,mos", lambda c, r, s: f"p{r},t{c // 4},s{c % 4},{s}", (12, 4, ["rating"])),
        (
            "Track,Category,id,Emotion,Anger",
            lambda c, r, s: f"{c},{'xy'[c % 2]},{r},{'uv'[r % 2]},{s}",
            (12, 4, ["anger"]),
        ),
    ],
)
def test_table_with_one_reading_needs_no_answer(tmp_path, header, format_row, expected):
    assert get_shape(ingest_draft(write_trials(tmp_path, header, format_row))) == expected


@pytest.mark.parametrize(
    ("header", "format_row", "answer", "expected"),
    [
        (
            "file,rater,emotion,rating",
            lambda c, r, s: f"{c}.wav,{r},{'xy'[r % 2]},{s}",
            "attribute",
            (12, 4, ["x", "y"]),
        ),
        ("file,rater,frage,rating", lambda c, r, s: f"{c}.wav,{r},{'xy'[r % 2]},{s}", "attribute", (12, 4, ["x", "y"])),
        ("file,rater,frage,rating", lambda c, r, s: f"{c}.wav,{r},{r % 2 + 1},{s}", "frage: null", (12, 4, ["rating"])),
        ("file,rater,scale,score", lambda c, r, s: f"{c}.wav,{r},{'xy'[c % 2]},{s}", "attribute", (12, 4, ["x", "y"])),
        (
            "file,rater,system,arousal",
            lambda c, r, s: f"{c}.wav,{r},{'xy'[r % 2]},{s}",
            "{system}",
            (24, 4, ["arousal"]),
        ),
        ("file,rater,segment,arousal", lambda c, r, s: f"{c}.wav,{r},{r % 2},{s}", "start", (24, 4, ["arousal"])),
        ("file,who,arousal", lambda c, r, s: f"{c}.wav,{'abcd'[r]},{s}", "rater: who", (12, 4, ["arousal"])),
        (
            "file,rater,room,arousal",
            lambda c, r, s: f"{c}.wav,{r // 2},{'xy'[r % 2]},{s}",
            "repeats",
            (12, 2, ["arousal"]),
        ),
        ("file,rater,foo,bar", lambda c, r, s: f"{c}.wav,{r},{s},{s * 9 + r}", "{foo: foo}", (12, 4, ["foo"])),
        ("rater,sentence,ref,tts", lambda c, r, s: f"{r},u{c},{s},{6 - s}", "/ref", (24, 4, ["rating"])),
        ("file,rater,answer,correct", lambda c, r, s: f"{c}.wav,{r},{s},{s % 2}", "rating", (12, 4, ["rating"])),
        ("datei,rater,arousal", lambda c, r, s: f"x{c},{r},{s}", "file: datei", (12, 4, ["arousal"])),
        ("file,rater,arousal", lambda c, r, s: f"{c}.wav,{r},{['meh', 'wow'][s % 2]}", "levels", (12, 4, ["arousal"])),
        ("file,rater,arousal", lambda c, r, s: f"{c}.wav,{r},{s - 2}", "scale: [-1", (12, 4, ["arousal"])),
    ],
)
def test_table_with_several_readings_is_refused_until_answered(tmp_path, header, format_row, answer, expected):
    path = write_trials(tmp_path, header, format_row)
    with pytest.raises(QaprefError):
        read_corpus(path)
    with pytest.raises(QaprefError, match="open question"):
        ingest_draft(path)
    assert get_shape(ingest_draft(path, answer)) == expected


def list_candidate_lines(path):
    return re.findall(r"#(\{.*\})", draft_study_file(path)[0])


def test_file_candidates_include_integer_ids_and_exclude_timestamps_and_listener_traits(tmp_path):
    path = write_trials(
        tmp_path,
        "titel,rater,Gender,sent,WorkDuration,arousal",
        lambda c, r, s: f"{c},p{r},{'mf'[r % 2]},2020.01.01 10:{c:02}:0{r},{c + r},{s}",
    )
    assert list_candidate_lines(path) == ["{columns: {file: titel}}"]
    assert get_shape(ingest_draft(path, "titel")) == (12, 4, ["arousal"])


@pytest.mark.parametrize(("answer", "expected"), [("Tender: Tender", ["anger", "Tender"]), ("null", ["anger"])])
def test_unknown_column_on_the_scale_of_the_ratings_is_asked_about(tmp_path, answer, expected):
    path = write_trials(tmp_path, "file,rater,Anger,Tender", lambda c, r, s: f"{c}.wav,{r},{s},{6 - s}")
    with pytest.raises(QaprefError, match="Are these ratings too: Tender"):
        ingest_draft(path)
    assert list(ingest_draft(path, answer).attributes) == expected


def test_question_that_one_listener_answers_is_not_pooled(tmp_path):
    rows = [f"{c}.wav,{r},{'quality' if r else 'interferer'},{s}" for c, r, s in TRIALS if r < 3]
    path = write_table(tmp_path, "file,rater,experiment,rating", rows)
    assert get_shape(ingest_draft(path, "attribute: experiment")) == (12, 3, ["interferer", "quality"])


def test_rare_repeats_are_averaged_only_if_bookkeeping_alone_separates_them(tmp_path):
    rows = [*(f"{c}.wav,{r},1,{s}" for c, r, s in TRIALS), "0.wav,0,2,1"]
    assert get_shape(ingest_draft(write_table(tmp_path, "file,rater,page,arousal", rows))) == (12, 4, ["arousal"])
    with pytest.raises(QaprefError, match="open question: A rater rates a clip again"):
        ingest_draft(write_table(tmp_path, "file,rater,frage,arousal", rows))


def test_timestamps_and_form_fields_beside_clip_headers_need_no_answer(tmp_path):
    header = ",".join(["Sound", "", *(f"{clip}.wav" for clip in range(12))])
    ratings = [",".join(map(str, row)) for row in SCORES.T]
    rows = [f"2023-09-06 01:50:4{r},{'engineer' if r else 'other'},{ratings[r]}" for r in range(4)]
    assert ingest_draft(write_table(tmp_path, header, rows)).ratings.height == SCORES.size
    rows = [f"2023-09-06 01:50:4{r},{'xy'[r % 2]},{ratings[r]}" for r in range(4)]
    with pytest.raises(QaprefError, match="may say what each rating is of"):
        ingest_draft(write_table(tmp_path, header, rows))


def test_numbered_questions_of_each_clip_are_offered_without_the_questionnaire(tmp_path):
    header = ",".join(["participant,music:1,music:2", *(f"a_{c}:{q}" for c in range(4) for q in (1, 2, 3))])
    rows = [f"p{r},{r},{r},{','.join(map(str, row))}" for r, row in enumerate(SCORES.T)]
    assert get_shape(ingest_draft(write_table(tmp_path, header, rows), "q1:")) == (4, 4, ["q1", "q2", "q3"])


def test_one_choice_code_may_be_a_tie_and_another_no_answer(tmp_path):
    rows = [f"{n}.wav,{n + 1}.wav,{choice}" for n, choice in enumerate(["a", "b", "ab", "not_selected"])]
    path = write_table(tmp_path, "file_a,file_b,choice", rows)
    corpus = ingest_draft(path, "tie: [ab]}, missing: [not_selected]")
    assert corpus.comparisons.height == 3


def test_jspsych_question_row_after_its_clip_is_named_and_the_remedy_works(tmp_path):
    header = "trial_type,subject,stimulus,key_press,response"
    rows = [f"audio-keyboard-response,{r},{c}.wav,null,{{}}\nslider,{r},How fast?,,{s}{{}}" for c, r, s in TRIALS]
    with pytest.raises(QaprefError, match="jsPsych export in which each rating follows its clip"):
        draft_study_file(write_table(tmp_path, header, [row.format("", "") for row in rows]))
    rows = [row.format(",", f",{c}.wav") for row, (c, _, _) in zip(rows, TRIALS, strict=True)]
    assert get_shape(ingest_draft(write_table(tmp_path, f"{header},clip", rows))) == (12, 4, ["rating"])


def test_heading_omits_unknown_speakers(tmp_path):
    path = write_trials(tmp_path, "file,rater,arousal", lambda c, r, s: f"{c}.wav,{r},{s}")
    assert draft_study_file(path)[0].startswith("# 12 clips, 48 ratings")


def test_declared_columns_do_not_hide_a_question_or_a_listener(tmp_path):
    path = write_trials(tmp_path, "file,user,question,x", lambda c, r, s: f"{c}.wav,u{r},Q{r % 2},{s}")
    with pytest.raises(QaprefError, match="'user' may name the listener"):
        read_corpus(path, columns={"warmth": "x"})
    with pytest.raises(QaprefError, match="'question' may say what"):
        read_corpus(path, columns={"warmth": "x", "rater": "user"})
    corpus = read_corpus(path, columns={"warmth": "x", "rater": "user", "question": None})
    assert corpus.ratings["warmth"].to_list() == SCORES[np.argsort([f"{c}.wav" for c in range(12)])].ravel().tolist()


@pytest.mark.parametrize("command", ["run", "pairs", "diagnose", "traces", "evaluate"])
def test_command_refuses_an_open_question(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study_path = write_draft(write_trials(tmp_path, "file,who,arousal", lambda c, r, s: f"{c}.wav,{'abcd'[r]},{s}"))
    options = {"evaluate": ["r.csv", "--out", "out"], "traces": ["--out", "out"]}
    arguments = [command, str(study_path), *options.get(command, [])]
    with pytest.raises(QaprefError, match="open question"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "open question" in collect_study_check_results(study_path).errors[0]


def test_prompt_applies_the_answer_and_leaves_stdout_alone(tmp_path, monkeypatch, capsys):
    path = write_trials(tmp_path, "file,who,arousal", lambda c, r, s: f"{c}.wav,{'abcd'[r]},{s}")
    monkeypatch.setattr("sys.stdin", io.StringIO("99\n1\n"))
    text, _ = draft_study_file(path, prompt=prompt_for_answer)
    output = capsys.readouterr()
    assert "rater: who" in text and "NEEDED:  " not in text
    assert output.out == "" and "4 values: a, b, c, d" in output.err
    assert "#{columns: {rater: who}}" in draft_study_file(path, prompt=prompt_for_answer)[0]  # at the end of input


@pytest.mark.parametrize("mean_factor", [1, 1000])
def test_votes_are_read_in_place_of_their_mean(tmp_path, mean_factor):
    rows = [f"{row.mean() * mean_factor},{clip:02}.wav,{','.join(map(str, row))}" for clip, row in enumerate(SCORES)]
    corpus = ingest_draft(write_table(tmp_path, "MOS,short_name,vote_1,vote_2,vote_3,vote_4", rows))
    assert list(corpus.attributes) == ["rating"] and corpus.ratings["rating"].to_list() == SCORES.ravel().tolist()


def test_unknown_columns_of_a_wide_table_may_be_raters_or_attributes(tmp_path):
    rows = [f"{clip:02}.wav,{','.join(map(str, row))}" for clip, row in enumerate(SCORES)]
    path = write_table(tmp_path, "file,Ann,Ben,Cy,Di", rows)
    assert get_shape(ingest_draft(path, "rating: {Ann")) == (12, 4, ["rating"])


def test_lists_in_cells_are_ratings_unless_they_are_one_listeners(tmp_path):
    rows = [f'{clip:02}.wav,"{row.tolist()}","{list("abcd")}"' for clip, row in enumerate(SCORES)]
    corpus = ingest_draft(write_table(tmp_path, "file,ratings,participant_ids", rows))
    assert corpus.ratings.rows() == [(f"{clip:02}.wav", "abcd"[rater], score) for clip, rater, score in TRIALS]
    rows = [f'{clip}.wav,"{row.tolist()}",a' for clip, row in enumerate(SCORES)]
    with pytest.raises(QaprefError, match="looks like a list"):
        draft_study_file(write_table(tmp_path, "file,ratings,rater", rows))


def test_p808_play_counters_and_trapping_clips_are_no_ratings(tmp_path):
    stems = ("Answer.q{}_url", "Answer.q{}", "Answer.audio_n_play_q{}")
    header = ",".join(["WorkerId,Input.TP", *(stem.format(n) for stem in stems for n in (1, 2))])
    urls = [f"https://example.org/{name}.wav" for name in ("trap", *range(12))]
    path = write_trials(tmp_path, header, lambda c, r, s: f"w{r},{urls[0]},{urls[c + 1]},{urls[0]},{s},2,{r + 1},1")
    assert get_shape(ingest_draft(path)) == (12, 4, ["rating"])


def test_summary_traces_ratings_and_judgements_to_their_cells(tmp_path):
    path = write_table(tmp_path, "file,arousal_1,arousal_2", ["a.wav,1,1", "b.wav,3,3", "c.wav,4,4"])
    expected = [
        "3 clips, 6 ratings of arousal, by 2 listeners.",
        "arousal: from 1 to 4, 2 ratings a clip, inter-rater agreement (α) 1.00.",
        "2 gave c.wav arousal 4: r.csv, row 4, column 'arousal_2' holds '4'.",
    ]
    for summary in (draft_study_file(path)[1][0], collect_study_check_results(write_draft(path)).notes[0]):
        assert all(line in summary for line in expected), summary
    path = write_table(
        tmp_path, "file_a,file_b,rater,choice", ["a.wav,b.wav,x,B", "a.wav,b.wav,y,B", "a.wav,c.wav,x,A"]
    )
    assert "x put a.wav below b.wav in preference: r.csv, row 2" in draft_study_file(path)[1][0]
