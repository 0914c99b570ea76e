from contextlib import nullcontext

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.corpus_factories import make_corpus

from qapref.errors import QaprefError
from qapref.features.external_features import VectorTable, audit_feature_tables


def make_clips(*names, source="mine"):
    return pl.DataFrame({"source": source, "clip": names})


def write_table(tmp_path, text):
    path = tmp_path / "my [1].csv"
    path.write_text(text)
    return path


def read_vectors(path, requested_clips):
    table = VectorTable(path)
    out = np.empty((len(requested_clips), table.get_width()), np.float32)
    table.read(requested_clips, out)
    return out.tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"x": [1, 3], "y": [2.0, 4.0]},
        {"vector": [[1.0, 2.0], [3.0, 4.0]]},
        {"vector": np.array([[1, 2], [3, 4]], np.float32)},
        {"x": [[1], [3]], "speaker": [7, 8], "y": ["2", "4"]},
    ],
)
def test_parquet_holds_columns_lists_or_arrays(tmp_path, columns):
    pl.DataFrame({"file": ["a.wav", "b.wav"], **columns}).write_parquet(tmp_path / "t.parquet")
    assert read_vectors(tmp_path / "t.parquet", make_clips("b.wav", "a.wav")) == [[3, 4], [1, 2]]


@pytest.mark.parametrize(
    "text",
    [
        "clip,x,y\n007,1.5,2\n7,3,4\n",
        "File name;x;y\n007;1,5;2\n7;3;4\n",
        ",file,x,y\n0,007,1.5,2\n1,7,3,4\n",
        "stimulus,x,y\n/data/wav/007.wav,1.5,2\nC:\\wav\\7.WAV,3,4\n",
    ],
)
def test_csv_dialects_and_clip_headers_are_recognised(tmp_path, text):
    assert read_vectors(write_table(tmp_path, text), make_clips("7", "007")) == [[3, 4], [1.5, 2]]


@pytest.mark.parametrize("writer_name", ["to_csv", "to_parquet"])
def test_an_opensmile_index_identifies_files_and_segments(tmp_path, writer_name):
    times = pd.to_timedelta([0, 0, 1.5, 2.5, 1.5, 4], "s")
    index = pd.MultiIndex.from_arrays(
        [["a.wav", "b.wav", "b.wav"], times[:3], times[3:]], names=["file", "start", "end"]
    )
    path = tmp_path / f"t.{writer_name[3:]}"
    getattr(pd.DataFrame({"x": [1.0, 2.0, 3.0]}, index), writer_name)(path)
    assert read_vectors(path, make_clips("b.wav#1.5-4", "a.wav", "b.wav#0-1.5")) == [[3], [1], [2]]
    assert VectorTable(path).find_rows(make_clips("a.wav", "b.wav")).tolist() == [0, -1]


def test_the_same_file_name_in_another_directory_is_another_clip(tmp_path):
    path = write_table(tmp_path, "file,x\n/d/one/a.wav,1\nb.wav,2\nc.wav,NA\n")
    assert VectorTable(path).find_rows(make_clips("one/a.wav", "two/a.wav", "two/b.wav", "c.wav")).tolist() == [
        0,
        -1,
        1,
        -1,
    ]


def test_corpora_that_share_a_name_need_a_corpus_column(tmp_path):
    clips_of_both_corpora = pl.concat([make_clips("a.wav", source="one"), make_clips("a.wav", source="two")])
    assert read_vectors(write_table(tmp_path, "corpus,file,x\ntwo,a.wav,2\none,a.wav,1\n"), clips_of_both_corpora) == [
        [1],
        [2],
    ]
    with pytest.raises(QaprefError, match=r"row 2: .* Add a `corpus` column"):
        read_vectors(write_table(tmp_path, "file,x\na.wav,1\n"), clips_of_both_corpora)


