import numpy as np
import polars as pl
import pytest
import soxr
from support.synthetic_media import encode_media
from support.synthetic_rankers import make_phrase

from qapref.audio.loading import SAMPLE_RATE, read_mono_waveform
from qapref.audio.signatures import compute_signature, match_signatures, stack_signatures


@pytest.fixture(scope="module")
def phrases():
    return [make_phrase(seconds=1.5, seed=seed) for seed in range(12)]


def test_a_clip_matches_only_itself_after_gain_delay_padding_resampling_or_a_codec(phrases, tmp_path):
    references = stack_signatures(pl.Series([compute_signature(phrase, SAMPLE_RATE) for phrase in phrases]))
    variants = [
        (phrases[0] * 1e-3, SAMPLE_RATE),
        (np.pad(phrases[1], (529, 2048)), SAMPLE_RATE),
        (soxr.resample(phrases[2], SAMPLE_RATE, 44_100), 44_100),
        read_mono_waveform(encode_media(tmp_path / "a.m4a", phrases[3], SAMPLE_RATE, "aac", layout="mono")),
        read_mono_waveform(
            encode_media(tmp_path / "a.ac3", soxr.resample(phrases[4], SAMPLE_RATE, 32_000), 32_000, "ac3")
        ),
        (np.zeros(SAMPLE_RATE, np.float32), SAMPLE_RATE),
        (phrases[6] * 1e30, SAMPLE_RATE),
    ]
    pairs = match_signatures(pl.Series([compute_signature(*variant) for variant in variants]), references)
    assert sorted(pairs.rows()) == [(index, index) for index in (0, 1, 2, 3, 4, 6)]


def test_matching_equals_a_comparison_of_all_pairs(monkeypatch):
    monkeypatch.setattr("qapref.audio.signatures._BLOCK_PAIRS", 5000)
    queries, references = np.random.default_rng(0).integers(246, 256, (2, 200, 32), np.uint8)
    expected = np.argwhere(np.linalg.norm(queries[:, None].astype(float) - references, axis=2) <= 18)
    pairs = match_signatures(pl.Series([query.tobytes() for query in queries]), references)
    assert len(expected) > 10
    assert sorted(pairs.rows()) == list(map(tuple, expected))
