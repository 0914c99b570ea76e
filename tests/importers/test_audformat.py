"""Tests of the audformat importer, which must never run code from a downloaded database."""

import pickle
from pathlib import Path

import polars as pl
import pytest
import yaml
from support import synthetic_corpora
from support.corpus_checks import assert_audio_found, get_clip_row, get_scores_by_clip, ingest_detected_format

from qapref import QaprefError, read_corpus
from qapref.corpora.corpus import DIMENSIONS

HEADER = {
    "schemes": {"arousal": {"dtype": "float", "minimum": 1, "maximum": 5}},
    "tables": {"ratings": {"type": "filewise", "columns": {"arousal": {"scheme_id": "arousal"}}}},
}


class TouchOnUnpickle:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def write_database(directory, **sections):
    (directory / "db.yaml").write_text(yaml.safe_dump(HEADER | sections))
    (directory / "db.ratings.csv").write_text("file,arousal\na.wav,2\nb.wav,4\n")
    return directory


def test_a_pickled_table_is_never_loaded(tmp_path):
    write_database(tmp_path)
    (tmp_path / "db.ratings.pkl").write_bytes(pickle.dumps(TouchOnUnpickle(tmp_path / "marker")))
    assert read_corpus(tmp_path, format="audformat").ratings["arousal"].to_list() == [2, 4]
    (tmp_path / "db.ratings.csv").unlink()
    with pytest.raises(QaprefError, match="pickles are not read"):
        read_corpus(tmp_path, format="audformat")
    assert not (tmp_path / "marker").exists()


def test_a_python_tag_in_the_header_is_not_run(tmp_path):
    tag = f"!!python/object/apply:os.mkdir [{tmp_path / 'marker'}]"
    (write_database(tmp_path) / "db.yaml").write_text(f"{yaml.safe_dump(HEADER)}description: {tag}\n")
    with pytest.raises(QaprefError, match="not an audformat header"):
        read_corpus(tmp_path, format="audformat")
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("sections", "reason"),
    [
        ({"schemes": {}}, "arousal"),
        ({"tables": {"ratings": {"split_id": "undeclared"}}}, "undeclared"),
        ({"raters": {"first": {"type": 1}}}, "wrong type"),
        ({"tables": ["ratings"]}, "list"),
    ],
)
def test_an_invalid_header_is_an_error_that_names_the_file(tmp_path, sections, reason):
    with pytest.raises(QaprefError, match=rf"db\.yaml is not an audformat header \(.*{reason}"):
        read_corpus(write_database(tmp_path, **sections), format="audformat")


def test_a_scheme_with_bounds_needs_no_dtype(tmp_path):
    write_database(tmp_path, schemes={"arousal": {"minimum": 1, "maximum": 5}})
    assert read_corpus(tmp_path, format="audformat").ratings["arousal"].to_list() == [2, 4]


def test_a_rating_off_its_scale_is_an_error_that_names_the_row(tmp_path):
    (write_database(tmp_path) / "db.ratings.csv").write_text("file,arousal\na.wav,2\nb.wav,9\n")
    with pytest.raises(QaprefError, match=r"db\.ratings\.csv, row 3"):
        read_corpus(tmp_path, format="audformat")


UTTERANCES = synthetic_corpora.make_utterances(clips_per_speaker=2)


@pytest.mark.parametrize("storage", ["csv", "parquet"])
def test_audformat_takes_human_raters_segments_speakers_and_splits(tmp_path, storage):
    corpus = ingest_detected_format(synthetic_corpora.write_audformat_database(tmp_path, UTTERANCES, storage))
    names = [
        f"audio/{utterance.speaker:03}.flac#{('0-0.3', '0.3-0.6')[utterance.number // 10]}" for utterance in UTTERANCES
    ]
    assert get_scores_by_clip(corpus) == {
        name: utterance.scores for name, utterance in zip(names, UTTERANCES, strict=True)
    }
    assert set(corpus.attributes) == {*DIMENSIONS, "anger", "happiness", "neutral", "sadness"}
    assert (corpus.attributes["arousal"].high, corpus.attributes["arousal"].declared) == (5, True)
    assert [get_clip_row(corpus, names[13])[key] for key in ("speaker", "gender", "part")] == ["003", "male", "dev"]
    assert_audio_found(corpus)


def test_audformat_vote_counts_a_speaker_table_and_a_gold_standard(tmp_path):
    import audformat as af
    import pandas as pd

    db = af.Database("invented")
    db["speakers"] = af.MiscTable(pd.Index([7, 8], name="speaker"))
    db["speakers"]["sex"] = af.Column()
    db["speakers"]["sex"].set(["female", "male"])
    db.schemes["speaker"], db.schemes["votes"] = af.Scheme("int", labels="speakers"), af.Scheme("int", minimum=0)
    db.schemes["arousal"] = af.Scheme("float", minimum=0, maximum=1)
    tables = {
        "files": {"speaker": ("speaker", [7, 8]), "arousal": ("arousal", [0.25, 0.5])},
        "emotion.voice.votes": {"anger": ("votes", [2, 0]), "sadness": ("votes", [1, 2])},
        "emotion.face.votes": {"anger": ("votes", [9, 9]), "sadness": ("votes", [0, 0])},
    }
    for table, columns in tables.items():
        db[table] = af.Table(af.segmented_index(["a.wav", "b.wav"]))
        for name, (scheme, values) in columns.items():
            db[table][name] = af.Column(scheme_id=scheme)
            db[table][name].set(values)
    db.save(str(tmp_path), storage_format="csv")
    corpus = ingest_detected_format(tmp_path)
    assert corpus.clips.select("clip", "end", "gender").rows() == [("a.wav", None, "female"), ("b.wav", None, "male")]
    assert corpus.ratings.select(pl.col("arousal", "anger", "sadness").sum()).row(0) == (0.75, 2, 3)
    assert "gold standard" in corpus.notes[0]
