"""Verifies from its header that a PCM WAV file is complete, many times faster than FFmpeg opens it."""

import os
import re
import struct
from typing import NamedTuple

from qapref.audio.container import open_regular_file
from qapref.audio.decoder import VALID_SAMPLE_RATES, StreamInfo
from qapref.audio.errors import UnusableAudioError

# The canonical header of integer PCM, with or without FFmpeg's encoder tag.
_HEADER_PATTERN = re.compile(
    rb"RIFF(.{4})WAVEfmt \x10\0\0\0\x01\0(.{14})(?:LIST\x1a\0\0\0INFOISFT[\x0d\x0e]\0\0\0Lavf.{10})?data(.{4})",
    re.DOTALL,
)
_MAX_CHANNELS = 8


class PcmWavHeader(NamedTuple):
    """The subset of the `AudioStream` interface that range checks need. It cannot read samples."""

    path: str
    sample_rate: int
    seconds: float

    def get_info(self) -> StreamInfo:
        return StreamInfo(self.seconds, cut_short=False, joined=False)

    def close(self) -> None: ...


def parse_pcm_wav_header(path: str) -> PcmWavHeader | None:
    """Return the header of `path` if it is canonical PCM WAV, consistent with itself and with the file size.

    Return None for any other file, which FFmpeg must then check.
    """
    try:
        with open_regular_file(path) as file:
            header = _HEADER_PATTERN.match(file.read(128))
            file_size = os.fstat(file.fileno()).st_size
    except UnusableAudioError, OSError:
        return None
    if not header:
        return None
    riff_size, channel_count, sample_rate, byte_rate, block_align, bit_depth, data_size = struct.unpack(
        "<IHIIHHI", b"".join(header.groups())
    )
    is_standard = 0 < channel_count <= _MAX_CHANNELS and bit_depth in (16, 24, 32) and sample_rate in VALID_SAMPLE_RATES
    is_consistent = (
        block_align == channel_count * bit_depth // 8
        and byte_rate == block_align * sample_rate
        and riff_size == file_size - 8
        and data_size == file_size - header.end()
    )
    if not is_standard or not is_consistent or data_size % block_align:
        return None
    return PcmWavHeader(path, sample_rate, data_size / byte_rate)
