import polars as pl
import pytest
import soundfile
from support.synthetic_rankers import STORED_RANKER, make_phrase, make_recording

from qapref.audio.loading import SAMPLE_RATE
from qapref.config.retrieval import SearchSettings
from qapref.errors import QaprefError
from qapref.ranker.inference import Ranker
from qapref.retrieval.chunking import probe_audio_tracks
from qapref.retrieval.result_export import write_search_results
from qapref.retrieval.search import SearchResult, merge_shard_search_results, segment_and_score_recordings
from qapref.retrieval.segment_index import SegmentIndex

ANNOTATION_TYPES = {"channel": pl.Int32, "speaker": pl.String, "text": pl.String}
NULLABLE_COLUMNS = [*ANNOTATION_TYPES, "signature"]


@pytest.fixture(scope="module")
def ranker():
    return Ranker.load(STORED_RANKER)


@pytest.fixture(scope="module")
def scored_shard(ranker, tmp_path_factory):
    """Return the recordings and the search result of one segmented file and one unsegmented clip."""
    directory = tmp_path_factory.mktemp("segments")
    soundfile.write(directory / "long.wav", make_recording(12, {2: make_phrase()}), SAMPLE_RATE)
    soundfile.write(directory / "short.wav", make_phrase(seed=1), SAMPLE_RATE)
    recordings = probe_audio_tracks(sorted(directory.iterdir()), directory / "cache")
    return recordings, segment_and_score_recordings(ranker, recordings, directory / "cache")


def test_channel_speaker_and_text_are_null_by_default_and_reach_the_index(ranker, scored_shard, tmp_path):
    recordings, shard = scored_shard
    assert shard.segments.select(*ANNOTATION_TYPES).schema == ANNOTATION_TYPES
    assert shard.segments.select(*ANNOTATION_TYPES).rows() == [(None, None, None)] * 2
    annotated = shard.segments.with_columns(channel=1, speaker=pl.Series(["A", None]), text=pl.lit("hello"))
    write_search_results(
        ranker,
        merge_shard_search_results(recordings, [SearchResult(annotated, shard.skipped)]),
        SearchSettings(),
        tmp_path,
    )
    assert SegmentIndex.read(tmp_path).segments.select(*ANNOTATION_TYPES).rows() == [
        (1, "A", "hello"),
        (1, None, "hello"),
    ]


def test_a_shard_without_the_nullable_columns_combines_with_an_empty_one(ranker, scored_shard, tmp_path):
    recordings, shard = scored_shard
    old_shard = SearchResult(shard.segments.drop(NULLABLE_COLUMNS), shard.skipped)
    combined = merge_shard_search_results(
        recordings, [old_shard, segment_and_score_recordings(ranker, recordings.clear(), tmp_path)]
    )
    assert combined.segments.schema == shard.segments.schema
    assert combined.segments.drop("signature").equals(shard.segments.drop("signature"))


def test_an_index_may_lack_the_nullable_columns_but_no_other(ranker, scored_shard, tmp_path):
    recordings, shard = scored_shard
    write_search_results(ranker, merge_shard_search_results(recordings, [shard]), SearchSettings(), tmp_path)
    expected, path = SegmentIndex.read(tmp_path).segments, tmp_path / "index" / "segments.parquet"
    expected.drop(NULLABLE_COLUMNS).write_parquet(path)
    assert SegmentIndex.read(tmp_path).segments.schema == expected.schema
    assert SegmentIndex.read(tmp_path).segments.drop("signature").equals(expected.drop("signature"))
    expected.drop("fingerprint").write_parquet(path)
    with pytest.raises(QaprefError, match="missing or damaged"):
        SegmentIndex.read(tmp_path)
