import shutil
from pathlib import Path

import polars as pl
import pytest
import soundfile
from support.synthetic_media import encode_media
from support.synthetic_rankers import STORED_RANKER, make_phrase, make_recording, run_search

from qapref.annotation.batch_export import write_annotation_batch
from qapref.audio.loading import SAMPLE_RATE
from qapref.audio.validation import hash_and_validate_clips
from qapref.cli.batch import export_annotation_batch
from qapref.errors import QaprefError
from qapref.ranker.inference import Ranker
from qapref.ranker.training_set_hashes import TrainingSetHashes
from qapref.schema_inference.study_template import draft_study_file

SEGMENT_COUNT = 13


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    for file_index, name in enumerate(["a/talk.wav", "b/talk.wav", "b/Gespräch, zwei.flac"]):
        (directory / name).parent.mkdir(exist_ok=True)
        phrases = {1 + 4 * index: make_phrase(index - 2, 1.5, seed=4 * file_index + index) for index in range(4)}
        soundfile.write(directory / name, make_recording(17 + (file_index == 1), phrases), SAMPLE_RATE)
    soundfile.write(directory / "a" / "001.wav", make_phrase(seed=99), SAMPLE_RATE)
    return directory


def search_archive(archive, output_directory, training_set=None, source=None, **settings):
    ranker = Ranker.load(STORED_RANKER)
    ranker.training_set = training_set or ranker.training_set
    return run_search(
        sorted((source or archive).glob("[ab]/*")), output_directory, archive / "cache", ranker, **settings
    )


def hash_training_clips(directory, *clips):
    """Return the training set of `clips`, which are paths or tuples of path, start and end."""
    rows = [(str(clip[0]), *clip[1:]) if isinstance(clip, tuple) else (str(clip), None, None) for clip in clips]
    table = pl.DataFrame(rows, {"audio": pl.String, "start": pl.Float64, "end": pl.Float64}, orient="row")
    return TrainingSetHashes.from_clips(
        hash_and_validate_clips(table.with_row_index("clip"), directory / "audit", threads=1)
    )


def get_intervals(table):
    return set(table.select("file", "start", "end").rows())


def test_a_batch_has_blind_names_matches_its_key_and_ignores_top(archive, tmp_path):
    search_archive(archive, tmp_path / "found", top=2)
    write_annotation_batch(
        tmp_path / "found", output_directory := tmp_path / "batch", queries=["arousal", "low arousal"], size=10
    )
    key, sheet = pl.read_csv(output_directory / "key.csv"), pl.read_csv(output_directory / "ratings.csv")
    assert key.columns == ["name", "file", "start", "end", "query"]
    assert dict(key["query"].value_counts().rows()) == {"arousal high": 4, "arousal low": 4, "control": 2}
    assert sheet.columns == ["file", "speaker", "rater", "arousal", "valence"]
    assert (
        sheet["file"].to_list()
        == key["name"].to_list()
        == sorted(path.name for path in output_directory.glob("audio/*"))
    )
    assert key["query"].rle().len() > 3
    assert "talk" not in (output_directory / "ratings.csv").read_text()
    assert len(set(zip(sheet["speaker"], key["file"], strict=True))) == key["file"].n_unique()
    assert sheet["speaker"].n_unique() == key["file"].n_unique()
    for name, file, start, end, _ in key.iter_rows():
        source = soundfile.read(file, start=round(start * SAMPLE_RATE), stop=round(end * SAMPLE_RATE))[0]
        assert soundfile.read(output_directory / "audio" / name)[0] == pytest.approx(source, abs=1e-4)


def test_the_suggested_init_command_does_not_overwrite_an_earlier_study_file(archive, tmp_path, capsys):
    search_archive(archive, tmp_path / "found")
    export_annotation_batch(tmp_path / "found", out=tmp_path / "round 2", size=4)
    assert capsys.readouterr().err.endswith("/round 2/ratings.csv' > 'round 2.yaml'\n")


