"""Demuxes the packets of an audio stream onto one timeline, up to the end of the file, without decoding them.

Times are in seconds, as a player shows them. Concatenated files ("parts") are consecutive on the timeline. A timestamp
gap is a pause, unless the bytes there are corrupt, in which case it is packet loss.
"""

import math
import re
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import av

from qapref.audio.container import MAX_OGG_PAGE_BYTES, Container, has_ogg_checksum_error, is_decodable
from qapref.audio.corruption_detection import PacketLoss, create_packet_loss_detector

MAX_JITTER_SECONDS = 0.1  # browsers timestamp packets by the wall clock

_MIN_LOSS_SECONDS = 0.025  # Vorbis timestamps jitter by less
_READ_AHEAD_SECONDS = 2.0  # a demuxer reads ahead, so its warning precedes the timestamp gap
_MAX_PAUSE_SECONDS = 3600.0  # a larger gap is a clock reset
_EMBEDDED_ID3_PATTERN = re.compile(rb"(?!\xff).*?(ID3[\2-\4]\0)", re.DOTALL)
_MAX_PACKET_SECONDS = 60.0  # FFmpeg reports a duration of days for the last packet of a short Vorbis file
_MAX_RETRIES = 3


class TimedPacket(NamedTuple):
    """A PyAV packet with its start and end in seconds on the file's timeline."""

    packet: Any
    start: float
    end: float
    part: Container  # the concatenated part that contains the packet
    loss_start: float | None  # start time of the packet loss that ends at this packet, if any


class Demuxer:
    """One pass over the packets of the audio stream at `stream_index`, starting in the container `first_part`.

    `log_records` is the list that captures FFmpeg's warnings and errors. After a complete pass, `end` is the stream's
    duration in seconds, and `is_concatenated`, `is_truncated` and `timestamps_valid_until` are final.
    """

    def __init__(self, first_part: Container, stream_index: int, log_records: list) -> None:
        self.part = first_part
        self._stream_index = stream_index
        self._log_records = log_records
        self.end = 0.0
        self.is_concatenated = False
        self.is_truncated = False
        self.timestamps_valid_until = math.inf

    def iter_timed_packets(self, seek_seconds: float | None = None) -> Iterator[TimedPacket]:
        """Yield the packets from the start, or from about `seek_seconds`, which requires a file with a single part."""
        while next_part := (yield from self._iter_current_part_packets(seek_seconds)):
            self.part.av.close()
            self.part = next_part
            self.is_concatenated = True
            seek_seconds = None

    def _iter_current_part_packets(self, seek_seconds: float | None) -> Generator[TimedPacket, None, Container | None]:
        """Yield the packets of the current part. Return the next part, or else set `is_truncated` and return None."""
        part, log_records = self.part, self._log_records
        stream = part.get_audio_stream(self._stream_index)
        for container_stream in part.av.streams:
            container_stream.discard = (
                av.stream.Discard.default if container_stream is stream else av.stream.Discard.all
            )
        time_base_seconds = float(stream.time_base)
        part_start = self.end
        time_offset = part_start - (part.av.start_time or 0) / av.time_base
        if part.offset and part.format == "mpegts":  # its video may overlap the end of the previous part
            time_offset = part_start - (stream.start_time or 0) * time_base_seconds
        if seek_seconds is not None:
            part.av.seek(int((seek_seconds - time_offset) / time_base_seconds), stream=stream)
        is_ogg, is_mp3, is_flac, is_adts = (part.format == name for name in ("ogg", "mp3", "flac", "aac"))
        previous_packet = None
        max_packet_seconds = 0.0
        log_offset = len(log_records)
        warning_time: float | None = None  # start of the latest run of demuxer warnings or corrupt packets
        detector = create_packet_loss_detector(part)
        previously_valid_until = self.timestamps_valid_until
        corrupt_packet_time = -math.inf
        audio_end_offset = part.find_audio_end_offset() if is_mp3 or is_adts else math.inf
        for packet in _demux_with_retries(part, stream):
            has_warning = packet is None or len(log_records) > log_offset or packet.is_corrupt
            if has_warning and (warning_time is None or self.end - warning_time > _READ_AHEAD_SECONDS):
                warning_time = self.end
            new_records = log_records[log_offset:]
            if (
                is_ogg
                and previous_packet
                and _is_ogg_link_boundary(packet, previous_packet, new_records)
                and (link := _open_next_ogg_link(part, previous_packet))
            ):
                link.has_initial_checksum_error |= has_ogg_checksum_error(new_records)
                return link
            if packet is None:
                continue
            if (
                is_mp3
                and packet.pos < audio_end_offset
                and (tag := _EMBEDDED_ID3_PATTERN.match(packet))
                and (next_part := part.open_concatenated_part(packet.pos + tag.start(1)))
            ):
                return next_part
            start = self.end if packet.pts is None else packet.pts * time_base_seconds + time_offset
            gap = start - self.end if previous_packet else 0.0
            if not -MAX_JITTER_SECONDS < gap < _MAX_PAUSE_SECONDS:
                time_offset -= gap
                start, gap = self.end, 0.0
                self.is_concatenated = True
            loss = detector.detect_loss(packet, self.end, gap > _MIN_LOSS_SECONDS, log_records[log_offset:])
            if detector.byte_offset >= audio_end_offset:
                break
            if loss and loss.shifts_timestamps:
                self.timestamps_valid_until = min(self.timestamps_valid_until, loss.start_seconds)
            elif is_flac and gap > time_base_seconds:
                loss = PacketLoss(self.end, shifts_timestamps=False)
            elif (
                gap > _MIN_LOSS_SECONDS and warning_time is not None and self.end - warning_time <= _READ_AHEAD_SECONDS
            ):
                loss = loss or PacketLoss(warning_time, shifts_timestamps=False)
            has_rate_change = (
                is_adts
                and previous_packet
                and not loss
                and _get_adts_rate_bits(packet) != _get_adts_rate_bits(previous_packet)
            )
            if has_rate_change and (next_part := part.open_concatenated_part(detector.byte_offset)):
                return next_part
            if packet.is_corrupt:
                corrupt_packet_time = start
            packet_seconds = (packet.duration or 0) * time_base_seconds
            if packet_seconds >= _MAX_PACKET_SECONDS:
                packet_seconds = 0.0
            previous_packet = packet
            max_packet_seconds = max(max_packet_seconds, packet_seconds)
            self.end = start + packet_seconds
            yield TimedPacket(packet, start, self.end, part, loss.start_seconds if loss else None)
            log_offset = len(log_records)
        has_trailing_error = _has_error_log_record(log_records[log_offset:])
        ends_in_partial_packet = self.end - corrupt_packet_time < 2 * max_packet_seconds
        if previous_packet and part.format == "wav" and (next_part := _open_concatenated_wav(part, previous_packet)):
            return next_part
        if part.format == "mpegts" and (
            next_part := _open_next_mpegts_program(part, detector.byte_offset, self._stream_index)
        ):
            return next_part
        demuxed_seconds = self.end - (min(part_start, time_offset) if part.format == "mov" else part_start)
        declared_seconds = part.get_declared_duration(stream)
        has_exact_duration = is_flac or (declared_seconds is not None and part.is_plain_pcm(stream))
        tolerance_seconds = 0.01 + (0 if has_exact_duration else 2 * max_packet_seconds)
        if declared_seconds is None:
            ends_with_failed_read = part.format in ("wav", "caf")
            self.is_truncated = has_trailing_error or (ends_in_partial_packet and not ends_with_failed_read)
        elif declared_seconds - demuxed_seconds > tolerance_seconds:
            if part.has_unreliable_duration(stream):
                self.is_truncated = corrupt_packet_time > -math.inf
            else:
                self.is_truncated = not part.is_duration_estimated()
        elif (
            is_mp3
            and self.timestamps_valid_until < previously_valid_until
            and demuxed_seconds - declared_seconds < 1
            and not part.is_duration_estimated()
        ):
            self.timestamps_valid_until = previously_valid_until  # every frame that the header declares is present
        return None


