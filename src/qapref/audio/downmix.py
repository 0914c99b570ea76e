"""Downmixing to mono that compensates for dead channels, inverted polarity and DC offset.

Audio without these faults gives exactly the mean of its channels.
"""

from typing import NamedTuple

import numpy as np

MAX_FLOAT_PEAK = 2.0  # float audio with a higher peak is not scaled to ±1

_SILENT_POWER_RATIO = 0.01  # 20 dB below the loudest, a channel adds nothing and only attenuates the mean
_INVERTED_CORRELATION = -0.5  # a channel with a lower correlation has inverted polarity
# A duplicated channel reaches these correlations, and two microphones in a room do not.
_COPY_CORRELATION, _IDENTICAL_CORRELATION = 0.99, 0.999
_LEVEL_BLOCK_SAMPLES = 1024
_SUBBLOCKS_PER_BLOCK = 16
_MIN_LEVEL_BLOCKS = 8
# Ratios of the loudest block's power to the noise floor.
_MAX_STATIONARY_RATIO, _MIN_SPEECH_RATIO = 3.0, 10.0
_MAX_IGNORED_DC_OFFSET = 0.0075  # of full scale; real recordings reach 0.006
_DC_BLOCK_SAMPLES = 512
# The blocks below this quantile of RMS are pauses, if it is under this ratio of the overall RMS.
_PAUSE_QUANTILE, _MAX_PAUSE_RMS_RATIO = 0.15, 0.5
_DC_SEGMENT_COUNT = 16  # a mean above the standard deviation of 16 segment means is four standard errors from zero
_MAX_ANALYSIS_SAMPLES = 20_000


