"""The worker task of the segmentation stage: finds and measures the speech segments of one chunk.

Chunks are independent, so any process on any machine can take one. Features are extracted in a second pass, once the
level of the entire recording is known.
"""

from dataclasses import dataclass, field

import numpy as np

from qapref.audio.decoder import AudioStream, Interval
from qapref.audio.downmix import ChannelMix, downmix_to_mono
from qapref.audio.errors import NON_FINITE, UnusableAudioError
from qapref.audio.loading import (
    DECODING_LIBRARIES,
    MIN_CLIP_SECONDS,
    SAMPLE_RATE,
    AudioFile,
    clip_to_full_scale,
    hash_waveform,
    resample_and_limit_waveform,
    resample_waveform,
)
from qapref.audio.signatures import compute_signature
from qapref.retrieval.chunking import Chunk
from qapref.retrieval.segments import Segment
from qapref.speech.acoustic_statistics import contains_speech, measure_level_noise_and_treble, remove_digital_silence
from qapref.speech.segmentation import find_speech_segments, find_split_frame
from qapref.speech.vad import VAD_FRAME_SAMPLES, compute_speech_probability
from qapref.storage.source_hash import hash_code_and_dependencies

_BOUNDARY_SEARCH_SECONDS = 4  # how far the boundary of two chunks may move to fall in a pause
_WARM_UP_SECONDS = 1  # for the resampler and the detector
_ALIGNMENT_STEP = SAMPLE_RATE // 25  # in samples; at every common sample rate, a sample falls on each multiple


@dataclass
class ChunkSegments:
    """The segments of a chunk and its undecodable intervals, or else the `problem` that made it unusable."""

    chunk: Chunk
    segments: list[Segment] = field(default_factory=list)
    gaps: list[Interval] = field(default_factory=list)
    problem: str | None = None


def compute_segmentation_code_hash() -> str:
    """Return the code version of the segment cache. Feature vectors are keyed by audio, so they outlive it."""
    return hash_code_and_dependencies(__file__, "silero-vad", *DECODING_LIBRARIES)


def segment_chunk(chunk: Chunk) -> ChunkSegments:
    """Return the segments of `chunk`. Unusable audio gives a result with a `problem`, not an exception."""
    try:
        return _build_whole_track_segment(chunk) if chunk.is_unsegmented else _detect_speech_segments(chunk)
    except UnusableAudioError as error:
        _close_cached_stream()
        return ChunkSegments(chunk, problem=error.reason)


def read_unsegmented_track(chunk: Chunk) -> tuple[np.ndarray, int]:
    """Return the mono waveform and sample rate of the track of `chunk`, decoded exactly as a study's clip is."""
    with AudioFile([AudioStream(chunk.file, chunk.track)]) as audio_file:
        return audio_file.read(), audio_file.sample_rate


