import shutil

import numpy as np
import opensmile
import pytest

from qapref.audio.loading import MIN_CLIP_SECONDS, SAMPLE_RATE, load_waveform, resample_and_limit_waveform
from qapref.config.features import FeatureSet
from qapref.errors import QaprefError
from qapref.features import opensmile as opensmile_module
from qapref.features.extractor_factory import create_extractor
from qapref.features.opensmile import SMILE_FEATURE_SETS, SmileExtractor


@pytest.mark.parametrize(
    ("name", "reference_name"), [("is13", "IS13"), ("compare2016", "ComParE_2016"), ("egemaps", "eGeMAPSv02")]
)
def test_functionals_match_the_opensmile_package_regardless_of_earlier_clips(name, reference_name, voice):
    smile, extractor = opensmile.Smile(opensmile.FeatureSet[reference_name], "func"), SmileExtractor(name)
    loud = resample_and_limit_waveform(voice(0.5) * 5, SAMPLE_RATE)
    for signal in (voice(MIN_CLIP_SECONDS), voice(11, seed=1), loud, voice(0.7, seed=2)):
        expected = smile.process_signal(signal, SAMPLE_RATE)
        assert extractor(signal).tobytes() == expected.to_numpy().tobytes()
    assert extractor.names == list(expected.columns)


def test_functionals_of_real_speech_match_the_opensmile_package(crema_d):
    smile, extractor = opensmile.Smile(opensmile.FeatureSet.IS13, "func"), SmileExtractor("is13")
    for path in sorted((crema_d / "audio").iterdir())[::1000]:
        signal = load_waveform(path)
        assert np.array_equal(extractor(signal), smile.process_signal(signal, SAMPLE_RATE).to_numpy()[0])


def test_a_signal_without_a_frame_is_refused(voice):
    with pytest.raises(QaprefError, match="no frame"):
        SmileExtractor("is13")(voice(0.01))


def test_a_non_ascii_installation_path_works(tmp_path, voice, monkeypatch):
    expected = SmileExtractor("egemaps")(voice(0.5))
    monkeypatch.setattr(
        opensmile_module, "_CONFIG_DIRECTORY", shutil.copytree(opensmile_module._CONFIG_DIRECTORY, tmp_path / "zoë")
    )
    assert np.array_equal(SmileExtractor("egemaps")(voice(0.5)), expected)


@pytest.mark.parametrize("name", ["egemaps", "is13"])
def test_descriptors_match_the_opensmile_package(name, voice):
    signal, extractor = voice(1), create_extractor(FeatureSet(opensmile=name, frames=True))
    levels = ["lld"] if name == "egemaps" else ["lld", "lld_de"]
    tables = [opensmile.Smile(SMILE_FEATURE_SETS[name], level).process_signal(signal, SAMPLE_RATE) for level in levels]
    frames = extractor(signal)
    assert extractor.names == [column for table in tables for column in table]
    assert len(frames) == min(map(len, tables))
    np.testing.assert_array_equal(frames, np.hstack([table.to_numpy()[: len(frames)] for table in tables]))