class ChannelMix(NamedTuple):
    """A downmix rule: `signs` holds 1 to average a channel, -1 to invert it first, and 0 to exclude it.

    If a channel's polarity flips within the signal, `reference_index` is the index of the channel to which all are
    aligned block by block.
    """

    signs: tuple[int, ...]
    reference_index: int | None = None

    @classmethod
    def from_channels(cls, channels: np.ndarray, *, keep_silent: bool = False) -> ChannelMix:
        """Return the downmix rule for `channels`, shaped [channels, samples].

        Silent and noise-only channels are excluded, unless `keep_silent`. A channel that is anticorrelated with the
        loudest one is inverted.

        >>> tone = np.sin(np.arange(999))
        >>> channels = np.array([0 * tone, tone, 0.2 + tone / 100, -tone / 2, tone[::-1] ** 2])
        >>> ChannelMix.from_channels(channels).signs
        (0, 1, 0, -1, 1)
        """
        if len(channels) == 1:
            return cls((1,))
        subsampled = channels[:, :: channels.shape[1] // _MAX_ANALYSIS_SAMPLES + 1].astype(np.float64)
        with np.errstate(all="ignore"):
            subsampled -= subsampled.mean(axis=1, keepdims=True)
            covariance = np.einsum("ij,kj->ik", subsampled, subsampled)
            power = covariance.diagonal().copy()
            correlation = covariance / np.sqrt(np.outer(power, power))
            power[_detect_noise_channels(channels, np.abs(correlation) > -_INVERTED_CORRELATION)] = 0
            is_silent = power < _SILENT_POWER_RATIO * power.max()
            polarities = np.where(correlation[power.argmax()] < _INVERTED_CORRELATION, -1, 1)
            signs = np.where(is_silent, keep_silent, polarities)
            reference_index, *other_indices = np.flatnonzero(~is_silent).tolist()
            has_polarity_flip = any(
                _has_polarity_flip(channels[reference_index], channels[other_index])
                for other_index in other_indices
                if abs(correlation[reference_index, other_index]) < _IDENTICAL_CORRELATION
            )
        return cls(tuple((signs * signs[signs != 0][0]).tolist()), reference_index if has_polarity_flip else None)

    def apply(self, channels: np.ndarray) -> np.ndarray:
        """Return the mono mix of `channels`, shaped [channels, samples]."""
        signed_channels = [
            channel if sign > 0 else -channel for sign, channel in zip(self.signs, channels, strict=True) if sign
        ]
        with np.errstate(all="ignore"):
            if self.reference_index is not None:
                signed_channels = [
                    _align_polarity(channels[self.reference_index], channel) for channel in signed_channels
                ]
            return sum(signed_channels[1:], signed_channels[0]) / np.float32(len(signed_channels))


def _detect_noise_channels(channels: np.ndarray, is_correlated: np.ndarray) -> np.ndarray:
    """Return a mask of the `channels` with only clicks, hiss or hum, weaker than and uncorrelated with the speech.

    `is_correlated` is a Boolean matrix [channels, channels].
    """
    block_count = channels.shape[1] // _LEVEL_BLOCK_SAMPLES
    is_constant = ~is_correlated.diagonal()  # a constant channel's correlations are NaN
    if block_count < _MIN_LEVEL_BLOCKS or (is_correlated | is_constant | is_constant[:, None]).all():
        return np.zeros(len(channels), bool)
    subblocks = channels[:, : block_count * _LEVEL_BLOCK_SAMPLES].reshape(
        len(channels), block_count, _SUBBLOCKS_PER_BLOCK, -1
    )
    subblocks = subblocks - np.median(subblocks[:, :, :, 0], axis=(1, 2))[:, None, None, None]
    # The median over subblocks ignores clicks.
    block_powers = np.sort(np.einsum("cbgs,cbgs->cbg", subblocks, subblocks))[..., _SUBBLOCKS_PER_BLOCK // 2]
    sorted_powers = np.sort(block_powers)
    noise_floor = sorted_powers[:, block_count // 10]
    mean_power = block_powers.mean(axis=1)
    peak_power = sorted_powers[:, -1]
    is_stationary = peak_power <= _MAX_STATIONARY_RATIO * noise_floor
    power_above_floor = mean_power - noise_floor
    speech_index = (power_above_floor * ~is_stationary).argmax()
    is_weak = power_above_floor < _SILENT_POWER_RATIO * power_above_floor[speech_index]
    is_inactive = (is_stationary | is_weak) & (mean_power < mean_power[speech_index])
    has_speech = peak_power[speech_index] > _MIN_SPEECH_RATIO * noise_floor[speech_index]
    return is_inactive & ~is_correlated[speech_index] & has_speech


def _has_polarity_flip(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the channels `first` and `second` are equal in some blocks and inverted in others."""
    correlation, power = _compute_block_correlation(first, second)
    loud_correlations = correlation[power > _SILENT_POWER_RATIO * power.max(initial=0)]
    return bool(
        len(loud_correlations)
        and min(loud_correlations.max(), -loud_correlations.min(), np.median(np.abs(loud_correlations)))
        > _COPY_CORRELATION
    )


def _align_polarity(reference: np.ndarray, channel: np.ndarray) -> np.ndarray:
    """Return `channel` without its DC offset, inverted in each block where it is anticorrelated with `reference`."""
    correlation, _ = _compute_block_correlation(reference, channel)
    signs = np.where(correlation < _INVERTED_CORRELATION, -1, 1).astype(np.float32).repeat(_LEVEL_BLOCK_SAMPLES)
    return (channel - np.float32(estimate_dc_offset(channel))) * np.pad(signs, (0, len(channel) - len(signs)), "edge")


def _compute_block_correlation(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each block, the correlation of the channels `first` and `second`, and their geometric mean power."""
    block_count = len(first) // _LEVEL_BLOCK_SAMPLES
    first_blocks, second_blocks = (
        channel[: block_count * _LEVEL_BLOCK_SAMPLES].reshape(block_count, _LEVEL_BLOCK_SAMPLES)[:, ::8]
        for channel in (first, second)
    )
    first_blocks = first_blocks - first_blocks.mean(axis=1, keepdims=True)
    second_blocks = second_blocks - second_blocks.mean(axis=1, keepdims=True)
    covariance = np.einsum("ij,ij->i", first_blocks, second_blocks).astype(np.float64)
    first_power = np.einsum("ij,ij->i", first_blocks, first_blocks).astype(np.float64)
    second_power = np.einsum("ij,ij->i", second_blocks, second_blocks).astype(np.float64)
    power = np.sqrt(first_power * second_power)
    return covariance / power, power


def downmix_to_mono(channels: np.ndarray) -> np.ndarray:
    """Return the mono mix of float32 `channels`, shaped [channels, samples], without a DC offset."""
    return remove_dc_offset(ChannelMix.from_channels(channels).apply(channels))


def remove_dc_offset(mono: np.ndarray) -> np.ndarray:
    """Return `mono` minus its DC offset, or unchanged if the offset is at most 0.75% of full scale."""
    with np.errstate(all="ignore"):
        if not len(mono) or not _MAX_IGNORED_DC_OFFSET < abs(mono.mean()) < np.inf:
            return mono
    offset, peak = estimate_dc_offset(mono), float(np.abs(mono).max())
    if abs(offset) <= _MAX_IGNORED_DC_OFFSET * (peak if peak > MAX_FLOAT_PEAK else 1):
        return mono
    # Round to 16-bit steps, so that 16-bit samples are not requantized.
    return mono - np.float32(round(offset * 32768) / 32768)


def estimate_dc_offset(mono: np.ndarray) -> float:
    """Return the DC offset of `mono`, measured in its pauses, since speech may have a non-zero mean.

    Without pauses, return the overall mean if it differs significantly from zero, or else 0.
    """
    blocks = mono[: len(mono) // _DC_BLOCK_SAMPLES * _DC_BLOCK_SAMPLES].reshape(-1, _DC_BLOCK_SAMPLES)
    blocks = blocks[blocks.any(axis=1)].astype(np.float64)  # digitally muted blocks have no offset
    if not len(blocks):
        return 0.0
    deviations = blocks.std(axis=1)
    pause_deviation = np.quantile(deviations, _PAUSE_QUANTILE)
    if pause_deviation < _MAX_PAUSE_RMS_RATIO * np.sqrt(np.mean(deviations**2)):
        pause_samples = np.sort(blocks[deviations <= pause_deviation], axis=None)
        # The interquartile mean is as robust as the median, and has a finer resolution.
        return float(pause_samples[len(pause_samples) // 4 : -len(pause_samples) // 4].mean())
    mean = float(mono.mean())
    return mean if abs(mean) >= np.std([segment.mean() for segment in np.array_split(mono, _DC_SEGMENT_COUNT)]) else 0.0
