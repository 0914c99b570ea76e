"""Decodes an audio stream, or any segment of it, without keeping the rest in memory.

A segment's samples do not depend on earlier reads. For a lossless codec they equal those of a complete decode.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby, takewhile
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple, Self

import av
import numpy as np
import soxr

from qapref.audio.container import Container, is_decodable, open_regular_file
from qapref.audio.demuxer import MAX_JITTER_SECONDS, Demuxer, TimedPacket
from qapref.audio.downmix import downmix_to_mono
from qapref.audio.errors import DAMAGED, UnusableAudioError

VALID_SAMPLE_RATES = range(1_000, 1_000_001)
_PRE_ROLL_SECONDS = 0.5  # a lossy decoder needs earlier packets to converge
_MAX_UNDECODABLE_START_SECONDS = 0.25  # a captured broadcast may start with undecodable packets
_MIN_SEEK_SECONDS = 20.0  # over a shorter distance, sequential reading is faster
_EXACT_SEEK_FORMATS = ("mov", "flac", "matroska")
_BLOCK_SAMPLES = 1 << 15  # fits in the CPU cache
_ALIGNMENT_FRAME_COUNT = 32
_SECONDARY_DISPOSITIONS = (
    av.stream.Disposition.comment | av.stream.Disposition.dub | av.stream.Disposition.visual_impaired
)

Interval = tuple[float, float]
_SampleBlock = tuple[int, np.ndarray]  # sample offset, and float32 [channels, samples]


class StreamInfo(NamedTuple):
    """The measured duration and integrity of an audio stream. The field names are keys in stored search results."""

    seconds: float
    cut_short: bool  # the file is truncated
    joined: bool  # the file is a concatenation of several, so seeking by timestamp is impossible
    timed_until: float = math.inf  # seconds; later timestamps are too early, after a loss of unknown duration


class DecodedSegment(NamedTuple):
    channels: np.ndarray  # float32 [channels, samples]; a pause in the timestamps is zeros
    damage: list[Interval]  # intervals of packet loss or decoding errors, in seconds


class AudioStream:
    """A decoder for one audio stream of the file at `path`. It is not thread-safe, and raises `UnusableAudioError`.

    `number` selects the stream, counted from 1; the default is the first decodable one. `stream_info`, an earlier
    result of `get_info` for the same file, saves a pass over the packets.

    `stream_count` is the number of audio streams in the file, `decodable_numbers` lists those that can be decoded, and
    `main_program_numbers` those that are meant to be played together.
    """

    def __init__(self, path: Path | str, number: int | None = None, stream_info: StreamInfo | None = None) -> None:
        self.path = path
        self._file = open_regular_file(path)
        self._stream_info = stream_info
        self._log_capture = av.logging.Capture()
        self._demuxer: Demuxer | None = None
        self._pending_packets: Iterator[TimedPacket] = iter(())
        self._packet_buffer: deque[TimedPacket] = deque()
        self._buffer_start = math.inf
        self._time_offset = math.nan
        self._lossless_decoder: Any = None
        try:
            with self._convert_errors_to_unusable_audio("unreadable (not a known audio format, truncated or damaged)"):
                self._first_part = Container(self._file)
                self._select_stream(number)
        except UnusableAudioError as error:
            self._file.seek(0)
            is_lfs_pointer = self._file.read(23) == b"version https://git-lfs"
            self._file.close()
            if is_lfs_pointer:
                raise UnusableAudioError(path, "a Git LFS pointer, not audio (run `git lfs pull`)") from error
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pending_packets = iter(())
        (self._demuxer.part if self._demuxer else self._first_part).av.close()
        self._file.close()

    def get_info(self) -> StreamInfo:
        """Return the stream's duration and integrity flags, measured once from its packets.

        A header may omit the duration, estimate it, or cover only the first concatenated part.
        """
        if self._stream_info is None:
            with self._convert_errors_to_unusable_audio(DAMAGED):
                # A stream over `min_seek_duration` seconds is measured by seeking to its last `tail_seconds`.
                min_seek_duration, tail_seconds = (1, 0.1) if self._is_pcm else (60, 1)
                can_skip = self._is_pcm or self.format == "mov"
                seek_seconds = None
                if can_skip and self._declared_seconds and self._declared_seconds > min_seek_duration:
                    seek_seconds = self._declared_seconds - tail_seconds
                if not deque(self._start_packet_iterator(seek_seconds), maxlen=1) and seek_seconds:
                    deque(self._start_packet_iterator(), maxlen=0)
            self._stream_info = self._build_stream_info()
        return self._stream_info

    def decode_all_samples(self, max_seconds: float) -> DecodedSegment | None:
        """Decode the whole stream and cache its `StreamInfo`. Return None if it is longer than `max_seconds`."""
        damage: list[Interval] = []
        with self._convert_errors_to_unusable_audio(DAMAGED):
            packets = takewhile(
                lambda timed_packet: timed_packet.start <= max_seconds + 1, self._start_packet_iterator()
            )
            blocks = list(self._decode_blocks(packets, damage, use_part_decoder=True))
        if self._demuxer and self._demuxer.end > max_seconds + 1:
            return None
        self._stream_info = self._build_stream_info()
        start_sample = blocks[0][0] if blocks and abs(blocks[0][0]) < MAX_JITTER_SECONDS * self.sample_rate else 0
        end_sample = max((sample_offset + block.shape[1] for sample_offset, block in blocks), default=0)
        if end_sample - start_sample > max_seconds * self.sample_rate:
            return None
        channels, _ = self._copy_blocks_into_array(blocks, start_sample, end_sample)
        return DecodedSegment(channels, damage)

    def read(self, start_sample: int, end_sample: int) -> DecodedSegment:
        """Decode the samples in [`start_sample`, `end_sample`), or fewer at the end of the stream.

        Successive reads are fastest in ascending order.
        """
        self.get_info()
        damage: list[Interval] = []
        with self._convert_errors_to_unusable_audio(DAMAGED):
            time_offset = self._get_first_sample_time()
            start_sample += round(time_offset * self.sample_rate)
            end_sample += round(time_offset * self.sample_rate)
            start, end = start_sample / self.sample_rate, end_sample / self.sample_rate
            packets = self._iter_packets_between(
                start - (0.01 if self._is_lossless else _PRE_ROLL_SECONDS), end + MAX_JITTER_SECONDS
            )
            blocks = self._decode_blocks(packets, damage)
            channels, filled_count = self._copy_blocks_into_array(blocks, start_sample, end_sample)
        if not self._has_buffered_packet_after(end):
            channels = channels[:, :filled_count]
        overlapping_damage = [
            (loss_start - time_offset, loss_end - time_offset)
            for loss_start, loss_end in damage
            if loss_start < end and loss_end >= start
        ]
        return DecodedSegment(channels, overlapping_damage)

    def _select_stream(self, number: int | None) -> None:
        """Select the stream `number`, or else the first decodable one, and set the attributes that describe it."""
        streams = self._first_part.av.streams.audio
        decodable_streams = {position: stream for position, stream in enumerate(streams, 1) if is_decodable(stream)}
        self.number = number or next(iter(decodable_streams), 0)
        if self.number not in decodable_streams:
            raise UnusableAudioError(self.path, "without a sound track that can be decoded")
        stream = decodable_streams[self.number]
        self.stream_count = len(streams)
        self.sample_rate = stream.codec_context.rate
        self._channel_count = stream.codec_context.channels
        if self.sample_rate not in VALID_SAMPLE_RATES:
            raise UnusableAudioError(self.path, f"damaged (a sampling rate of {self.sample_rate} Hz)")
        self.decodable_numbers = list(decodable_streams)
        main_stream = self._first_part.av.streams.best("audio") if len(decodable_streams) > 1 else stream
        self.main_program_numbers = [
            position
            for position, candidate in decodable_streams.items()
            if _belongs_to_main_program(candidate, main_stream)
        ] or [self.number]
        self.format = self._first_part.format
        self.codec = stream.codec_context.codec.canonical_name
        self._is_lossless = self.codec.startswith("pcm_") or self.codec in ("flac", "alac", "wavpack", "tta")
        self._is_pcm = self._first_part.is_plain_pcm(stream)
        self._is_seekable = self._is_pcm or self.format in _EXACT_SEEK_FORMATS
        self._declared_seconds = self._first_part.get_declared_duration(stream)

    def _build_stream_info(self) -> StreamInfo:
        """Return the `StreamInfo` of the completed demuxer pass, without the codec's end padding."""
        assert self._demuxer
        demuxer = self._demuxer
        seconds = max(0.0, demuxer.end)
        declared_seconds = self._declared_seconds or math.inf
        is_padding = not demuxer.is_concatenated and 0 < seconds - declared_seconds < MAX_JITTER_SECONDS
        return StreamInfo(
            seconds=declared_seconds if is_padding else seconds,
            cut_short=demuxer.is_truncated,
            joined=demuxer.is_concatenated,
            timed_until=demuxer.timestamps_valid_until,
        )

    def _start_packet_iterator(self, seek_seconds: float | None = None) -> Iterator[TimedPacket]:
        """Start a new pass over the packets, from `seek_seconds` or else from the start.

        Not every format can seek to its first packet, so a pass from the start opens a new container.
        """
        self._pending_packets = iter(())
        self._buffer_start = math.inf
        self._packet_buffer.clear()
        if self._demuxer and (seek_seconds is None or self._demuxer.part is not self._first_part):
            self._demuxer.part.av.close()
            self._first_part = self._first_part.open_independent_copy()
        self._demuxer = Demuxer(self._first_part, self.number - 1, self._log_capture.logs)
        return self._demuxer.iter_timed_packets(seek_seconds)

    def _get_first_sample_time(self) -> float:
        """Return the timestamp of the first decoded sample in seconds, or 0 if it exceeds `MAX_JITTER_SECONDS`.

        The container's own start time is rounded, and may or may not include the codec delay.
        """
        if math.isnan(self._time_offset):
            first_packets = takewhile(
                lambda timed_packet: timed_packet.start < 1, () if self._is_lossless else self._start_packet_iterator()
            )
            sample_offset, _ = next(self._decode_blocks(first_packets, [], use_part_decoder=True), (0, None))
            self._time_offset = (
                sample_offset / self.sample_rate if abs(sample_offset) < MAX_JITTER_SECONDS * self.sample_rate else 0.0
            )
        return self._time_offset

    def _iter_packets_between(self, start: float, end: float) -> Iterator[TimedPacket]:
        """Yield and buffer the packets from the last that starts by `start` to the first after `end`, in seconds."""
        packet_buffer = self._packet_buffer
        can_seek = self._is_seekable and not self.get_info().joined and start > _MIN_SEEK_SECONDS
        is_far_ahead = packet_buffer and start > packet_buffer[-1].end + _MIN_SEEK_SECONDS
        if start < self._buffer_start or (can_seek and is_far_ahead):
            self._pending_packets = self._seek_packets(start) if can_seek else self._start_packet_iterator()
        self._buffer_start = start
        while len(packet_buffer) > 1 and packet_buffer[1].start <= start:
            packet_buffer.popleft()
        while not packet_buffer or packet_buffer[-1].start <= end:
            if (timed_packet := next(self._pending_packets, None)) is None:
                break
            if timed_packet.start <= start:
                packet_buffer.clear()
            packet_buffer.append(timed_packet)
        for timed_packet in packet_buffer:
            yield timed_packet
            if timed_packet.start > end:
                return

    def _seek_packets(self, start: float) -> Iterator[TimedPacket]:
        """Return packets from `start` seconds or earlier. If the seek fails or overshoots, read from the beginning."""
        try:
            packets = self._start_packet_iterator(start - MAX_JITTER_SECONDS)
            if (first_packet := next(packets, None)) and first_packet.start <= start:
                return chain([first_packet], packets)
        except av.FFmpegError:
            pass
        return self._start_packet_iterator()

    def _has_buffered_packet_after(self, seconds: float) -> bool:
        return bool(self._packet_buffer) and self._packet_buffer[-1].start > seconds

    def _decode_blocks(
        self, packets: Iterable[TimedPacket], damage: list[Interval], *, use_part_decoder: bool = False
    ) -> Iterator[_SampleBlock]:
        """Decode `packets` into sample blocks, and append the intervals of lost audio to `damage`.

        Timestamps position only the first block after each gap. Later offsets come from counting samples.
        """
        for part, part_packets in groupby(packets, lambda timed_packet: timed_packet.part):
            frame_buffer = None
            for seconds, frame, is_after_loss in self._decode_frames(part, part_packets, damage, use_part_decoder):
                if frame_buffer is None or is_after_loss or not frame_buffer.try_append_frame(seconds, frame):
                    if frame_buffer:
                        yield from frame_buffer.drain_samples(self.sample_rate)
                    frame_buffer = _FrameBuffer(seconds, frame, self._is_lossless)
                if frame_buffer.buffered_sample_count >= _BLOCK_SAMPLES and frame.rate == self.sample_rate:
                    yield from frame_buffer.drain_samples(self.sample_rate)
            if frame_buffer:
                yield from frame_buffer.drain_samples(self.sample_rate)

    def _decode_frames(
        self, part: Container, packets: Iterable[TimedPacket], damage: list[Interval], use_part_decoder: bool
    ) -> Iterator[tuple[float, Any, bool]]:
        """Yield (start in seconds, frame, whether a loss precedes it) for the `packets` of `part`.

        Append the intervals of packet loss and of decoding errors to `damage`.
        """
        decoder, time_base_seconds = self._get_fresh_decoder_and_time_base(part, use_part_decoder)
        failed_interval: Interval | None = None
        first_packet_start = None
        pts_origin = 0.0
        has_decoded_frame = is_after_loss = False
        for packet, start, end, _, loss_start in packets:
            first_packet_start = start if first_packet_start is None else first_packet_start
            if loss_start is not None:
                damage.append((loss_start, start))
                is_after_loss = True
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError:
                if (
                    has_decoded_frame
                    or self._is_lossless
                    or start - first_packet_start > _MAX_UNDECODABLE_START_SECONDS
                ):
                    failed_interval = (failed_interval[0] if failed_interval else start, end)
                continue
            if failed_interval:
                damage.append(failed_interval)
                failed_interval, is_after_loss = None, True
            pts_origin = start - (packet.pts or 0) * time_base_seconds
            for frame in frames:
                yield start if frame.pts is None else pts_origin + frame.pts * time_base_seconds, frame, is_after_loss
                has_decoded_frame, is_after_loss = True, False
        if failed_interval and not self._is_trailing_non_audio(failed_interval):
            damage.append(failed_interval)
        try:
            yield from (
                (pts_origin + (frame.pts or 0) * time_base_seconds, frame, False) for frame in decoder.decode(None)
            )
        except av.FFmpegError:
            return

    def _is_trailing_non_audio(self, failed_interval: Interval) -> bool:
        """Return whether `failed_interval` is only a tag after the last MP3 frame, or a stray byte after PCM data."""
        assert self._demuxer
        return (
            (self.format == "mp3" or self.codec.startswith("pcm_"))
            and failed_interval[1] >= self._demuxer.end
            and not self._has_buffered_packet_after(failed_interval[1])
        )

    def _get_fresh_decoder_and_time_base(self, part: Container, use_part_decoder: bool) -> tuple[Any, float]:
        """Return a decoder in its initial state for `part`, and the stream's time base in seconds.

        A lossy decoder keeps state, such as its noise generator, through a flush. It is therefore taken from a new
        container, unless `use_part_decoder` declares the decoder of `part` unused.
        """
        if self._is_lossless and part.offset == 0 and self._lossless_decoder:
            self._lossless_decoder[0].flush_buffers()
            return self._lossless_decoder
        source = part if use_part_decoder else part.open_independent_copy()
        stream = source.get_audio_stream(self.number - 1)
        if (decoder := source.get_codec_context(stream)) is None:
            raise UnusableAudioError(self.path, DAMAGED)
        decoder.thread_count = 1
        decoder_and_time_base = decoder, float(stream.time_base)
        if self._is_lossless:
            decoder.options = {"err_detect": "crccheck+explode"}
            if part.offset == 0:
                self._lossless_decoder = decoder_and_time_base
        if not use_part_decoder:
            source.av.close()
        return decoder_and_time_base

    def _copy_blocks_into_array(
        self, blocks: Iterable[_SampleBlock], start_sample: int, end_sample: int
    ) -> tuple[np.ndarray, int]:
        """Copy `blocks` into float32 [channels, samples] for [`start_sample`, `end_sample`), with zeros in gaps.

        Return that array, and the index after the last sample that a block filled.
        """
        channels = np.zeros((self._channel_count, max(0, end_sample - start_sample)), np.float32)
        filled_count = 0
        for sample_offset, block in blocks:
            overlap_start = max(start_sample, sample_offset)
            overlap_end = min(end_sample, sample_offset + block.shape[1])
            if overlap_start < overlap_end:
                overlap = block[:, overlap_start - sample_offset : overlap_end - sample_offset]
                channels[:, overlap_start - start_sample : overlap_end - start_sample] = (
                    overlap if len(block) == len(channels) else downmix_to_mono(overlap)
                )
                filled_count = max(filled_count, overlap_end - start_sample)
        return channels, filled_count

    @contextmanager
    def _convert_errors_to_unusable_audio(self, reason: str) -> Iterator[None]:
        """Capture FFmpeg's log, and raise its errors as `UnusableAudioError` with `reason`. I/O errors keep theirs."""
        try:
            with self._log_capture:
                yield
        except (av.FFmpegError, MemoryError) as error:
            raise UnusableAudioError(self.path, reason) from error
        except OSError as error:
            raise UnusableAudioError(self.path, f"unreadable ({error.strerror})") from error


