"""Format-specific detection of packet loss that FFmpeg skips silently."""

import re
from typing import Any, NamedTuple

import numpy as np

from qapref.audio.container import Container, has_ogg_checksum_error

_TAG_PATTERN = rb"ID3|TAG|APETAGEX|LYRICS"
_MP3_FRAME_START_PATTERN = re.compile(rb"\0*(\xff[\xe0-\xff]|" + _TAG_PATTERN + rb")")
_MAX_MP3_FRAME_BYTES = 2000
_TS_PACKET_SIZES = (188, 192, 204)  # bytes
_TS_SYNC_BYTE = 0x47
_MAX_READ_BYTES = 2**24


class PacketLoss(NamedTuple):
    start_seconds: float
    shifts_timestamps: bool  # the lost duration is unknown, so all later timestamps are too early


class PacketLossDetector:
    """Inspects the packets of the container `part` in order. This base class detects nothing.

    It serves the formats in which timestamps or errors reveal a loss. `byte_offset` is the last known packet position.
    """

    def __init__(self, part: Container) -> None:
        self._part = part
        self.byte_offset = 0
        self._pending_loss: PacketLoss | None = None

    def detect_loss(self, packet: Any, previous_end: float, has_gap: bool, log_records: list) -> PacketLoss | None:
        """Return the loss that precedes `packet`, or None.

        `previous_end` is the end of the previous packet in seconds, `has_gap` is true if the timestamps jump after it,
        and `log_records` are FFmpeg's records since then.
        """
        return None


class _OggLossDetector(PacketLossDetector):
    """Detects Ogg pages that FFmpeg drops for a failed checksum.

    The next page gets timestamps as if nothing were missing, and later pages get correct ones.
    """

    def detect_loss(self, packet: Any, previous_end: float, has_gap: bool, log_records: list) -> PacketLoss | None:
        is_first_packet = not self.byte_offset
        is_new_page = packet.pos != self.byte_offset
        self.byte_offset = packet.pos
        if is_first_packet and self._part.has_initial_checksum_error:
            return PacketLoss(previous_end, shifts_timestamps=True)
        loss = self._pending_loss
        if log_records and has_ogg_checksum_error(log_records):
            loss = self._pending_loss = loss or PacketLoss(previous_end, shifts_timestamps=False)
        elif is_new_page:
            self._pending_loss = None
        return loss


class _Mp3LossDetector(PacketLossDetector):
    """Detects invalid bytes between MP3 frames, which FFmpeg prepends to the following packet.

    The loss is reported one packet later, since invalid bytes after the last frame are no loss.
    """

    def detect_loss(self, packet: Any, previous_end: float, has_gap: bool, log_records: list) -> PacketLoss | None:
        has_invalid_bytes = packet.size > _MAX_MP3_FRAME_BYTES or (
            self.byte_offset and not _MP3_FRAME_START_PATTERN.match(packet)
        )
        loss = self._pending_loss
        self._pending_loss = PacketLoss(previous_end, shifts_timestamps=True) if has_invalid_bytes else None
        self.byte_offset = packet.pos
        return loss


class _AdtsLossDetector(PacketLossDetector):
    """Detects bytes between AAC (ADTS) frames, which FFmpeg drops and does not count in packet positions."""

    _next_offset: int | None = None

    def detect_loss(self, packet: Any, previous_end: float, has_gap: bool, log_records: list) -> PacketLoss | None:
        view = self._part.view
        frame = bytes(packet)
        skipped_bytes = b""
        expected_offset = packet.pos if self._next_offset is None else self._next_offset
        if view.read_at_position(expected_offset, len(frame)) != frame:
            for byte_count in (2**12, 2**18, _MAX_READ_BYTES):
                skipped_bytes, match, _ = view.read_at_position(expected_offset, byte_count).partition(frame)
                if match:
                    break
        is_lost = skipped_bytes and self._next_offset is not None and not re.match(_TAG_PATTERN, skipped_bytes)
        self.byte_offset = expected_offset + len(skipped_bytes)
        self._next_offset = self.byte_offset + len(frame)
        return PacketLoss(previous_end, shifts_timestamps=True) if is_lost else None


class _MpegTsLossDetector(PacketLossDetector):
    """Reports a timestamp gap as a loss unless the bytes across it are complete MPEG-TS packets."""

    def detect_loss(self, packet: Any, previous_end: float, has_gap: bool, log_records: list) -> PacketLoss | None:
        previous_offset, self.byte_offset = self.byte_offset, packet.pos or self.byte_offset
        if not (has_gap and 0 < previous_offset < self.byte_offset):
            return None
        gap_bytes = np.frombuffer(
            self._part.view.read_at_position(previous_offset, min(self.byte_offset - previous_offset, _MAX_READ_BYTES)),
            np.uint8,
        )
        for packet_size in _TS_PACKET_SIZES:
            ts_packets = gap_bytes[: len(gap_bytes) // packet_size * packet_size].reshape(-1, packet_size)
            if (self.byte_offset - previous_offset) % packet_size == 0 and (ts_packets == _TS_SYNC_BYTE).all(
                axis=0
            ).any():
                return None
        return PacketLoss(previous_end, shifts_timestamps=False)


def create_packet_loss_detector(part: Container) -> PacketLossDetector:
    """Return a new packet loss detector for the format of `part`."""
    detector_classes = {
        "ogg": _OggLossDetector,
        "mp3": _Mp3LossDetector,
        "aac": _AdtsLossDetector,
        "mpegts": _MpegTsLossDetector,
    }
    return detector_classes.get(part.format, PacketLossDetector)(part)
