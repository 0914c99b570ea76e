"""feature_store_1/ holds two synthetic clips and the feature store that qapref 0.1.0 made of them. Never regenerate."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import soundfile
from support.synthetic_rankers import STORED_RANKER

from qapref.audio.validation import hash_and_validate_clips
from qapref.config.features import FeatureSet
from qapref.features import extraction
from qapref.features.vector_store import VectorStore
from qapref.ranker.inference import Ranker

FIXTURE = Path(__file__).with_name("feature_store_1")
EXPECTED_SCORES = np.array([[96.2462, 1.5709, 39.86654, -0.0561], [0.70708, -1.80953, 49.51125, 0.17154]])


@pytest.mark.parametrize("suffix", ["flac", "wav", "aiff"])
def test_the_old_store_needs_no_extraction_and_the_old_ranker_gives_the_same_scores(tmp_path, monkeypatch, suffix):
    files = [str(tmp_path / f"{name}.{suffix}") for name in ("mono", "stereo")]
    for file, subtype in zip(files, ("PCM_16", "PCM_24"), strict=True):
        soundfile.write(file, *soundfile.read(FIXTURE / f"{Path(file).stem}.flac", dtype="int32"), subtype)
    intervals = {"start": [None, None, 0.2, 0.11], "end": [None, None, 0.8, None]}
    clips = hash_and_validate_clips(
        pl.DataFrame({"clip": [*"abcd"], "audio": files * 2, **intervals}), tmp_path / "cache", threads=1
    )
    store_directory, egemaps = (
        shutil.copytree(FIXTURE / "features", tmp_path / "features"),
        FeatureSet(opensmile="egemaps"),
    )
    monkeypatch.delattr(extraction, "create_extractor")
    assert len(extraction.extract_missing_shard_features(clips, egemaps, store_directory)) == 4

    ranker = Ranker.load(STORED_RANKER)
    assert ranker.score_vectors(
        VectorStore(store_directory, egemaps).read(clips["key"][:2])
    ).to_numpy() == pytest.approx(EXPECTED_SCORES, abs=1e-3)
    assert ranker.score(files).to_numpy() == pytest.approx(EXPECTED_SCORES, abs=1e-3)
