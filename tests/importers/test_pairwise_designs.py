"""Synthetic tables of each pairwise design, read through `init` and compared with a double loop."""

import json
from collections import Counter
from itertools import combinations, permutations

import numpy as np
import polars as pl
import pytest
import yaml
from support.synthetic_judgements import read_judgement_text

from qapref import QaprefError, read_corpus
from qapref.schema_inference.study_template import draft_study_file

SYSTEMS, SENTENCES, RATERS = ("base", "fast", "large"), ("u1", "u2", "u3"), ("ann", "ben", "cy")
CLIPS = [f"s{index}.wav" for index in range(5)]


def count_wins(corpus):
    """Return the number of judgements for each (attribute, winner, loser), without draws."""
    wins = Counter()
    for row in corpus.comparisons.filter(pl.col("lead") != 0).iter_rows(named=True):
        wins[row["attribute"], *(row["first"], row["second"])[:: int(row["lead"])]] += row["weight"]
    return wins


def write_rows(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n", encoding="utf-8")
    return path


def read_draft(path, answer=None):
    """Return the corpus that the draft for `path` reads. `answer` selects the answer to its question, if it asks."""
    text = draft_study_file(path)[0]
    assert ("NEEDED" in yaml.safe_load(text)["corpora"][0]) == (answer is not None), text
    if answer:
        (line,) = (line for line in text.splitlines() if line.lstrip().startswith("#{") and answer in line)
        text = text.replace(line, line.replace("#", "", 1))
    (path.parent / "study.yaml").write_text(text, encoding="utf-8")
    return read_corpus(path.parent / "study.yaml")


def simulate_system_trials():
    """Return (rater, sentence, first system, second system, whether the first won) in random order of presentation."""
    rng = np.random.default_rng(0)
    return [
        (rater, sentence, *rng.permutation(systems).tolist(), bool(rng.integers(2)))
        for rater in RATERS
        for sentence in SENTENCES
        for systems in combinations(SYSTEMS, 2)
    ]


def count_system_wins(trials, template="{system}/{sentence}"):
    wins = Counter()
    for _, sentence, first, second, is_first in trials:
        names = [template.format(system=system, sentence=sentence) for system in (first, second)]
        wins["preference", *(names if is_first else reversed(names))] += 1
    return wins


@pytest.mark.parametrize(
    ("header", "format_row", "answer"),
    [
        ("listener,sentence,A,B,choice", lambda r, s, a, b, won: (r, s, a, b, "BA"[won]), None),
        ("observer,scene,cond_B,cond_A,is_A_selected", lambda r, s, a, b, won: (r, s, b, a, int(won)), None),
        ("user_id,item,model_a,model_b,winner", lambda r, s, a, b, won: (r, s, a, b, (b, a)[won]), None),
        ("rater,utt_id,system1,system2,result", lambda r, s, a, b, won: (r, s, a, b, (b, a)[won]), None),
        ("rater,sentence,loser,winner", lambda r, s, a, b, won: (r, s, *((b, a) if won else (a, b))), None),
        ("rater,Satz,system_a,system_b,choice", lambda r, s, a, b, won: (r, s, a, b, "BA"[won]), "sentence: Satz"),
        (
            "rater,sentence,system_a,system_b,cmos",
            lambda r, s, a, b, won: (r, s, a, b, 2 if won else -1),
            "first: [2]",
        ),
        (
            "rater,trial_id,choice_reference,choice_non_reference,choice_answer",
            lambda r, s, a, b, won: (r, s, a, b, "correct" if won else "incorrect"),
            "first: [correct]",
        ),
        (
            "rater,sentence,system_a,system_b,is_swapped,choice",
            lambda r, s, a, b, won: (r, s, *sorted((a, b)), a > b, "BA"[won]),
            "swapped: is_swapped",
        ),
    ],
    ids=["letters", "flag", "arena", "system as answer", "winners", "unknown header", "CMOS", "webMUSHRA", "swapped"],
)
def test_systems_over_sentences_have_a_clip_for_each_combination(tmp_path, header, format_row, answer):
    trials = simulate_system_trials()
    corpus = read_draft(write_rows(tmp_path / "ab.csv", header, [format_row(*trial) for trial in trials]), answer)
    assert count_wins(corpus) == count_system_wins(trials)
    assert set(corpus.comparisons["rater"]) == set(RATERS)


def test_the_file_layout_determines_the_name_template(tmp_path):
    trials = simulate_system_trials()
    (tmp_path / "wav").mkdir()
    for sentence in SENTENCES:
        for system in SYSTEMS:
            (tmp_path / "wav" / f"{sentence}_{system}.wav").touch()
    rows = [(*trial[:4], "BA"[trial[4]]) for trial in trials]
    corpus = read_draft(write_rows(tmp_path / "ab.csv", "rater,sentence,A,B,choice", rows))
    assert count_wins(corpus) == count_system_wins(trials, "{sentence}_{system}")
    assert corpus.clips["audio"].str.ends_with(".wav").all()


def test_one_sentence_by_two_speakers_is_two_clips(tmp_path):
    corpus = read_judgement_text(tmp_path, "speaker,sentence,sys_a,sys_b,choice p,1,x,y,A q,1,x,y,B p,2,x,y,A")
    assert corpus.clips.select("clip", "speaker").rows()[:3] == [("x/p_1", "p"), ("x/p_2", "p"), ("x/q_1", "q")]


@pytest.mark.parametrize(
    ("corner", "answer", "is_transposed"),
    [
        (None, "row-wins", False),
        ("", "column-wins", True),
        ("winner\\loser", None, False),
        ("loser", None, True),
    ],
)
def test_a_win_matrix_is_read_in_the_orientation_of_its_corner_or_the_answer(tmp_path, corner, answer, is_transposed):
    counts = np.random.default_rng(0).integers(0, 9, (5, 5)) * (1 - np.eye(5, dtype=int))
    expected = {("preference", CLIPS[i], CLIPS[j]): counts[i, j] for i, j in permutations(range(5), 2) if counts[i, j]}
    rows = (counts.T if is_transposed else counts).tolist()
    if corner is not None:
        rows = [[clip, *row] for clip, row in zip(CLIPS, rows, strict=True)][::-1]
    path = write_rows(tmp_path / "wins.csv", ",".join(CLIPS if corner is None else [corner, *CLIPS]), rows)
    assert count_wins(read_draft(path, answer)) == expected
    if answer:
        with pytest.raises(QaprefError, match=r"win matrix.*`matrix: row-wins` or `matrix: column-wins`"):
            read_corpus(path)


def test_stacked_win_matrices_keep_their_other_columns(tmp_path):
    rows = ["u1,x,0,1,2,3", "u1,Y,3,0,4,7", "u1,z,5,6,0,11", "u2,x,0,7,0,7", "u2,y,0,0,0,0", "u2,z,0,0,0,0"]
    corpus = read_judgement_text(tmp_path, " ".join(["sentence,winner,x,y,z,total", *rows]))
    wins = count_wins(corpus)
    assert (wins["preference", "y/u1", "z/u1"], wins["preference", "x/u2", "y/u2"], wins.total()) == (4, 7, 28)


def test_spellings_of_one_system_are_one_clip(tmp_path):
    corpus = read_judgement_text(tmp_path, "observer,scene,model_a,model_b,a_wins p,1,x,y,n/a p,1,X,y,1 q,1,y,x,0")
    assert count_wins(corpus) == {("preference", "X", "y"): 2} and "spellings of a system" in " ".join(corpus.notes)


def test_a_directory_of_win_matrices_has_a_rater_for_each(tmp_path):
    write_rows(tmp_path / "ann.csv", "x.wav,y.wav", [("-", 2), (1, "-")])
    write_rows(tmp_path / "ben.csv", "x.wav,y.wav", [("-", 0), (4, "-")])
    comparisons = read_corpus(tmp_path, format="comparisons", matrix="row-wins").comparisons
    assert comparisons["first", "rater", "weight"].rows() == [
        ("x.wav", "ann", 2),
        ("y.wav", "ann", 1),
        ("y.wav", "ben", 4),
    ]


@pytest.mark.parametrize(
    ("header", "format_answer"),
    [
        ("Item1,Item2,Item3,Item4,BestItem,WorstItem", lambda items, index: items[index]),
        ("file_1,file_2,file_3,file_4,best,worst", lambda items, index: index + 1),
        ("A,B,C,D,most,least", lambda items, index: "ABCD"[index]),
    ],
    ids=["names", "numbers", "letters"],
)
def test_best_worst_answers_imply_five_pairs_of_four_items(tmp_path, header, format_answer):
    rng, rows, expected = np.random.default_rng(0), [], Counter()
    for _ in range(20):
        items, (best, worst) = rng.permutation(CLIPS)[:4].tolist(), rng.permutation(4)[:2]
        rows.append((*items, format_answer(items, best), format_answer(items, worst)))
        for winner in range(4):
            for loser in range(4):
                if winner != loser and (winner == best or loser == worst):
                    expected["preference", items[winner], items[loser]] += 1
    corpus = read_draft(write_rows(tmp_path / "bws.csv", header, rows))
    assert count_wins(corpus) == expected and expected.total() == 100


def test_best_worst_takes_short_tuples_and_counts_unusable_answers(tmp_path):
    text = "item1,item2,item3,best,worst,spk1,spk2,spk3 x,y,,x,y,p,q, x,y,z,z,z,p,q,r x,y,z,y,,p,q,r"
    corpus = read_judgement_text(tmp_path, text, format="best-worst", columns={"arousal": "best"})
    assert count_wins(corpus) == {("arousal", *pair): 1 for pair in ("xy", "yx", "yz")}
    assert corpus.clips["speaker"].to_list() == ["p", "q", "r"]
    assert "both best and worst" in " ".join(corpus.notes) and "only a best" in " ".join(corpus.notes)


@pytest.mark.parametrize(
    ("times", "factor"), [("start_a,end_a,start_b,end_b", 1), ("onset_ms_1,offset_ms_1,onset_ms_2,offset_ms_2", 1000)]
)
def test_each_side_has_its_own_segment(tmp_path, times, factor):
    rows, expected = [], Counter()
    for first, second in combinations([(file, start) for file in CLIPS[:2] for start in (0, 2, 4)], 2):
        seconds = (first[1], first[1] + 1.5, second[1], second[1] + 1.5)
        rows.append((first[0], second[0], *(factor * time for time in seconds), "A"))
        expected["preference", *(f"{file}#{start}-{start + 1.5}" for file, start in (first, second))] += 1
    assert count_wins(read_draft(write_rows(tmp_path / "ab.csv", f"file_a,file_b,{times},choice", rows))) == expected


@pytest.mark.parametrize(
    ("header", "values", "answer"),
    [("question", ("Q1", "Q2"), None), ("emotion", ("anger", "sadness"), "attribute"), ("Frage", (1, 2), "attribute")],
)
def test_two_questions_are_never_pooled(tmp_path, header, values, answer):
    rng = np.random.default_rng(0)
    rows = [
        (*pair, value, rater, "AB"[rng.integers(2)])
        for pair in combinations(CLIPS, 2)
        for value in values
        for rater in RATERS
    ]
    expected = Counter((str(value), *((a, b) if choice == "A" else (b, a))) for a, b, value, _, choice in rows)
    path = write_rows(tmp_path / "ab.csv", f"file_a,file_b,{header},rater,choice", rows)
    assert count_wins(read_draft(path, answer)) == expected
    with pytest.raises(QaprefError, match=f"'{header}' may say what each judgement is of"):
        read_corpus(path)


def test_numbered_questions_without_raters_may_be_pages_and_are_asked_about(tmp_path):
    rows = [(*pair, index % 3, "A") for index, pair in enumerate(combinations(CLIPS, 2))]
    path = write_rows(tmp_path / "ab.csv", "file_a,file_b,question,choice", rows)
    assert read_draft(path, "question: null").attributes == ["preference"]


def test_log_columns_and_clip_properties_raise_no_question(tmp_path):
    rows = [
        (rater, 20 + len(rater), block, f"Q{10 * block + index}", 900 + 7 * index + block, index % 3, *pair, "A")
        for rater in RATERS
        for block in (1, 2)
        for index, pair in enumerate(combinations(CLIPS, 2))
    ]
    header = "rater,age,block,question,rt,confidence,file_a,file_b,choice"
    assert read_draft(write_rows(tmp_path / "ab.csv", header, rows)).attributes == ["preference"]
    assert read_judgement_text(tmp_path, "rater,item,a,b,choice p,1,x,y,A p,2,x,z,A q,2,x,y,B").clips.height == 3
    text = "a,b,choice,emotion,system_a,system_b w.wav,x.wav,A,angry,p,q y.wav,z.wav,A,sad,q,p"
    assert read_judgement_text(tmp_path, text).attributes == ["preference"]


@pytest.mark.parametrize("separator", [".", ",", " ", "'"])
def test_thousands_separators_in_counts(tmp_path, separator):
    (tmp_path / "ab.csv").write_text(f"a;b;votes_a;votes_b\nx;y;1{separator}330;8\nx;z;129;0\n")
    assert sorted(count_wins(read_corpus(tmp_path / "ab.csv")).values()) == [8, 129, 1330]


def test_three_decimals_beside_other_fractions_are_decimals(tmp_path):
    corpus = read_judgement_text(tmp_path, "a,b,votes_a,votes_b x,y,1.125,8 x,z,0.5,0")
    assert sorted(count_wins(corpus).values()) == [0.5, 1.125, 8]


def test_json_lines_are_read_like_csv(tmp_path):
    trials = simulate_system_trials()
    keys = ("rater", "sentence", "system_a", "system_b", "a_preferred")
    (tmp_path / "ab.jsonl").write_text("\n".join(json.dumps(dict(zip(keys, trial, strict=True))) for trial in trials))
    assert count_wins(read_draft(tmp_path / "ab.jsonl")) == count_system_wins(trials)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A,B,X,answer x.wav,y.wav,x.wav,A y.wav,x.wav,x.wav,B", "looks like an ABX test"),
        ("audio1,audio2,similarity x.wav,y.wav,1 x.wav,z.wav,5", "looks like the similarity of two clips"),
        ("a,b,answer x.wav,y.wav,same x.wav,z.wav,different", "same-or-different test"),
        (",x,y,z x,0,2,3 y,2,0,4 z,3,4,0", "symmetric"),
        (",x,y,z x,,2,3 y,,,4 z,,,", "only one triangle"),
    ],
)
def test_designs_that_rank_no_clips_stop_and_are_named(tmp_path, text, message):
    (tmp_path / "ab.csv").write_text(text.replace(" ", "\n"))
    for read in (draft_study_file, read_corpus):
        with pytest.raises(QaprefError, match=message):
            read(tmp_path / "ab.csv")


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("a,b,choice,test x,y,A,naturalness x,z,B,similarity", {}, "'test' may say what each judgement is of"),
        ("a,b,choice,session x,y,A,1 x,y,B,2", {}, "'session' may name the rater"),
        ("a,b,choice,email x,y,A,p@q x,y,B,r@q", {}, "'email' may name the rater"),
        ("a,b,choice,start,end x,y,A,0,2 x,y,B,2,4", {}, "may be the times of a segment"),
        ("a,b,choice,start_a,start_b x,y,A,0,2 x,y,B,2,4", {}, "add a column with each side's end"),
        ("a,b,choice,start_a,end_a,start_b,end_b x,y,A,0,1,1,2 x,y,B,5,6,6,7", {}, "or of playback"),
        ("a,b,choice,start_a,end_a,start_b,end_b x,y,A,2,1,1,2", {}, "row 2: end_a is 1"),
        ("a,b,choice,system_a,system_b x.wav,x.wav,A,p,q", {}, r'file_a: "\{system_a\}/\{a\}"'),
        ("a,b,choice,sentence p.wav,q.wav,A,1 p.wav,q.wav,A,2", {}, "'sentence' may tell different clips apart"),
        ("a,b,votes_a,votes_b x,y,1.330,8", {}, "row 2: votes_a is '1.330', whose separator"),
        ("a,b,votes_a,votes_b x,y,1.330,8 x,z,9.0,1", {}, "row 2: votes_a is '1.330', whose separator"),
        ("winner,x,y,z x,0,1,2 y,3,0,many z,5,6,0", {}, "row 3: count is 'many'"),
        ("winner,loser,weight x,y,1.330 x,z,2", {}, "row 2: weight is '1.330', whose separator"),
        ("winner,loser x,y", {"matrix": "row-wins"}, "no win matrix"),
        ("winner,loser x,y", {"names": "{system}"}, "give {system} and {sentence}"),
        ("item1,item2,item3,best,worst x,y,z,x,w", {"format": "best-worst"}, "row 2: worst is 'w'"),
        ("item1,item2,item3,best,worst x,y,z,1,0", {"format": "best-worst"}, "row 2: worst is '0'"),
        ("item0,item1,item2,best,worst x,y,z,y,z", {"format": "best-worst"}, "'item0' looks like another item"),
        ("item1,item2,item3,best,worst x,y,z,x,y", {}, "add `format: best-worst`"),
    ],
)
def test_tables_with_several_readings_are_rejected(tmp_path, text, settings, message):
    with pytest.raises(QaprefError, match=message):
        read_judgement_text(tmp_path, text, **settings)
