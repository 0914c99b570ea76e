"""Synthetic ratings in the shapes in which listening-test tools export them. `init` must draft what reads them."""

import json

import numpy as np
import polars as pl
import pytest
import xlsxwriter
import yaml
from typer.testing import CliRunner

from qapref.cli.main import app
from qapref.config.loading import load_study
from qapref.errors import QaprefError
from qapref.importers.ingest import ingest_corpus
from qapref.schema_inference.study_template import draft_study_file

STEMS = [f"{system}_s{sentence}" for system in ("ref", "tts", "low") for sentence in range(1, 5)]
SCORES = np.random.default_rng(0).integers(1, 6, (4, len(STEMS), 2))
TRIALS = [(f"p{r}", i, stem, *map(int, SCORES[r, i])) for r in range(4) for i, stem in enumerate(STEMS)]
WORDS = ["", "Not at all", "Slightly", "Moderately", "Very", "Extremely"]
QUESTIONS = ("How lively?", "How warm?")
QUALTRICS = {"StartDate": "Start Date", "Status": "Response Type", "Finished": "Finished", "ResponseId": "Response ID"}


def make_webmushra_mushra_rows():
    return [
        {"session_test_id": "t", "age": 20 + int(r[1]), "gender": "female", "session_uuid": r, "trial_id": stem[4:]}
        | {"rating_stimulus": stem[:3], "rating_score": a, "rating_time": 900 + i // 3, "rating_comment": None}
        for r, i, stem, a, _ in TRIALS
    ]


def make_webmushra_likert_rows():
    return [
        {"session_test_id": "t", "email": f"{r}@example.org", "trial_id": "page", "stimuli_rating1": f" {a} "}
        | {"stimuli_rating2": v, "stimuli": stem, "rating_time": 900 + i * v}
        for r, i, stem, a, v in TRIALS
    ]


def make_jspsych_sliders_rows():
    screens = [{"stimulus": "Press a button", "response": 0, "trial_type": "html-button-response", "run_id": "p0"}]
    return screens + [
        {"rt": 800 + i * a, "stimulus": f"snd/{stem}.wav", "response": value, "trial_type": "audio-slider-response"}
        | {"trial_index": 2 * i + k, "slider_start": 3, "task": ("lively", "pleasant")[k], "run_id": r}
        for r, i, stem, a, v in TRIALS
        for k, value in enumerate((a, v))
    ]


def make_jspsych_survey_rows():
    return [
        {"rt": 800 + i * a, "response": json.dumps({"arousal": a, "valence": v}), "question_order": "[0,1]"}
        | {"trial_type": "survey-likert", "sound": f"{stem}.wav", "PROLIFIC_PID": r}
        for r, i, stem, a, v in TRIALS
    ]


def make_webmushra_pages_rows():
    return [
        {
            "name": r,
            "trial_id": ("arousal", "valence")[k],
            "stimuli_rating": value,
            "stimuli": stem,
            "rating_time": 9 * i,
        }
        for r, i, stem, a, v in TRIALS
        for k, value in enumerate((a, v))
    ]


def make_in_french_rows():
    return [
        {"fichier": f"{stem}.wav", "auditeur": r[1], "essai": (5 * i + int(r[1])) % 12, "note": a}
        for r, i, stem, a, _ in TRIALS
    ]


def make_a_row_for_each_scale_rows():
    return [
        {"file": stem, "scale": scale} | {f"r{r}": SCORES[r, i, k] for r in range(4)}
        for i, stem in enumerate(STEMS)
        for k, scale in enumerate(("Erregung", "Valenz"))
    ]


def make_psychopy_rows():
    return [
        row | {"participant": r, "session": "001", "expName": "x", "frameRate": 59.9 + int(r[1]) / 100}
        for r, i, stem, a, v in TRIALS
        for row in [{"key_resp.keys": "space", "key_resp.rt": 2.5}] * (i == 0)
        + [
            {"soundFile": f"snd\\{stem}.wav", "trials.thisN": i, "trials.thisIndex": i, "sound_1.started": i * 3.1 + a}
            | {"arousal_slider.response": float(a), "arousal_slider.rt": a / 3, "liking.response": v}
        ]
    ]


def make_mturk_rows():
    return [
        {"HITId": i, "MaxAssignments": 4, "WorkerId": r + "x" * k, "AssignmentStatus": ("Approved", "Rejected")[k]}
        | {"WorkTimeInSeconds": 9 * a + i, "Input.url": f"https://example.org/{stem}.wav?t={r}", "Answer.mos": a + k}
        for r, i, stem, a, _ in TRIALS
        for k in range(1 + (i < 3))
    ]


def make_mturk_radio_buttons_rows():
    return [
        {"HITId": i, "WorkerId": r, "Input.url": f"https://example.org/{stem}.wav"}
        | {f"Answer.arousal.{step}": a == step for step in range(1, 6)}
        | {f"Answer.valence{step}.on": v == step for step in range(1, 6)}
        for r, i, stem, a, v in TRIALS
    ]


def make_mturk_radio_buttons_in_json_rows():
    return [
        {"WorkerId": r, "Input.url": f"https://example.org/{stem}.wav"}
        | {"Answer.taskAnswers": json.dumps([{"arousal": {step: a == step for step in range(1, 6)}}])}
        for r, _, stem, a, _ in TRIALS
    ]


def make_mturk_radio_buttons_named_by_step_rows():
    return [
        {"WorkerId": r, "Input.url": f"{stem}.wav"} | {f"Answer.energy_{n}.{n}": a == n for n in range(1, 6)}
        for r, _, stem, a, _ in TRIALS
    ]


def make_events_among_answers_rows():
    return [
        {"Participant Public ID": r, "Screen Name": screen, "Zone Type": zone, "Response": cell, "Audio": f"{stem}.wav"}
        for r, _, stem, a, v in TRIALS
        for screen, zone, cell in (("hear", "audio", "PLAYED"), ("arousal", "slider", a), ("valence", "slider", v))
    ]


def make_last_answer_twice_rows():
    return [
        {"response": v, "response_arousal": a, "response_valence": v, "sound": f"{stem}.wav", "subject_nr": r}
        for r, _, stem, a, v in TRIALS
    ]


def make_grouped_names_rows():
    return [
        {"INPUT:audio": f"{stem}.wav", "OUTPUT:arousal": a, "GOLDEN:arousal": 3 if i < 2 else None, "TASK:worker_id": r}
        for r, i, stem, a, _ in TRIALS
    ]


def make_merged_cells_rows():
    return [
        {"Clip": f"{stem}.wav" if r == "p0" else None, "Rater": r, "Arousal": a, "Valence": v}
        for r, _, stem, a, v in sorted(TRIALS, key=lambda trial: trial[1])
    ]


def make_answer_in_the_next_row_rows():
    return [
        {"stimulus": stimulus, "response": response, "trial_type": kind, "run_id": r}
        for r, _, stem, a, _ in TRIALS
        for stimulus, response, kind in ((f"{stem}.wav", "null", "audio-keyboard-response"), (None, a, "slider"))
    ]


def make_practice_and_means_rows():
    rows = [{"wav": f"{stem}.wav", "subj": r, "is_practice": False, "arousal": a} for r, _, stem, a, _ in TRIALS]
    return [
        *({"wav": "demo.wav", "subj": f"p{r}", "is_practice": True, "arousal": 3} for r in range(4)),
        *rows,
        *({"wav": f"{stem}.wav", "subj": name, "arousal": 2.5} for stem in STEMS for name in ("Mean", "SD")),
    ]


def make_a_column_for_each_clip_rows():
    return [
        {"Listener": f"p{r}", "Age": 20 + r} | dict(zip(STEMS, SCORES[r, :, 0], strict=True)) | {"Mean": 3.1}
        for r in range(4)
    ]


def make_columns_of_scale_and_clip_rows():
    return [
        {"id": r, "Alter": 20 + r}
        | {f"{name}_{stem}": SCORES[r, i, k] for k, name in enumerate(("Act", "Val")) for i, stem in enumerate(STEMS)}
        for r in range(4)
    ]


def make_grids_of_questions_rows():
    return [
        {"Timestamp": "2026/03/01", "Your name": f"p{r}"}
        | {
            f"{question} [{stem}]": SCORES[r, i, k]
            for k, question in enumerate(QUESTIONS)
            for i, stem in enumerate(STEMS)
        }
        for r in range(4)
    ]


def make_raters_named_last_rows():
    return [
        {"file": stem, "arousal_certainty": i % 3}
        | {
            f"{name}_{rater}": SCORES[r, i, k]
            for r, rater in enumerate(("al", "bo", "cy", "di"))
            for k, name in enumerate(("arousal", "valence"))
        }
        for i, stem in enumerate(STEMS)
    ]


def make_mturk_batches_rows():
    return [
        {"HITId": first, "WorkerId": TRIALS[first][0]}
        | {f"Input.Q{n}": f"https://example.org/{STEMS[(first + 2 - n) % 12]}.wav" for n in range(3)}
        | {f"Answer.Q{n + 1}_URL": f"https://example.org/{TRIALS[first + n][2]}.wav" for n in range(3)}
        | {f"Answer.q{n + 1}": TRIALS[first + n][3] for n in range(3)}
        for first in range(0, len(TRIALS), 3)
    ]


def make_qualtrics_rows():
    labels = QUALTRICS | {f"{i + 1}_Q1": f"{stem}.wav - How aroused is the speaker?" for i, stem in enumerate(STEMS)}
    people = [
        dict(
            zip(
                QUALTRICS,
                ("2024-03-01 10:00", "Survey Preview" if r == 4 else "IP Address", "True", f"R_{r}"),
                strict=True,
            )
        )
        | {f"{i + 1}_Q1": WORDS[SCORES[r % 4, i, 0]] for i in range(len(STEMS))}
        for r in range(5)
    ]
    return [labels, {name: json.dumps({"ImportId": name}) for name in labels}, *people]


def make_label_studio_rows():
    return [
        {"annotation_id": 12 * int(r[1]) + i, "annotator": r[1], "arousal": json.dumps([{"rating": a}]), "id": i}
        | {"audio": f"/data/upload/1/{i:08x}-{stem}.wav", "lead_time": a * 1.5, "valence": json.dumps([{"number": v}])}
        for r, i, stem, a, v in TRIALS
    ]


def make_form_rows():
    return [
        {"Timestamp": f"2024-03-0{r + 1}", "Your name": f"p{r}"}
        | {f"How lively? [{stem}]": f"{SCORES[r, i, 0]} - x" for i, stem in enumerate(STEMS)}
        for r in range(4)
    ]


def write_rows(rows, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame([{key: None if cell is None else str(cell) for key, cell in row.items()} for row in rows]).write_csv(
        path
    )


def assert_draft_reads_scores(path, tmp_path, scales, offset=0):
    (tmp_path / "sounds").mkdir()
    for stem in STEMS:
        (tmp_path / f"sounds/{stem}.wav").touch()
    (tmp_path / "study.yaml").write_text(draft_study_file(path)[0], encoding="utf-8")
    study = load_study(tmp_path / "study.yaml")
    corpus = ingest_corpus(study.get_import_settings(study.corpora[0]))
    ratings = corpus.ratings.join(corpus.clips.select("clip", "audio"), "clip").sort("audio", "rater")
    order = np.argsort(STEMS)
    assert ratings["audio"].unique(maintain_order=True).to_list() == [
        f"{tmp_path}/sounds/{STEMS[i]}.wav" for i in order
    ]
    assert len(study.attributes) == scales and ratings["rater"].n_unique() == 4
    expected = SCORES.transpose(1, 0, 2)[order].reshape(-1, 2)[:, :scales]
    np.testing.assert_array_equal(ratings.select(study.attributes).to_numpy() + offset, expected)


@pytest.mark.parametrize(
    ("export", "scales"),
    [
        *(
            (export, 1)
            for export in (
                make_webmushra_mushra_rows,
                make_mturk_rows,
                make_mturk_batches_rows,
                make_qualtrics_rows,
                make_form_rows,
                make_in_french_rows,
            )
        ),
        *(
            (export, 1)
            for export in (
                make_mturk_radio_buttons_in_json_rows,
                make_mturk_radio_buttons_named_by_step_rows,
                make_grouped_names_rows,
            )
        ),
        *(
            (export, 2)
            for export in (
                make_events_among_answers_rows,
                make_last_answer_twice_rows,
                make_merged_cells_rows,
                make_columns_of_scale_and_clip_rows,
            )
        ),
        *(
            (export, 1)
            for export in (
                make_answer_in_the_next_row_rows,
                make_practice_and_means_rows,
                make_a_column_for_each_clip_rows,
            )
        ),
        (make_grids_of_questions_rows, 2),
        *(
            (export, 2)
            for export in (
                make_webmushra_pages_rows,
                make_a_row_for_each_scale_rows,
                make_mturk_radio_buttons_rows,
                make_raters_named_last_rows,
            )
        ),
        *(
            (export, 2)
            for export in (
                make_webmushra_likert_rows,
                make_jspsych_sliders_rows,
                make_jspsych_survey_rows,
                make_psychopy_rows,
                make_label_studio_rows,
            )
        ),
    ],
)
def test_one_file(tmp_path, export, scales):
    write_rows(export(), tmp_path / "test/export.csv")
    assert_draft_reads_scores(tmp_path / "test/export.csv", tmp_path, scales, offset=export is make_qualtrics_rows)


@pytest.mark.parametrize(
    ("export", "listener", "named"),
    [
        (make_psychopy_rows, "participant", True),
        (make_jspsych_sliders_rows, "run_id", False),
        (make_jspsych_survey_rows, "PROLIFIC_PID", False),
    ],
)
def test_a_file_for_each_listener(tmp_path, export, listener, named):
    for name in ("p0", "p1", "p2", "p3"):
        rows = [{k: v for k, v in row.items() if named or k != listener} for row in export() if row[listener] == name]
        write_rows(rows, tmp_path / f"data/{name}_x_2024.csv")
        (tmp_path / f"data/{name}_x_2024.log").write_text("0.1 EXP started")
    write_rows([{"soundFile": f"{stem}.wav", "length": i} for i, stem in enumerate(STEMS)], tmp_path / "conditions.csv")
    assert_draft_reads_scores(tmp_path, tmp_path, 2)


def test_a_table_without_a_header_keeps_its_first_row(tmp_path):
    (tmp_path / "r.csv").write_text("".join(f"{stem}.wav,{a},{r}\n" for r, _, stem, a, _ in TRIALS))
    assert_draft_reads_scores(tmp_path / "r.csv", tmp_path, 1)


def test_a_file_for_each_scale(tmp_path):
    for k, name in enumerate(("arousal", "valence")):
        rows = [{"file": stem} | {f"r{r}": SCORES[r, i, k] for r in range(4)} for i, stem in enumerate(STEMS)]
        write_rows(rows, tmp_path / f"data/{name}.csv")
    assert_draft_reads_scores(tmp_path, tmp_path, 2)


def write_sheets(path, sheets):
    with xlsxwriter.Workbook(path) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)


def test_a_sheet_for_each_listener(tmp_path):
    header = ("File", "Arousal", "Valence")
    rows = {f"R.{n}": [header, *((stem, a, v) for r, _, stem, a, v in TRIALS if r == f"p{n}")] for n in range(4)}
    write_sheets(tmp_path / "r.xlsx", rows)
    assert_draft_reads_scores(tmp_path / "r.xlsx", tmp_path, 2)


def test_sheets_that_are_neither_listeners_nor_scales_are_left_to_the_user(tmp_path):
    rows = [("file", "rater", "arousal"), *((stem, r, a) for r, _, stem, a, _ in TRIALS)]
    write_sheets(tmp_path / "r.xlsx", {"raw": rows, "cleaned": rows[:-5]})
    with pytest.raises(QaprefError, match="any of the sheets raw, cleaned"):
        draft_study_file(tmp_path / "r.xlsx")


def test_columns_in_a_file_named_after_an_attribute_are_raters(tmp_path):
    rows = [{"file": f"{i}.wav", "Ann": i % 6, "Ben": i % 6 + i % 2, "Cy": i % 6 + i // 9} for i in range(12)]
    write_rows(rows, tmp_path / "arousal.csv")
    columns = yaml.safe_load(draft_study_file(tmp_path / "arousal.csv")[0])["corpora"][0]["columns"]
    assert columns == {"file": "file", "arousal": {"Ann": "Ann", "Ben": "Ben", "Cy": "Cy"}}


def test_an_error_comes_with_lines_that_settle_it(tmp_path):
    write_rows(make_mturk_rows(), tmp_path / "batch.csv")
    with pytest.raises(QaprefError, match="no column 'file'") as stop:
        CliRunner().invoke(app, ["pairs", str(tmp_path / "batch.csv")], catch_exceptions=False)
    lines = [line for line in str(stop.value).splitlines() if line.startswith("    ")]
    (tmp_path / "s.yaml").write_text("\n".join(["corpora:", "  - name: x", "    path: batch.csv", *lines]))
    assert ingest_corpus(load_study(tmp_path / "s.yaml").corpora[0]).ratings.height == len(TRIALS)


def test_the_named_raters_of_every_trace_file_are_declared(tmp_path):
    for number in range(42):
        raters = ("ann", "ben", "zoe" if number == 41 else "Val")
        rows = [
            {"time": t, "frame": 25 * t} | {rater: t * k % 5 for k, rater in enumerate(raters, 1)} for t in range(6)
        ]
        write_rows(rows, tmp_path / f"arousal/talk{number:02}.csv")
    entry = yaml.safe_load(draft_study_file(tmp_path)[0])["corpora"][0]
    assert entry["columns"] == {"time": "time", "value": ["ann", "ben", "Val", "zoe"]}


def test_traces_whose_listeners_and_axes_have_other_names(tmp_path):
    rows = [
        {"subj": r, "song": f"{song}.wav", "sec": t, "x": t * r % 5, "y": t % 3}
        for r in (1, 2)
        for song in "ab"
        for t in range(9)
    ]
    write_rows(rows, tmp_path / "all.csv")
    columns = yaml.safe_load(draft_study_file(tmp_path / "all.csv")[0])["corpora"][0]["columns"]
    assert columns == {"file": "song", "rater": "subj", "time": "sec", "x": "x", "y": "y"}


def test_codes_and_the_scale_are_written_out_and_studies_get_their_own_names(tmp_path):
    rows = [{"file": stem, "rater": r, "arousal": -9 if i == 5 else a} for r, i, stem, a, _ in TRIALS]
    for directory in ("Berlin 1", "Paris"):
        write_rows(rows, tmp_path / directory / "ratings.csv")
    one, other = (
        yaml.safe_load(draft_study_file(tmp_path / directory / "ratings.csv")[0]) for directory in ("Berlin 1", "Paris")
    )
    assert (one["study"], other["study"], other["corpora"][0]["name"]) == ("Berlin-1", "Paris", "Paris")
    assert {key: one["corpora"][0].get(key) for key in ("missing", "scale", "threshold")} == {
        "missing": [-9],
        "scale": [1, 5],
        "threshold": None,
    }


def test_raw_msp_conversation_traces_get_a_lag(tmp_path):
    (tmp_path / "Annotations/Arousal").mkdir(parents=True)
    for rater in (1, 2):
        text = "Time of Rating,x\nSecond,Rating\n%%%%%%,%%%%%%\n" + "".join(
            f"{t},{t * rater - 30}\n" for t in range(40)
        )
        (tmp_path / f"Annotations/Arousal/MSP-Conversation_0001_1_00{rater}.csv").write_text(text)
    entry = yaml.safe_load(draft_study_file(tmp_path)[0])["corpora"][0]
    assert (entry["format"], entry["lag"], entry["columns"]) == ("traces", 3, {"time": "Second", "value": "Rating"})