def _has_error_log_record(log_records: list) -> bool:
    return any(level <= av.logging.ERROR for level, *_ in log_records)


def _demux_with_retries(part: Container, stream: Any) -> Iterator[Any]:
    """Yield the non-empty packets of `stream`, and None for each error. Retry while the read position advances."""
    failure_count = 0
    byte_offset = -1
    while failure_count < _MAX_RETRIES:
        try:
            yield from (packet for packet in part.av.demux(stream) if packet.size)
            return
        except av.FFmpegError:
            failure_count = failure_count + 1 if part.view.tell() == byte_offset else 0
            byte_offset = part.view.tell()
            yield None
            if part.format == "ogg" and byte_offset >= part.view.size + MAX_OGG_PAGE_BYTES:
                return


def _is_ogg_link_boundary(packet: Any, previous_packet: Any, log_records: list) -> bool:
    """Return whether a link of a chained Ogg file ends before `packet`, which is None after a demuxer error.

    A link starts on a new page, which is much faster to test than the presence of new tags.
    """
    if packet is None:
        return _has_error_log_record(log_records)
    return packet.pos != previous_packet.pos and bool(packet.has_sidedata("strings_metadata"))


def _open_next_ogg_link(part: Container, previous_packet: Any) -> Container | None:
    """Open the link of a chained Ogg file after `previous_packet` as a new container, or return None.

    FFmpeg cannot follow a change of codec, sample rate or channels. It skips to the next page by itself; later offsets
    are tried in case `previous_packet` extends into that page.
    """
    for extra_offset in range(0, 2**16, 256):
        if link := part.open_concatenated_part(previous_packet.pos + 1 + extra_offset):
            return link
    return None


def _get_adts_rate_bits(packet: Any) -> bytes:
    """Return the sample rate bits of an ADTS frame header. FFmpeg times all frames by those of the first frame."""
    return bytes(byte & 0x3C for byte in memoryview(packet)[2:3])


def _open_next_mpegts_program(part: Container, last_packet_offset: int, stream_index: int) -> Container | None:
    """Open the part after `last_packet_offset` if the audio continues there under a new PID, or return None.

    FFmpeg lists such a continuation as an extra stream without codec parameters.
    """
    decodable_ids = [stream.id for stream in part.av.streams.audio if is_decodable(stream)]
    if len(decodable_ids) == len(part.av.streams.audio) or not last_packet_offset:
        return None
    if not (next_part := part.open_concatenated_part(last_packet_offset + 1)):
        return None
    next_stream = next_part.get_audio_stream(stream_index)
    return next_part if is_decodable(next_stream) and next_stream.id not in decodable_ids else None


def _open_concatenated_wav(part: Container, previous_packet: Any) -> Container | None:
    """Open the WAV file that is concatenated after `previous_packet` and its pad byte, or return None."""
    end_offset = (previous_packet.pos or 0) + previous_packet.size
    return part.open_concatenated_part(end_offset + end_offset % 2)