def test_empty_cells_are_counted(tmp_path, capsys):
    assert np.isnan(read_vectors(write_table(tmp_path, "file,x,y\na,1,\nb,2,3\n"), make_clips("a", "b"))[0][1])
    assert "1 of 4 values are missing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "requested_clips", "message"),
    [
        ("file,x\na,1\nb,oops\n", ["a"], "row 3: x is 'oops', not a number"),
        ("file,x\na,1\na,2\n", ["a"], "row 3: it fits a, as does row 2"),
        ("file,x\none/a,1\ntwo/a,2\n", ["a"], "row 3: it fits a, as does row 2"),
        ("file,x\na,1\n", ["one/a", "two/a"], "row 2: it fits both one/a"),
        ("file,x\na,1\n,2\n", ["a"], "row 3: file is empty"),
        ("file,speaker\na,1\n", ["a"], "has no vectors"),
        ("file,x\n", ["a"], "has no vectors"),
        ("file,x\na,1\n", ["b"], "has no vector for b"),
    ],
)
def test_errors_name_the_row(tmp_path, text, requested_clips, message):
    with pytest.raises(QaprefError, match=message):
        read_vectors(write_table(tmp_path, text), make_clips(*requested_clips))


def test_lists_must_be_equally_long_but_may_be_absent(tmp_path):
    path = tmp_path / "t.parquet"
    pl.DataFrame({"file": list("abc"), "v": [[1.0, 2.0], None, [3.0, 4.0]]}).write_parquet(path)
    assert VectorTable(path).find_rows(make_clips(*"abc")).tolist() == [0, -1, 2]
    pl.DataFrame({"file": list("abc"), "v": [[1.0, 2.0], [1.0], [3.0, 4.0]]}).write_parquet(path)
    with pytest.raises(QaprefError, match="row 2: v has 1 values, and most rows 2"):
        VectorTable(path)


def test_the_first_column_names_the_clips_if_no_header_does(tmp_path):
    assert read_vectors(write_table(tmp_path, ",x,y,z\na,1,2,3\nb,4,5,6\n"), make_clips("b")) == [[4, 5, 6]]


def test_missing_vectors_are_flagged_up_to_the_limit_and_rejected_above_it(tmp_path):
    path = write_table(tmp_path, "file,x\n" + "".join(f"c{index},1\n" for index in range(1, 20)))
    corpus = make_clips(*(f"c{index}" for index in range(20)))
    audit = corpus.with_columns(key="clip", problem=pl.when(clip="c5").then(pl.lit("empty")))
    missing_row = ("c0", "no vector in my [1].csv")
    for audits, expected in (({}, [missing_row]), ({"mine": audit}, [missing_row, ("c5", "empty")])):
        result = audit_feature_tables({"mine": corpus}, audits, [path])["mine"]
        assert result.select("clip", "problem").drop_nulls().rows() == expected
    with pytest.raises(QaprefError, match="1 of the 19 clips of mine, such as c0"):
        audit_feature_tables({"mine": corpus[:19]}, {}, [path])


@pytest.mark.parametrize(
    ("name", "make_column", "expected_error"),
    [
        ("Arousal", lambda truth, noise: noise, "named like"),
        ("EmoAct", lambda truth, noise: noise, "named like"),
        ("arousal_mean", lambda truth, noise: noise, "named like"),
        ("r2_arousal", lambda truth, noise: noise, "named like"),
        ("y", lambda truth, noise: truth, "equals the mean rating"),
        ("y", lambda truth, noise: truth.round(1), "equals the mean rating"),
        ("y", lambda truth, noise: (4 - truth) / 3, "equals the mean rating"),
        ("y", lambda truth, noise: np.where(noise > 0, truth, np.nan), "equals the mean rating"),
        ("face_arousal", lambda truth, noise: truth + 0.05 * noise, None),
        ("valence", lambda truth, noise: noise, None),
    ],
)
def test_a_table_that_leaks_the_labels_is_rejected(tmp_path, name, make_column, expected_error):
    rng = np.random.default_rng(0)
    ratings = rng.integers(1, 8, (60, 3))
    corpus, noise = make_corpus(ratings.tolist()), rng.normal(size=(2, 60))
    table = pl.DataFrame(
        {"clip": corpus.clips["clip"], "x": noise[0], name: make_column(ratings.mean(axis=1), noise[1])}
    )
    table.sample(fraction=1, shuffle=True, seed=0).write_parquet(tmp_path / "v.parquet")
    with pytest.raises(QaprefError, match=f"'{name}' (is )?{expected_error}") if expected_error else nullcontext():
        assert audit_feature_tables({"a": corpus.clips}, {}, [tmp_path / "v.parquet"], {"a": corpus})["a"].height == 60


def test_a_feature_named_column_1_is_not_taken_for_row_numbers(tmp_path):
    assert read_vectors(write_table(tmp_path, ",file,column_0,column_1\n0,a.wav,1,2\n"), make_clips("a.wav")) == [
        [1, 2]
    ]
