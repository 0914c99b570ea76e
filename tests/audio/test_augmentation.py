import numpy as np
import pytest
from scipy.signal import welch
from support.synthetic_rankers import make_phrase

from qapref.audio import augmentation
from qapref.audio.augmentation import AUGMENTATIONS, augment_waveform
from qapref.audio.loading import MIN_CLIP_SECONDS, SAMPLE_RATE

SPEECH = make_phrase()
WHITE_NOISE = np.random.default_rng(0).normal(0, 0.1, 4 * SAMPLE_RATE).astype(np.float32)
RNGS = [np.random.default_rng(seed) for seed in range(6)]


def measure_decibels(waveform):
    return 20 * np.log10(waveform.std())


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_augmentations_preserve_length_and_change_the_samples(name):
    for waveform in (SPEECH, SPEECH[SAMPLE_RATE : SAMPLE_RATE + int(MIN_CLIP_SECONDS * SAMPLE_RATE)]):
        for rng in RNGS[:3]:
            augmented = AUGMENTATIONS[name](waveform, rng)
            assert (
                augmented.shape == waveform.shape
                and np.isfinite(augmented).all()
                and not np.allclose(augmented, waveform)
            )


def test_noise_and_gain_are_within_their_stated_levels():
    for rng in RNGS:
        assert 5 <= measure_decibels(SPEECH) - measure_decibels(augmentation.add_noise(SPEECH, rng) - SPEECH) <= 25
        assert 10 ** (-30 / 20) <= np.abs(augmentation.apply_random_gain(SPEECH, rng)).max() <= 1


def test_telephone_simulation_is_band_limited():
    hertz, power = welch(augmentation.simulate_telephone_channel(WHITE_NOISE, RNGS[0]), SAMPLE_RATE)
    passband_power = power[(hertz > 500) & (hertz < 3000)].mean()
    assert passband_power == pytest.approx(welch(WHITE_NOISE, SAMPLE_RATE)[1].mean(), rel=0.2)
    assert power[(hertz < 100) | (hertz > 4200)].max() < passband_power / 100


def test_augmentation_is_determined_by_the_waveform_and_copy_index():
    first_copy = augment_waveform(SPEECH, 1)
    assert first_copy.dtype == np.float32 and np.array_equal(first_copy, augment_waveform(SPEECH.copy(), 1))
    assert not np.allclose(first_copy, augment_waveform(SPEECH, 2))
