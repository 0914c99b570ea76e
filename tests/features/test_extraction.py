import numpy as np
import polars as pl
import pytest
import soundfile
from support.tiny_encoders import save_encoder

from qapref.audio.loading import SAMPLE_RATE, hash_waveform, load_waveform, open_audio, read_mono_waveform
from qapref.config.features import FeatureSet
from qapref.errors import QaprefError
from qapref.features import extraction
from qapref.features.encoder_download import download_encoder
from qapref.features.extraction import extract_missing_shard_features
from qapref.features.extractor_factory import create_extractor
from qapref.features.vector_store import VectorStore

EGEMAPS = FeatureSet(opensmile="egemaps")


def list_stored_keys(root):
    return sorted(pl.read_parquet(root / "*" / "*.parquet")["key"])


def test_shards_cover_each_usable_clip_once(tmp_path, clips):
    key = hash_waveform(*read_mono_waveform(clips["audio"][0], 0.1, 0.25))
    segment = clips[:1].with_columns(key=pl.lit(key), start=0.1, end=0.25)
    unusable = clips[:1].with_columns(key=pl.lit(None, pl.String), audio=pl.lit("missing.wav"))
    all_clips = pl.concat([clips, clips[:2], segment, unusable])
    shard_keys = [
        extract_missing_shard_features(all_clips, EGEMAPS, tmp_path, shard_index=shard, shard_count=3)
        for shard in range(3)
    ]
    assert sorted(pl.concat(shard_keys)["key"]) == list_stored_keys(tmp_path) == sorted([*clips["key"], key])
    expected = create_extractor(EGEMAPS)(load_waveform(clips["audio"][0], 0.1, 0.25))
    assert np.array_equal(VectorStore(tmp_path, EGEMAPS).read([key])[0], expected)


def test_nothing_is_extracted_twice_even_with_other_shards_or_paths(tmp_path, clips, monkeypatch):
    extract_missing_shard_features(clips[:5], EGEMAPS, tmp_path)
    states = []
    extract_missing_shard_features(clips, EGEMAPS, tmp_path, progress=states.append)
    assert states[-1] == "3 of 3 clips"
    monkeypatch.delattr(extraction, "create_extractor")
    for shard in range(2):
        extract_missing_shard_features(
            clips.with_columns(audio=pl.lit("moved.wav")), EGEMAPS, tmp_path, shard_index=shard, shard_count=2
        )
    assert list_stored_keys(tmp_path) == sorted(clips["key"])


def test_shards_in_one_process_share_an_encoder(tmp_path, clips, monkeypatch):
    calls, extractor_cache = [], {}
    monkeypatch.setattr(
        extraction, "create_extractor", lambda *arguments: calls.append(arguments) or create_extractor(*arguments)
    )
    for seed in range(2):
        save_encoder(tmp_path / f"tiny{seed}", seed=seed)
        encoder = download_encoder(FeatureSet(encoder=str(tmp_path / f"tiny{seed}")), tmp_path)
        for shard in range(2):
            assert len(
                extract_missing_shard_features(
                    clips, encoder, tmp_path, shard_index=shard, shard_count=2, extractor_cache=extractor_cache
                )
            )
        assert len(calls) == seed + 1 and len(extractor_cache) == 1


def test_features_are_flushed_periodically_and_on_an_interrupt(tmp_path, clips, monkeypatch):
    def interrupt(state):
        if state.startswith("5 "):
            assert len(list_stored_keys(tmp_path)) == 4
            raise KeyboardInterrupt

    monkeypatch.setattr(extraction, "FLUSH_CLIPS", 2)
    with pytest.raises(KeyboardInterrupt):
        extract_missing_shard_features(clips, EGEMAPS, tmp_path, progress=interrupt)
    assert list_stored_keys(tmp_path) == sorted(clips["key"][:5])


def test_audio_that_changed_since_the_audit_is_not_stored_under_the_old_key(tmp_path, clips, voice):
    soundfile.write(clips["audio"][0], voice(0.3, seed=99), SAMPLE_RATE)
    with pytest.raises(QaprefError, match="has changed"):
        extract_missing_shard_features(clips[:1], EGEMAPS, tmp_path)
    assert VectorStore(tmp_path, EGEMAPS).find_missing_keys(clips["key"][:1])


def test_a_table_cannot_be_extracted(tmp_path):
    with pytest.raises(QaprefError, match="precomputed vectors"):
        create_extractor(FeatureSet(table=tmp_path / "mine.csv"))


def test_each_long_recording_is_opened_by_one_shard(tmp_path, voice, monkeypatch):
    rows, calls = [], []
    for seed in range(3):
        soundfile.write(path := str(tmp_path / f"{seed}.mp3"), voice(3, seed), SAMPLE_RATE)
        rows += [
            (hash_waveform(*read_mono_waveform(path, start, start + 0.3)), path, start, start + 0.3)
            for start in (2.0, 0.0, 1.1)
        ]
    clips = pl.DataFrame(rows, ["key", "audio", "start", "end"], orient="row")
    monkeypatch.setattr(extraction, "open_audio", lambda path: calls.append(path) or open_audio(path))
    assert [
        len(extract_missing_shard_features(clips, EGEMAPS, tmp_path, shard_index=shard, shard_count=3))
        for shard in range(3)
    ] == [3, 3, 3]
    assert len(calls) == 3
