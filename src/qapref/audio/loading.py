"""Loads clips as mono waveforms for studies, `qapref rank` and the API, and rejects unusable ones with a reason."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import soxr

from qapref.audio.decoder import AudioStream, DecodedSegment
from qapref.audio.downmix import MAX_FLOAT_PEAK, downmix_to_mono
from qapref.audio.errors import DAMAGED, NON_FINITE, SILENT, TRUNCATED, UnusableAudioError

SAMPLE_RATE = 16_000
MIN_CLIP_SECONDS = 0.1  # openSMILE gives NaN under 60 ms
MAX_CLIP_SECONDS = 600.0  # openSMILE needs about 50 MB a minute
DECODING_LIBRARIES = ("av", "soxr")  # their versions can change the decoded samples

_FULL_SCALE = 32767 / 32768  # openSMILE's cast to int16 wraps +1.0 round to -1.0
_END_TOLERANCE_SECONDS = 0.5
_TOO_SHORT = f"too short (under {MIN_CLIP_SECONDS:g} s)"
_TOO_LONG = f"too long (over {MAX_CLIP_SECONDS:g} s; give start and end)"


class AudioFile:
    """An open audio file whose `streams` are mixed to mono. Its methods raise `UnusableAudioError`.

    Clips are read fastest in ascending order of time. If a whole-file read of `streams` is digital silence, the first
    non-silent stream in `fallback_numbers` is read instead.
    """

    def __init__(self, streams: list[AudioStream], fallback_numbers: Sequence[int] = ()) -> None:
        self._fallback_numbers = fallback_numbers
        self._streams = streams
        self._path = streams[0].path
        self.sample_rate = streams[0].sample_rate

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for stream in self._streams:
            stream.close()

    def get_duration(self) -> float:
        """Return the duration of the longest stream in seconds."""
        return max(stream.get_info().seconds for stream in self._streams)

    def is_truncated(self) -> bool:
        return any(stream.get_info().cut_short for stream in self._streams)

    def compute_validated_sample_range(self, start: float | None = None, end: float | None = None) -> tuple[int, int]:
        """Return the start and end sample of the clip from `start` to `end` seconds, without decoding.

        Raise if the range is too short, too long, outside the file, or affected by truncation or invalid timestamps.
        """
        sample_count = round(self.get_duration() * self.sample_rate)
        start_sample = round((start or 0) * self.sample_rate)
        end_sample = sample_count if end is None else round(end * self.sample_rate)
        if any(
            min(end_sample, sample_count) > stream.get_info().timed_until * self.sample_rate for stream in self._streams
        ):
            raise UnusableAudioError(self._path, DAMAGED)
        if self.is_truncated() and end_sample >= sample_count:
            raise UnusableAudioError(self._path, TRUNCATED)
        if end_sample > sample_count + _END_TOLERANCE_SECONDS * self.sample_rate or start_sample > sample_count:
            raise UnusableAudioError(self._path, "shorter than the clip's start and end say")
        if (
            not MIN_CLIP_SECONDS * self.sample_rate
            <= min(end_sample, sample_count) - start_sample
            <= MAX_CLIP_SECONDS * self.sample_rate
        ):
            raise UnusableAudioError(
                self._path, _TOO_LONG if end_sample - start_sample > MAX_CLIP_SECONDS * self.sample_rate else _TOO_SHORT
            )
        if end is None:
            end_sample += self.sample_rate  # timestamps are rounded, so samples may follow the measured end
        return start_sample, end_sample

    def read(self, start: float | None = None, end: float | None = None) -> np.ndarray:
        """Return the clip from `start` to `end` seconds, by default the whole file, in mono at `self.sample_rate`."""
        if not start and end is None:
            segments = [self._decode_whole_stream(stream) for stream in self._streams]
        else:
            start_sample, end_sample = self.compute_validated_sample_range(start, end)
            segments = [
                stream.read(
                    start_sample * stream.sample_rate // self.sample_rate,
                    end_sample * stream.sample_rate // self.sample_rate,
                )
                for stream in self._streams
            ]
        if any(segment.damage for segment in segments):
            raise UnusableAudioError(self._path, DAMAGED)
        channels = segments[0].channels if len(segments) == 1 else self._stack_downmixed_streams(segments)
        if channels.shape[1] < MIN_CLIP_SECONDS * self.sample_rate:
            raise UnusableAudioError(self._path, _TOO_SHORT)
        mono = downmix_to_mono(channels)
        if not np.isfinite(mono).all():
            raise UnusableAudioError(self._path, NON_FINITE)
        if mono.min() < mono.max():
            return mono
        if start or end is not None or not self._fallback_numbers:
            raise UnusableAudioError(self._path, SILENT)
        with AudioFile(
            [AudioStream(self._path, self._fallback_numbers[0])], self._fallback_numbers[1:]
        ) as fallback_file:
            mono = fallback_file.read()
        if fallback_file.sample_rate == self.sample_rate:
            return mono
        return soxr.resample(mono, fallback_file.sample_rate, self.sample_rate)

    def _decode_whole_stream(self, stream: AudioStream) -> DecodedSegment:
        if (segment := stream.decode_all_samples(MAX_CLIP_SECONDS)) is None:
            raise UnusableAudioError(self._path, _TOO_LONG)
        if stream.get_info().cut_short:
            raise UnusableAudioError(self._path, TRUNCATED)
        return segment

    def _stack_downmixed_streams(self, segments: list[DecodedSegment]) -> np.ndarray:
        """Return [streams, samples]: each of `segments` downmixed, resampled and zero-padded to a common length."""
        waveforms = [
            soxr.resample(downmix_to_mono(segment.channels), stream.sample_rate, self.sample_rate)
            for stream, segment in zip(self._streams, segments, strict=True)
            if segment.channels.size
        ] or [np.empty(0, np.float32)]
        max_length = max(map(len, waveforms))
        return np.array([np.pad(waveform, (0, max_length - len(waveform))) for waveform in waveforms])


def open_audio(path: Path | str) -> AudioFile:
    """Open the audio streams of `path` that are meant to be played together. Raises `UnusableAudioError`."""
    first_stream = AudioStream(path)
    fallback_numbers = [
        number for number in first_stream.decodable_numbers if number not in first_stream.main_program_numbers
    ]
    if first_stream.main_program_numbers == [first_stream.number]:
        return AudioFile([first_stream], fallback_numbers)
    first_stream.close()
    return AudioFile([AudioStream(path, number) for number in first_stream.main_program_numbers], fallback_numbers)


def read_mono_waveform(
    path: Path | str, start: float | None = None, end: float | None = None
) -> tuple[np.ndarray, int]:
    """Return the mono waveform of `path` from `start` to `end` seconds, and its sample rate.

    Raises `UnusableAudioError`.
    """
    with open_audio(path) as audio_file:
        return audio_file.read(start, end), audio_file.sample_rate


def load_waveform(path: Path | str, start: float | None = None, end: float | None = None) -> np.ndarray:
    """Return `path` from `start` to `end` seconds as feature input: 16 kHz mono float32, within full scale."""
    return resample_and_limit_waveform(*read_mono_waveform(path, start, end))


def resample_and_limit_waveform(mono: np.ndarray, sample_rate: int) -> np.ndarray:
    """Resample `mono` to 16 kHz and clip it to full scale. A peak over `MAX_FLOAT_PEAK` is normalized to 1 first."""
    peak = float(np.abs(mono).max(initial=0))
    return clip_to_full_scale(resample_waveform(mono / peak if peak > MAX_FLOAT_PEAK else mono, sample_rate))


def resample_waveform(mono: np.ndarray, sample_rate: int) -> np.ndarray:
    """Resample `mono` from `sample_rate` to 16 kHz."""
    return mono if sample_rate == SAMPLE_RATE else soxr.resample(mono, sample_rate, SAMPLE_RATE)


def clip_to_full_scale(waveform: np.ndarray) -> np.ndarray:
    return np.clip(waveform, -1, _FULL_SCALE, dtype=np.float32)


def hash_waveform(mono: np.ndarray, sample_rate: int) -> str:
    """Return a 32-digit hash of `mono` and `sample_rate`, independent of file name, tags and lossless format."""
    hasher = hashlib.sha256(str(sample_rate).encode())
    hasher.update(np.ascontiguousarray(mono, dtype="<f4").data)
    return hasher.hexdigest()[:32]