@pytest.mark.parametrize("subdirectory", [".", "rated"])
def test_rater_sheets_may_be_next_to_the_key_and_name_the_rater_once(archive, tmp_path, subdirectory):
    search_archive(archive, tmp_path / "found")
    write_annotation_batch(tmp_path / "found", output_directory := tmp_path / "batch", size=10)
    sheet = pl.read_csv(output_directory / "ratings.csv").with_columns(
        arousal=pl.int_range(10) % 7 + 1, valence=pl.int_range(10) % 5
    )
    (output_directory / subdirectory).mkdir(exist_ok=True)
    for index, rater in enumerate(["Anna", "Ben", "Cy"]):
        sheet.with_columns(rater=pl.Series([rater] + [None] * 9)).write_csv(
            output_directory / subdirectory / f"copy{index}.csv"
        )
    text, notes = draft_study_file(output_directory / subdirectory)
    assert "10 clips" in text and "30 ratings by 3 raters: Anna, Ben, Cy" in text and "start" not in text
    assert not any(word in " ".join(notes) for word in ("key.csv", "clips have no rating", "no rater"))
    assert "9 of 10 rated rows name no rater" in " ".join(
        draft_study_file(output_directory / subdirectory / "copy0.csv")[1]
    )


def test_earlier_batches_are_excluded_after_they_or_the_recordings_move(archive, tmp_path, capsys):
    all_intervals = get_intervals(search_archive(archive, search_directory := tmp_path / "found"))
    first = write_annotation_batch(search_directory, tmp_path / "x" / "1", size=4)
    assert write_annotation_batch(search_directory, tmp_path / "x" / "1", size=4).equals(first)
    second = write_annotation_batch(search_directory, tmp_path / "y" / "2", size=99)
    assert get_intervals(second) == all_intervals - get_intervals(first)
    assert "only 9 of the 99 clips" in capsys.readouterr().err
    with pytest.raises(QaprefError, match="is left to draw"):
        write_annotation_batch(search_directory, tmp_path / "3", size=1)
    assert len(write_annotation_batch(search_directory, tmp_path / "3", size=99, repeat=True)) == SEGMENT_COUNT

    moved = shutil.copytree(archive, tmp_path / "moved", ignore=shutil.ignore_patterns("cache"))
    shutil.copy(moved / "a" / "001.wav", moved / "b" / "copy.wav")
    search_archive(archive, second_search := tmp_path / "again", source=moved)
    (tmp_path / "x" / "1" / "key.csv").unlink()
    sibling_key = write_annotation_batch(second_search, tmp_path / "x" / "4", size=99)
    assert sibling_key.select("name", "speaker").equals(second.select("name", "speaker"))
    shutil.rmtree(tmp_path / "x")
    explicit_key = write_annotation_batch(
        second_search, tmp_path / "z" / "5", size=99, exclude=[tmp_path / "y" / "2" / "ratings.csv"]
    )
    assert explicit_key["name"].equals(first["name"])


def test_training_clips_are_excluded_in_any_encoding(archive, tmp_path):
    ranking = search_archive(archive, search_directory := tmp_path / "found", wav=1)
    rows = ranking.filter(~pl.col("file").str.contains("001")).select("file", "start", "end").rows()
    assert ranking["file"][0] == rows[0][0]
    pl.DataFrame([rows[1]], ["file", "start", "end"], orient="row").write_csv(tmp_path / "picks.csv")
    [name] = write_annotation_batch(search_directory, tmp_path / "old" / "batch", picks=tmp_path / "picks.csv")["name"]

    def convert_to_mp3(path):
        return encode_media(tmp_path / f"{path.stem}.mp3", soundfile.read(path)[0], SAMPLE_RATE, "mp3")

    file, start, end = next(row for row in rows[2:] if "b/talk" in row[0])  # a/talk.wav has another length
    clips = [
        *search_directory.glob("top/*"),
        convert_to_mp3(tmp_path / "old" / "batch" / "audio" / name),
        (file, start + 1, end - 1),
    ]
    soundfile.write(same_name_path := tmp_path / "001.wav", make_phrase(seconds=1), SAMPLE_RATE)
    remaining = get_intervals(ranking) - {rows[0], rows[1], (file, start, end)}
    unsegmented = {row for row in remaining if "001" in row[0]}
    for index, (last_clip, expected) in enumerate(
        [(same_name_path, remaining), (convert_to_mp3(archive / "a" / "001.wav"), remaining - unsegmented)]
    ):
        search_archive(
            archive, second_search := tmp_path / f"again{index}", hash_training_clips(tmp_path, *clips, last_clip)
        )
        assert get_intervals(write_annotation_batch(second_search, second_search / "batch", size=99)) == expected
        assert len(list(second_search.glob("batch/audio/*"))) == len(expected)


