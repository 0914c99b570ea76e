"""Clips keep their identity when FFmpeg decodes them differently.

`av18/` is synthetic speech in M4A, and what commit 6ccf4f2 made of it with PyAV 18: the index of a search, the batch
`round1` of 001 to 005 and the last segment of `talk`, and rankers trained on that batch and on the numbered clips.
Paths in it are relative to `av18/`.
"""

import shutil
from pathlib import Path

import polars as pl
import pytest
from support.synthetic_rankers import run_search

from qapref.annotation.batch_export import write_annotation_batch
from qapref.annotation.candidates import _inherit_recording_codes, build_candidate_segment_table
from qapref.audio.validation import find_audio_header_problems, hash_and_validate_clips
from qapref.ranker.inference import Ranker
from qapref.ranker.transfer import find_leaked_clips
from qapref.retrieval.segment_index import SegmentIndex

FIXTURE = Path(__file__).parent / "av18"
RECORDINGS = sorted(FIXTURE.glob("recordings/*"))
UNRATED = {("006.m4a", 0), ("talk.m4a", 0), ("talk.m4a", 4)}


@pytest.fixture(scope="module")
def search_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("search")
    run_search(RECORDINGS, directory / "found", directory / "cache")
    return directory


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "project")


def list_segments(table):
    return {(Path(file).name, int(start)) for file, start in table.select("file", "start").rows()}


def assert_round1_is_recognised(candidates, *, is_excluded=True):
    assert list_segments(candidates.filter(pl.col("exclusion_reason").is_null())) == (
        UNRATED if is_excluded else list_segments(candidates)
    )
    old_batch = pl.read_csv(FIXTURE / "round1/key.csv").join(
        pl.read_csv(FIXTURE / "round1/ratings.csv"), left_on="name", right_on="file"
    )
    assert set(old_batch["name"]) - set(candidates["name"]), "the decoder no longer differs from the fixture's"
    codes = {
        (Path(file).name, code) for file, code in candidates.select("file", "recording").rows() if "006" not in file
    }
    assert codes == {(Path(file).name, code) for file, code in old_batch.select("file", "speaker").rows()}


@pytest.mark.parametrize("removed", ["key.csv", "audio"])
@pytest.mark.parametrize("excluded", [".", "ratings.csv", "rated/anna.csv"])
def test_an_excluded_batch_needs_only_its_audio_or_its_key(search_directory, project, excluded, removed, capsys):
    batch = project / "round1"
    (batch / "rated").mkdir()
    shutil.copy(batch / "ratings.csv", batch / "rated/anna.csv")
    (batch / removed).rename(project / removed)
    assert_round1_is_recognised(
        build_candidate_segment_table(
            SegmentIndex.read(search_directory / "found"), [batch / excluded], [], repeat=True
        )
    )
    assert "Warning" not in capsys.readouterr().err


def test_a_sheet_without_audio_or_key_is_reported(search_directory, tmp_path, capsys):
    sheet = Path(shutil.copy(FIXTURE / "round1/ratings.csv", tmp_path))
    build_candidate_segment_table(SegmentIndex.read(search_directory / "found"), [sheet], [], repeat=False)
    assert f"6 clips of {sheet} match no segment by name" in capsys.readouterr().err


def test_a_sibling_batch_is_excluded_and_keeps_its_codes_with_repeat(search_directory, project):
    (project / "round1/key.csv").unlink()
    results_directory = shutil.copytree(search_directory / "found", project / "new")
    assert list_segments(write_annotation_batch(results_directory, project / "round2", size=9)) == UNRATED
    assert_round1_is_recognised(
        build_candidate_segment_table(SegmentIndex.read(results_directory), [], [project / "round1"], repeat=True),
        is_excluded=False,
    )


def test_the_batch_that_a_ranker_was_trained_on_is_excluded(search_directory, project, tmp_path):
    ranker = Ranker.load(project / "output/studies/round1/ranker")
    run_search(RECORDINGS, tmp_path / "found", search_directory / "cache", ranker)
    assert_round1_is_recognised(
        build_candidate_segment_table(SegmentIndex.read(tmp_path / "found"), [], [], repeat=False)
    )


def list_leaked_clips(ranker, rows, audit_clips):
    clips = pl.DataFrame(rows, {"audio": pl.String, "start": pl.Float64, "end": pl.Float64}, orient="row")
    audited = audit_clips(clips.with_columns(clip=pl.col("audio").str.extract(r"(\w+)\.m4a")))
    split = audited.select("clip", source=pl.lit("new"), key=audited.get_column("key", default=None))
    loaded_ranker = Ranker.load(FIXTURE / "output/studies" / ranker / "ranker")
    return find_leaked_clips(loaded_ranker, split, {"new": audited})["clip"]


@pytest.mark.parametrize(
    ("ranker", "decodes", "expected"),
    [
        ("clips", True, ["001", "002", "003", "004"]),
        ("clips", False, ["001", "002", "003", "004"]),
        ("round1", True, ["001", "003", "004", "talk"]),
    ],
)
def test_a_study_finds_a_rankers_train_and_dev_clips(ranker, decodes, expected, tmp_path):
    rows = [(str(path), *((8.384, 11.392) if path.stem == "talk" else (None, None))) for path in RECORDINGS]
    audit_clips = (
        (lambda clips: hash_and_validate_clips(clips, tmp_path, threads=1)) if decodes else find_audio_header_problems
    )
    assert list_leaked_clips(ranker, rows, audit_clips).to_list() == expected


def test_an_index_without_signatures_opens_and_matches_its_own_batch():
    candidates = build_candidate_segment_table(
        SegmentIndex.read(FIXTURE / "found"), [FIXTURE / "round1"], [], repeat=False
    )
    assert list_segments(candidates.filter(~pl.col("exclusion_reason").fill_null("").str.starts_with("of "))) == UNRATED


def test_a_clip_that_several_recordings_share_does_not_merge_them():
    candidates = pl.DataFrame({"id": range(5), "recording": ["rec-a", "rec-a", "rec-b", "rec-c", "rec-d"]})
    rows = [(0, "speech", "rec-old"), (1, "jingle", "rec-old"), (2, "jingle", "rec-old")]
    rows += [(3, "advert", "rec-c"), (4, "advert", "rec-c")]
    codes = _inherit_recording_codes(candidates, pl.DataFrame(rows, ["id", "clip", "code"], orient="row"))["recording"]
    assert codes.to_list() == ["rec-old", "rec-old", "rec-b", "rec-c", "rec-d"]
