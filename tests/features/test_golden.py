"""Golden values of the extractors, whose stored vectors are reused across releases.

If one of these fails, increment the version in `qapref.features.vector_store`, and record it here with the new values.
"""

import numpy as np
import pytest
from support.tiny_encoders import save_encoder

from qapref.audio.loading import resample_and_limit_waveform
from qapref.config.features import FeatureSet
from qapref.features.extractor_factory import create_extractor
from qapref.features.vector_store import ENCODER_VERSION, SMILE_VERSION

GOLDEN = {
    ("is13", 1): [6373, 0.957411, 0.751697, 1.766891],
    ("compare2016", 1): [6373, 0.957413, 0.73584, 1.428564],
    ("egemaps", 1): [88, 1.771322, 2.479692, 0.863078],
    ("whisper", 1): [128, 0.658502, 0.839801, 0.845437],
    ("wav2vec2", 1): [128, 0.167877, 0.129388, 0.098331],
}


def summarize_vector(feature_set, voice):
    """Return the width and each third's mean log magnitude, for the vector of a resampled and clipped signal."""
    vector = create_extractor(feature_set, "cpu")(resample_and_limit_waveform(voice(2) * 4, 22_050))
    return [len(vector), *(float(np.log1p(np.abs(third)).mean()) for third in np.array_split(vector, 3))]


@pytest.mark.parametrize("name", ["is13", "compare2016", "egemaps"])
def test_opensmile_vectors_match_the_golden_values_of_their_version(name, voice):
    assert summarize_vector(FeatureSet(opensmile=name), voice) == pytest.approx(GOLDEN[name, SMILE_VERSION], rel=1e-3)


@pytest.mark.parametrize("kind", ["whisper", "wav2vec2"])
def test_encoder_vectors_match_the_golden_values_of_their_version(kind, voice, tmp_path):
    save_encoder(tmp_path, kind)
    assert summarize_vector(FeatureSet(encoder=str(tmp_path)), voice) == pytest.approx(
        GOLDEN[kind, ENCODER_VERSION], rel=1e-4
    )