def test_a_batch_that_the_ranker_was_trained_on_is_not_replaced(archive, tmp_path):
    """Its ratings are outside its directory, as a crowdsourcing platform's export is."""
    search_archive(archive, search_directory := tmp_path / "found")
    write_annotation_batch(search_directory, batch_directory := tmp_path / "round1", size=3)
    expected_clips = sorted(batch_directory.glob("audio/*"))
    search_archive(archive, search_directory, hash_training_clips(tmp_path, *expected_clips[:2]))
    with pytest.raises(QaprefError, match="the ranker was trained on its clips"):
        write_annotation_batch(search_directory, batch_directory, size=3)
    assert sorted(batch_directory.glob("audio/*")) == expected_clips
    for size in (2, 1):
        assert len(write_annotation_batch(search_directory, tmp_path / "round2", size=size)) == size


def test_picks_may_be_rows_of_the_ranking_as_a_spreadsheet_saves_them(archive, tmp_path):
    picked_rows = search_archive(archive, search_directory := tmp_path / "found").tail(3)
    spreadsheet_rows = picked_rows.select(
        pl.col("file").str.strip_prefix(f"{archive}/"), pl.col("start", "end").round(1)
    )
    spreadsheet_rows.write_csv(picks := tmp_path / "picks.csv", separator=";", decimal_comma=True, include_bom=True)
    key = write_annotation_batch(search_directory, tmp_path / "batch", picks=picks, size=5, attributes=["warmth"])
    assert get_intervals(key.filter(query="picks")) == get_intervals(picked_rows)
    assert sorted(key["query"]) == ["arousal high", "control", *["picks"] * 3]
    assert pl.read_csv(tmp_path / "batch" / "ratings.csv").columns[3:] == ["warmth"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,start,end\n", "has no rows"),
        ("file\na/talk.wav\n", "no column 'start'"),
        ("file,start,end\na/talk.wav,1,\n", "row 2: end is empty"),
        ("file,start,end\na/talk.wav,1,3\ntalk.wav,1,3\n", "row 3: 'talk.wav' could be confused"),
        ("file,start,end\nc/talk.wav,1,3\n", "row 2: 'c/talk.wav' was not ranked"),
        ("file,start,end\na/talk.wav,n/a,3\n", "row 2: start is empty"),
        ("file,start,end\na/talk.wav,1000,3000\n", "row 2: no segment"),
        ("file,start,end,track\na/talk.wav,1,3,2\n", "row 2: no segment"),
        ("file,start,end\na/talk.wav,3,1\n", "row 2: its end is not after"),
        ("file,start,end\na/talk.wav,0,17\n", "picks 4 segments, more than --size 3"),
    ],
)
def test_invalid_picks_raise_an_error_that_names_the_row(archive, tmp_path, text, message):
    if not (search_directory := archive / "found").exists():
        search_archive(archive, search_directory)
    (tmp_path / "picks.csv").write_text(text)
    with pytest.raises(QaprefError, match=message):
        write_annotation_batch(search_directory, tmp_path / "batch", picks=tmp_path / "picks.csv", size=3)
    assert not (tmp_path / "batch").exists()


def test_ratings_are_never_replaced_and_a_changed_recording_is_not_cut(archive, tmp_path, capsys):
    copy = shutil.copytree(archive, tmp_path / "copy", ignore=shutil.ignore_patterns("cache", "found"))
    search_archive(archive, search_directory := tmp_path / "found", source=copy)
    soundfile.write(copy / "a" / "talk.wav", make_recording(17, {}), SAMPLE_RATE)
    (copy / "a" / "001.wav").unlink()
    key = write_annotation_batch(search_directory, output_directory := tmp_path / "batch", size=99)
    assert {Path(file).parent.name for file in key["file"]} == {"b"}
    assert "Excluded 5 segments whose files have changed or gone" in capsys.readouterr().err

    (output_directory / "anna.xlsx").touch()
    with pytest.raises(QaprefError, match=r"anna\.xlsx may be its ratings"):
        write_annotation_batch(search_directory, output_directory, size=2)
    (output_directory / "anna.xlsx").replace(output_directory / "ratings.csv")
    with pytest.raises(QaprefError, match="changed after qapref wrote it"):
        write_annotation_batch(search_directory, output_directory, size=2)
    shutil.rmtree(search_directory / "index")
    with pytest.raises(QaprefError, match="Run `qapref rank` again"):
        write_annotation_batch(search_directory, tmp_path / "other", size=2)


def test_a_search_without_speech_has_no_candidates(tmp_path):
    soundfile.write(tmp_path / "hum.wav", make_recording(12, {}), SAMPLE_RATE)
    assert run_search([tmp_path / "hum.wav"], tmp_path / "found", tmp_path / "cache").is_empty()
    with pytest.raises(QaprefError, match="is left to draw"):
        write_annotation_batch(tmp_path / "found", tmp_path / "batch", size=5)