class _FrameBuffer:
    """A FIFO of contiguous frames with one sample rate and channel layout, starting with `frame` at `seconds`."""

    def __init__(self, seconds: float, frame: Any, is_lossless: bool) -> None:
        self._sample_rate = frame.rate
        self._frame_size = frame.samples
        self._is_lossless = is_lossless
        self._fifo = av.AudioFifo()
        self._total_sample_count = 0
        self.buffered_sample_count = 0
        self._implied_starts: list[float] = []  # the buffer's start time according to each of the first frames
        self._sample_offset: int | None = None
        self._start_seconds = seconds
        self.try_append_frame(seconds, frame)

    def try_append_frame(self, seconds: float, frame: Any) -> bool:
        """Append `frame`, which starts at `seconds`. Return False instead if it follows a gap or has another format."""
        implied_start = seconds - self._total_sample_count / self._sample_rate
        if implied_start - self._start_seconds > MAX_JITTER_SECONDS:
            return False
        frame.pts = None
        try:
            self._fifo.write(frame)
        except ValueError:  # the sample rate or the channel layout changed
            return False
        if len(self._implied_starts) < _ALIGNMENT_FRAME_COUNT:
            self._implied_starts.append(implied_start)
        self._total_sample_count += frame.samples
        self.buffered_sample_count += frame.samples
        return True

    def drain_samples(self, sample_rate: int) -> Iterator[_SampleBlock]:
        """Empty the buffer, and yield its samples at `sample_rate` as one block, if there are any."""
        if (frame := self._fifo.read()) is None:
            return
        block = _convert_frame_to_float32(frame)
        self.buffered_sample_count = 0
        if self._sample_rate != sample_rate:
            block = soxr.resample(block.T, self._sample_rate, sample_rate).T
        if self._sample_offset is None:
            self._sample_offset = round(median_low(self._implied_starts) * sample_rate)
            frame_aligned_offset = round(self._sample_offset / self._frame_size) * self._frame_size
            if (
                self._is_lossless
                and self._has_rounded_timestamps()
                and abs(frame_aligned_offset - self._sample_offset) <= sample_rate / 1000
            ):
                self._sample_offset = frame_aligned_offset
        yield self._sample_offset, block
        self._sample_offset += block.shape[1]

    def _has_rounded_timestamps(self) -> bool:
        """Return whether the timestamps vary by over half a sample, as when Matroska rounds them to milliseconds."""
        return (max(self._implied_starts) - min(self._implied_starts)) * self._sample_rate > 0.5


def _belongs_to_main_program(stream: Any, main_stream: Any) -> bool:
    """Return whether `stream` is played with `main_stream`: it is no other language, commentary or description."""
    has_same_language = stream.language in (main_stream.language, None, "und")
    return stream is main_stream or (has_same_language and not stream.disposition & _SECONDARY_DISPOSITIONS)


def _convert_frame_to_float32(frame: Any) -> np.ndarray:
    """Return the samples of the PyAV `frame` as float32 [channels, samples], with integers scaled to ±1."""
    raw_samples = frame.to_ndarray()
    raw_samples = raw_samples if frame.format.is_planar else raw_samples.reshape(frame.samples, -1).T
    if raw_samples.dtype.kind == "u":
        raw_samples = (raw_samples ^ 128).view(np.int8)
    with np.errstate(all="ignore"):
        samples = raw_samples.astype(np.float32, order="C", copy=False)
    if raw_samples.dtype.kind == "i":
        samples *= np.float32(2.0 ** (1 - 8 * raw_samples.itemsize))
    return samples
