import os
import time

import soundfile
from support.synthetic_rankers import STORED_RANKER, make_phrase, make_recording, run_search

from qapref.audio.loading import SAMPLE_RATE
from qapref.ranker.inference import Ranker
from qapref.retrieval.cache_eviction import evict_cache_entries
from qapref.retrieval.chunking import probe_audio_tracks
from qapref.retrieval.search import segment_and_score_recordings


def test_eviction_is_least_recently_used_and_spares_user_files(tmp_path, monkeypatch):
    cache, cache_files = tmp_path / "cache", {}
    for seed, name in enumerate(["first.aiff", "second.aiff"]):
        soundfile.write(tmp_path / name, make_recording(12, {2: make_phrase(seed=seed)}), SAMPLE_RATE)
        existing_files = set(cache.rglob("*"))
        run_search([tmp_path / name], tmp_path / "out", cache)
        cache_files[name] = {
            path for path in set(cache.rglob("*")) - existing_files if path.suffix in (".parquet", ".opus")
        }
        for path in cache_files[name]:
            os.utime(path, (seed, seed))
    (user_file := cache / "excerpts" / "mine.opus").write_bytes(bytes(10**6))
    os.utime(user_file, (0, 0))

    run_start_time = time.time() - 1
    monkeypatch.setattr("qapref.retrieval.preview_audio._write_opus", None)
    run_search([tmp_path / "first.aiff"], tmp_path / "other", cache)
    expected = {path for path in cache_files["first.aiff"] if "features" not in path.parts}
    evict_cache_entries(cache, 1, run_start_time=run_start_time)
    assert all(path.exists() for paths in cache_files.values() for path in paths)
    evict_cache_entries(cache, (sum(path.stat().st_size for path in expected) + 1) / 1e9, run_start_time=run_start_time)
    assert {path for paths in cache_files.values() for path in paths if path.exists()} == expected

    def count_extracted_segments(name):
        return segment_and_score_recordings(
            Ranker.load(STORED_RANKER), probe_audio_tracks([tmp_path / name], cache), cache
        ).extracted_count

    assert (count_extracted_segments("first.aiff"), count_extracted_segments("second.aiff")) == (0, 1)
    evict_cache_entries(cache, 0, run_start_time=run_start_time)
    assert [path for path in cache.rglob("*") if path.suffix in (".parquet", ".opus")] == [user_file]