def read_segment_waveform(chunk: Chunk, first: int, last: int) -> np.ndarray:
    """Return the 16 kHz samples `first:last` of the track of `chunk`, not yet limited to full scale."""
    stream = _open_cached_stream(chunk)
    padded_first, padded_last = _widen_sample_range_for_resampling(first, last)
    sample_rate = stream.sample_rate
    channels = stream.read(padded_first * sample_rate // SAMPLE_RATE, padded_last * sample_rate // SAMPLE_RATE).channels
    waveform = resample_waveform(ChannelMix.from_channels(channels).apply(channels), sample_rate)
    return remove_digital_silence(waveform[first - padded_first : last - padded_first])


def _build_whole_track_segment(chunk: Chunk) -> ChunkSegments:
    """Return one segment that covers the entire track of `chunk`."""
    mono, sample_rate = read_unsegmented_track(chunk)
    waveform = resample_and_limit_waveform(mono, sample_rate)
    segment = Segment(
        start=0.0,
        end=len(mono) / sample_rate,
        fingerprint=hash_waveform(mono, sample_rate),
        signature=compute_signature(mono, sample_rate),
        speech=contains_speech(waveform, compute_speech_probability(waveform)),
        **measure_level_noise_and_treble(waveform)._asdict(),
    )
    return ChunkSegments(chunk, [segment])


def _detect_speech_segments(chunk: Chunk) -> ChunkSegments:
    """Run voice activity detection on `chunk`, and measure each speech segment that overlaps no undecodable gap."""
    stream = _open_cached_stream(chunk)
    sample_rate = stream.sample_rate
    margin_seconds = _BOUNDARY_SEARCH_SECONDS + 2 * _WARM_UP_SECONDS
    origin = int(max(0, chunk.start - margin_seconds))  # the time in the track at which `channels` starts
    read_end = chunk.end if chunk.is_last else chunk.end + margin_seconds
    channels, gaps = stream.read(origin * sample_rate, round(read_end * sample_rate))
    chunk_gaps = [gap for gap in gaps if chunk.start <= gap[0] and (chunk.is_last or gap[0] < chunk.end)]
    result = ChunkSegments(chunk, gaps=chunk_gaps)
    if channels.shape[1] < MIN_CLIP_SECONDS * sample_rate:
        return result

    # A nearly silent channel is kept: its speaker may say one word in three minutes.
    chunk_mix = ChannelMix.from_channels(channels, keep_silent=True)
    waveform = resample_waveform(chunk_mix.apply(channels), sample_rate)
    if not np.isfinite(waveform).all():
        raise UnusableAudioError(chunk.file, NON_FINITE)
    start_sample = _find_pause_near_chunk_boundary(waveform, chunk.start - origin) if chunk.start else 0
    end_sample = None if chunk.is_last else _find_pause_near_chunk_boundary(waveform, chunk.end - origin)
    probability = compute_speech_probability(waveform[start_sample:end_sample])

    for listed_frames, scored_frames in find_speech_segments(probability):
        first, last = (start_sample + frame * VAD_FRAME_SAMPLES for frame in scored_frames)
        scored_start, scored_end = origin + first / SAMPLE_RATE, origin + last / SAMPLE_RATE
        if any(gap_start < scored_end and gap_end > scored_start for gap_start, gap_end in gaps):
            continue
        padded_first, padded_last = _widen_sample_range_for_resampling(first, last)
        padded = channels[:, padded_first * sample_rate // SAMPLE_RATE : padded_last * sample_rate // SAMPLE_RATE]
        segment_mix = ChannelMix.from_channels(padded)
        samples = waveform[first:last]
        if segment_mix != chunk_mix or chunk_mix.reference_index is not None:
            remixed = resample_waveform(segment_mix.apply(padded), sample_rate)
            samples = remixed[first - padded_first : last - padded_first]
        scored_samples = remove_digital_silence(samples)
        is_too_short = len(scored_samples) < MIN_CLIP_SECONDS * SAMPLE_RATE
        if is_too_short or not contains_speech(samples, probability[slice(*scored_frames)]):
            continue
        start, end = (origin + (start_sample + frame * VAD_FRAME_SAMPLES) / SAMPLE_RATE for frame in listed_frames)
        batch_clip = channels[:, round((start - origin) * sample_rate) : round((end - origin) * sample_rate)]
        segment = Segment(
            start=start,
            end=end,
            first=origin * SAMPLE_RATE + first,
            last=origin * SAMPLE_RATE + last,
            fingerprint=hash_waveform(scored_samples, SAMPLE_RATE),
            signature=compute_signature(clip_to_full_scale(downmix_to_mono(batch_clip)), sample_rate),
            speech=True,
            **measure_level_noise_and_treble(scored_samples)._asdict(),
        )
        result.segments.append(segment)
    return result


def _widen_sample_range_for_resampling(first: int, last: int) -> tuple[int, int]:
    """Pad and align the 16 kHz range `first:last`, so that resampling it matches resampling its entire chunk."""
    return max(0, first // _ALIGNMENT_STEP - 1) * _ALIGNMENT_STEP, (last // _ALIGNMENT_STEP + 2) * _ALIGNMENT_STEP


def _find_pause_near_chunk_boundary(waveform: np.ndarray, seconds: float) -> int:
    """Return the index of a pause in the 16 kHz `waveform` near `seconds`, at which two chunks meet.

    Both chunks analyse the same window, so they agree on it.
    """
    window_start = round((seconds - _BOUNDARY_SEARCH_SECONDS - _WARM_UP_SECONDS) * SAMPLE_RATE)
    window_end = round((seconds + _BOUNDARY_SEARCH_SECONDS) * SAMPLE_RATE)
    warm_up_frames = _WARM_UP_SECONDS * SAMPLE_RATE // VAD_FRAME_SAMPLES
    probability = compute_speech_probability(waveform[window_start:window_end])[warm_up_frames:]
    if not len(probability):
        return window_start
    return window_start + VAD_FRAME_SAMPLES * (warm_up_frames + find_split_frame(probability))


_cached_streams: dict[tuple, AudioStream] = {}


def _open_cached_stream(chunk: Chunk) -> AudioStream:
    """Return the stream of `chunk`. The latest one stays open, because some formats seek by decoding from the start."""
    key = (chunk.file, chunk.file_identity, chunk.track, chunk.stream_info)
    if key not in _cached_streams:
        _close_cached_stream()
        _cached_streams[key] = AudioStream(chunk.file, chunk.track, chunk.stream_info)
    return _cached_streams[key]


def _close_cached_stream() -> None:
    if _cached_streams:
        _cached_streams.popitem()[1].close()
