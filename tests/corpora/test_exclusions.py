"""Every clip that ingestion drops has a row in `Corpus.exclusions`, from which all counts are derived."""

import numpy as np
import polars as pl
import pytest
from support.corpus_factories import ingest_text

from qapref.corpora.corpus import Corpus
from qapref.pipeline.evaluate_predictions import evaluate_predictions

TASK_REASON = "its task does not meet `where`"


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("file,arousal | a.wav,1 | b.wav,2 | c.wav,", {}, [("c.wav", "it has no rating")]),
        (
            "file,task,arousal | a.wav,main,1 | a.wav,practice,3 | b.wav,practice,2 | Welcome,intro,",
            {"where": {"task": "main"}},
            [("b.wav", TASK_REASON)],
        ),
        (
            "file,start,end,task,arousal | a.wav,0,2,main,1 | a.wav,2,4,x,3 | a.wav,NOW,4,x,3 | a.wav,4,3,x,3",
            {"where": {"task": "main"}},
            [("a.wav#2-4", TASK_REASON)],
        ),
        (
            "file,arousal | x_1.wav,1 | y_1.wav,2",
            {"speaker_pattern": "^(.)_", "where": {"speaker": "x"}},
            [("y_1.wav", "its speaker does not meet `where`")],
        ),
        (
            "winner,loser,task | a.wav,b.wav,main | b.wav,c.wav,practice",
            {"format": "comparisons", "where": {"task": "main"}},
            [("c.wav", TASK_REASON)],
        ),
        (
            "winner,loser | x_1.wav,x_2.wav | x_3.wav,y_1.wav",
            {"format": "comparisons", "speaker_pattern": "^(.)_", "where": {"speaker": "x"}},
            [("y_1.wav", "its speaker does not meet `where`"), ("x_3.wav", "it has no rating")],
        ),
    ],
)
def test_each_dropped_clip_has_one_row_with_its_reason(tmp_path, text, settings, expected):
    corpus = ingest_text(tmp_path, text, **settings)
    assert corpus.exclusions.rows() == expected
    assert {f"1 clip was left out: {reason}." for _, reason in expected} <= set(corpus.notes)


def test_exclusions_are_stored_and_a_corpus_stored_without_them_opens(tmp_path):
    corpus = ingest_text(tmp_path, "file,arousal | a.wav,1 | b.wav,2 | c.wav,")
    corpus.write(tmp_path / "stored")
    assert Corpus.read(tmp_path / "stored").exclusions.equals(corpus.exclusions)
    (tmp_path / "stored" / "exclusions.parquet").unlink()
    assert Corpus.read(tmp_path / "stored").clips.equals(corpus.clips)


def test_the_terminal_and_the_report_count_the_exclusions_of_every_stage(tmp_path):
    rng = np.random.default_rng(0)
    clips = pl.DataFrame({"file": [f"{index}.wav" for index in range(60)], "arousal": rng.integers(1, 8, 60)})
    clips.with_columns(clips["arousal"].scatter(range(10), None)).write_csv(tmp_path / "ratings.csv")
    clips.head(56).with_columns(pl.col("arousal") + rng.normal(size=56)).write_csv(tmp_path / "model.csv")
    lines = evaluate_predictions(tmp_path / "ratings.csv", [tmp_path / "model.csv"], tmp_path / "out")
    assert any("names 14 clips" in line for line in lines)
    table = pl.read_csv(tmp_path / "out" / "tables" / "left-out.csv")
    assert table["Clips"].to_list() == [10, 4]
    assert table["Share (%)"].to_list() == pytest.approx([100 * 10 / 60, 100 * 4 / 60])


def test_a_test_clip_that_is_rated_only_for_another_attribute_is_counted(tmp_path):
    arousal, valence, predictions = np.random.default_rng(0).integers(1, 8, (3, 30))
    clips = pl.DataFrame({"file": [f"{index}.wav" for index in range(30)], "arousal": arousal, "valence": valence})
    clips.with_columns(clips["arousal"].scatter(range(5), None)).write_csv(tmp_path / "ratings.csv")
    clips.with_columns(arousal=predictions).write_csv(tmp_path / "model.csv")
    evaluate_predictions(tmp_path / "ratings.csv", [tmp_path / "model.csv"], tmp_path / "out", ["arousal"])
    table = pl.read_csv(tmp_path / "out" / "tables" / "left-out-clips.csv")
    assert table["Clip"].to_list() == [f"{index}.wav" for index in range(5)]
