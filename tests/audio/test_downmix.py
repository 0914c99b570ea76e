import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support.synthetic_rankers import STORED_RANKER, make_phrase

from qapref.audio.downmix import downmix_to_mono
from qapref.ranker.inference import Ranker

SPEECH = np.round(make_phrase() * 32768) / np.float32(32768)
HISS = np.random.default_rng(0).normal(0, 3e-4, len(SPEECH)).astype(np.float32)
FAULTS = {
    "dead": [SPEECH, 0 * SPEECH],
    "hissing": [HISS, SPEECH],
    "loud hiss": [SPEECH, HISS * SPEECH.std() / HISS.std() / 4],
    "hum": [np.float32(SPEECH.std() / 3 * np.sin(np.arange(len(SPEECH)) * 2 * np.pi * 50 / 16_000)), SPEECH],
    "clicks": [SPEECH, HISS + np.float32(0.9) * (np.arange(len(SPEECH)) % 9000 < 4)],
    "stuck": [SPEECH, 0 * SPEECH + 0.3],
    "centre of 5.1": [0 * SPEECH, 0 * SPEECH, SPEECH, 0 * SPEECH, HISS, 0 * SPEECH],
    "inverted": [SPEECH, -SPEECH],
    "small offset": [SPEECH + 0.02],
    "large offset": [SPEECH - 0.1, SPEECH - 0.2],
    "all at once": [HISS, SPEECH + 0.05, 0.01 - SPEECH],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_downmix_recovers_the_speech(fault):
    assert downmix_to_mono(np.array(FAULTS[fault])) == pytest.approx(SPEECH, abs=2e-4)


def test_faulty_files_and_arrays_score_as_the_clean_speech(tmp_path):
    ranker, arrays = Ranker.load(STORED_RANKER), [np.column_stack(channels) for channels in FAULTS.values()]
    for index, array in enumerate(arrays):
        soundfile.write(tmp_path / f"{index}.flac", array, 16_000)
    expected, *scores = ranker.score([SPEECH, *arrays, *tmp_path.glob("*.flac")], 16_000)["arousal"]
    assert scores == pytest.approx([expected] * len(scores), abs=2)


@given(st.floats(0.15, 1), st.floats(-0.006, 0.006), st.integers(0, 3), st.booleans())
def test_fault_free_stereo_gives_the_exact_mean(balance, offset, delay, has_two_speakers):
    speech = SPEECH - SPEECH.mean()  # the synthetic pulses have a non-zero mean, which would add to the offset
    other = speech[::-1] if has_two_speakers else np.roll(speech, delay)
    channels = np.float32([speech + offset, balance * other + offset])
    assert np.array_equal(downmix_to_mono(channels), (channels[0] + channels[1]) / 2)


def test_a_click_channel_is_excluded_even_if_the_speech_is_quiet():
    click = np.float32(np.arange(len(SPEECH)) // 40 == 100)
    assert np.array_equal(downmix_to_mono(np.array([click, SPEECH / 64])), SPEECH / 64)


def test_one_word_on_the_other_channel_is_kept():
    word = np.pad(SPEECH[16_000:19_000], (30_000, len(SPEECH) - 33_000)) + HISS
    assert np.array_equal(downmix_to_mono(np.array([SPEECH, word])), (SPEECH + word) / 2)


@pytest.mark.parametrize("flip_sample", [10_000, 60_000, 110_000])
def test_a_polarity_flip_within_a_channel_does_not_cancel_the_speech(flip_sample):
    speech = np.tile(SPEECH, 3)
    mono = downmix_to_mono(np.array([speech, np.r_[speech[:flip_sample], -speech[flip_sample:]]]))
    assert np.mean(np.abs(mono - speech) > 1e-3) < 0.01


@given(st.integers(0, 10**6), st.floats(0.5, 3))
def test_loud_speech_with_a_nonzero_mean_is_unchanged(seed, seconds):
    speech = make_phrase(3, seconds, seed)
    assert np.array_equal(downmix_to_mono(speech[None]), speech)


def test_the_mean_of_a_short_low_frequency_tone_is_not_a_dc_offset():
    rumble = np.float32(0.3 * np.sin(2 * np.pi * 25 * np.arange(1600) / 16_000))
    assert abs(rumble.mean()) > 0.03
    assert np.array_equal(downmix_to_mono(rumble[None]), rumble)
