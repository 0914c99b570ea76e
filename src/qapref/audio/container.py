"""Opens a media container with FFmpeg, which receives only the file's bytes and can open no other file or URL.

FFmpeg tolerates truncation: it clamps the header's duration to the file size, and skips an incomplete Ogg page. For
some formats it is therefore given a false file size, so that its result reveals whether the file is truncated.
"""

import logging
import os
import stat
from pathlib import Path
from typing import Any, BinaryIO

import av

from qapref.audio.errors import UnusableAudioError

# Self-contained formats only: playlists and concatenation lists, which reference other files, are excluded.
_ALLOWED_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,g722,gsm,ircam,loas,matroska,mov,mp3,mpeg,mpegts,mxf,"
    "nistsphere,ogg,tta,voc,w64,wav,wv"
)
_SANDBOX_OPTIONS = {"format_whitelist": _ALLOWED_FORMATS, "protocol_whitelist": "none"}
_PCM_FORMATS = ("wav", "w64", "aiff", "au", "caf", "nistsphere")
_FORMATS_WITH_DURATION = ("wav", "aiff", "au", "caf", "nistsphere", "flac", "wv", "ape", "tta", "mov", "mp3", "avi")
_UNBOUNDED_SIZE_BYTES = 2**50
_PLACEHOLDER_SIZE_BYTES = 0x7F000000  # a header written to a pipe declares about this size, or more
_AVI_PLACEHOLDER_TICKS = 2**30
_LARGE_FILE_BYTES = 2**21
_ID3V1_TAG_BYTES = 128
MAX_OGG_PAGE_BYTES = 65_307

# FFmpeg's log records are captured and never printed. PyAV discards them unless a level is set.
if av.logging.get_level() is None:
    av.logging.set_level(av.logging.WARNING)
    logging.getLogger("libav").addHandler(logging.NullHandler())
av.logging.set_skip_repeated(False)


def has_ogg_checksum_error(log_records: list) -> bool:
    """Return whether FFmpeg's `log_records`, as (level, source, message), report a CRC mismatch in an Ogg page."""
    return any(source == "ogg" and "CRC" in text for _, source, text in log_records)


def open_regular_file(path: Path | str) -> BinaryIO:
    """Open `path` for unbuffered reading. Raise `UnusableAudioError` unless it is a non-empty regular file."""
    try:
        file_stat = os.stat(path)  # noqa: PTH116 (building a Path costs more than the call)
        if not stat.S_ISREG(file_stat.st_mode):
            raise UnusableAudioError(path, "not a regular file, or a directory that cannot be listed")
        if not file_stat.st_size:
            raise UnusableAudioError(path, "empty")
        return open(path, "rb", buffering=0)  # noqa: PTH123
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise UnusableAudioError(path, "missing") from error
    except OSError as error:
        raise UnusableAudioError(path, f"unreadable ({error.strerror})") from error


def is_decodable(stream: Any) -> bool:
    """Return whether FFmpeg has a decoder and a channel count for the PyAV audio `stream`."""
    return bool(stream.codec_context and stream.codec_context.channels)


class _FileView:
    """A read-only view of `file` from the byte `offset` on, followed by `padding_bytes` zero bytes.

    A seek to the end overstates the view's size by `size_excess` bytes.
    """

    def __init__(self, file: BinaryIO, offset: int, padding_bytes: int = 0, size_excess: int = 0) -> None:
        self.name = file.name
        self.size = os.fstat(file.fileno()).st_size - offset
        self._file = file
        self._offset = offset
        self._padding_bytes = padding_bytes
        self._size_excess = size_excess
        self._position = 0

    def read(self, byte_count: int) -> bytes:
        if self._position < self.size:
            data = self.read_at_position(self._position, byte_count)
        else:
            data = bytes(max(0, min(byte_count, self.size + self._padding_bytes - self._position)))
        self._position += len(data)
        return data

    def read_at_position(self, position: int, byte_count: int) -> bytes:
        """Return up to `byte_count` bytes of the file at `position` in the view, without moving the read position."""
        self._file.seek(self._offset + position)
        return self._file.read(byte_count)

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        reported_size = self.size + self._padding_bytes + self._size_excess
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: reported_size}[whence]
        self._position = max(0, origin + position)
        return self._position

    def tell(self) -> int:
        return self._position


class Container:
    """The media container that starts at the byte `offset` of `file`. Raises `av.FFmpegError` if it cannot be opened.

    `format` is FFmpeg's name of the demuxer, which is detected by default. The attribute `av` is the PyAV container.
    """

    def __init__(self, file: BinaryIO, offset: int = 0, format: str | None = None) -> None:
        self._file = file
        self.offset = offset
        self._trusts_header = True
        self.av: Any
        magic_bytes = _FileView(file, offset).read(12)
        if not format and magic_bytes.startswith(b"ID3"):  # FFmpeg skips an ID3 tag in every format except WAV
            tag_size = 10 + sum(byte << shift for byte, shift in zip(magic_bytes[6:10], (21, 14, 7, 0), strict=False))
            if _FileView(file, offset + tag_size).read(4) == b"RIFF":
                self.offset, magic_bytes = offset + tag_size, b"RIFF"
        has_ogg_suffix = str(file.name).lower().endswith((".ogg", ".oga", ".opus"))
        expected_format: str | None
        if format:
            expected_format = format
        elif magic_bytes.startswith(b"RI"):
            expected_format = "wav"
        else:
            expected_format = "ogg" if has_ogg_suffix else None
        try:
            self._open_input(expected_format, force_format=expected_format == "wav" or bool(format))
        except av.FFmpegError:
            if format or not expected_format:
                raise
            expected_format = None
            self._open_input(None)
        self.format = self.av.format.name.partition(",")[0]
        if self.format in ("wav", "ogg") and self.format != expected_format:
            self._reopen_input()
        if self.format == "wav" and self._has_undeclared_samples():
            self._trusts_header = False
            self._reopen_input()
        self._is_big_endian = magic_bytes.startswith(b"RIFX")

    def open_independent_copy(self) -> Container:
        """Return an independent container for the same bytes, positioned at its start."""
        return Container(self._file, self.offset, self.format)

    def open_concatenated_part(self, byte_offset: int) -> Container | None:
        """Return the concatenated container of the same format at `byte_offset` in this one, or None without audio."""
        try:
            next_part = (
                Container(self._file, self.offset + byte_offset, self.format) if byte_offset < self.view.size else None
            )
        except av.FFmpegError:
            return None
        return next_part if next_part and next_part.av.streams.audio else None

    def get_audio_stream(self, stream_index: int) -> Any:
        """Return the audio stream at `stream_index`, or the last one if there are fewer.

        A concatenated part may still list the streams of the previous part, so only its decodable streams count.
        """
        streams = self.av.streams.audio
        if self.offset:
            streams = [stream for stream in streams if is_decodable(stream)] or streams
        return streams[min(stream_index, len(streams) - 1)]

    def get_codec_context(self, stream: Any) -> Any:
        """Return the codec context for `stream`, with the correct byte order for a big-endian WAV.

        FFmpeg swaps the bytes of such a file's header, but not of its samples.
        """
        context = stream.codec_context
        if not (self._is_big_endian and context and context.name.endswith("le")):
            return context
        big_endian_context: Any = av.CodecContext.create(context.name.removesuffix("le") + "be", "r")
        big_endian_context.rate, big_endian_context.layout = context.rate, context.layout
        return big_endian_context

    def has_unreliable_duration(self, stream: Any) -> bool:
        """Return whether `stream` is GSM, ADPCM or similar in a PCM container, whose declared duration may be wrong."""
        return self.format in _PCM_FORMATS and not self.is_plain_pcm(stream)

    def is_plain_pcm(self, stream: Any) -> bool:
        return self.format in _PCM_FORMATS and stream.codec_context.name.startswith("pcm_")

    def get_declared_duration(self, stream: Any) -> float | None:
        """Return the duration of `stream` in seconds according to the header, or None if it declares none.

        For MP3 it may be an estimate: see `is_duration_estimated`.
        """
        duration_ticks = stream.frames if self.format == "caf" and self.is_plain_pcm(stream) else stream.duration
        if self.format == "avi":
            duration_ticks = 0 if stream.frames == _AVI_PLACEHOLDER_TICKS else stream.frames
        if self.format not in _FORMATS_WITH_DURATION or not duration_ticks or not self._trusts_header:
            return None
        seconds = float(duration_ticks * stream.time_base)
        if (
            self.format in _PCM_FORMATS
            and seconds * (stream.codec_context.bit_rate or 0) / 8 >= _PLACEHOLDER_SIZE_BYTES
        ):
            return None
        return seconds

    def find_audio_end_offset(self) -> int:
        """Return the byte offset of a trailing APE tag, or else the size of the container.

        FFmpeg misreads parts of the tag's cover art as MP3 or AAC frames.
        """
        for end in (self.view.size, self.view.size - _ID3V1_TAG_BYTES):
            footer = self.view.read_at_position(max(0, end - 32), 32)
            if footer.startswith(b"APETAGEX"):
                header_size = 32 if footer[23:24] >= b"\x80" else 0
                return end - int.from_bytes(footer[12:16], "little") - header_size
        return self.view.size

    def is_duration_estimated(self) -> bool:
        """Return whether FFmpeg estimated an MP3's duration from the file size, by reopening it with another size."""
        if self.format != "mp3":
            return False
        with av.open(_FileView(self._file, self.offset, size_excess=-64), "r", "mp3", _SANDBOX_OPTIONS) as reopened:
            return bool(reopened.duration != self.av.duration)

    def _reopen_input(self) -> None:
        self.av.close()
        self._open_input(self.format)

    def _open_input(self, format: str | None, *, force_format: bool = True) -> None:
        """Set `view` and `av` by opening the file as `format`, or as any allowed format if that is None.

        `force_format` skips probing, which takes longer than reading a short WAV. That demuxer rejects other formats.
        """
        options = _SANDBOX_OPTIONS | {"format_whitelist": format or _ALLOWED_FORMATS}
        padding_bytes = size_excess = 0
        if format == "wav":
            # Expose the header's unclamped duration, and disable probing for other codecs in the sample data.
            size_excess = _UNBOUNDED_SIZE_BYTES
            is_large = os.fstat(self._file.fileno()).st_size > _LARGE_FILE_BYTES
            options["max_size"] = "65536" if is_large else "0"  # larger packets are fewer, but slower to probe
            options |= {"probesize": "32", "max_probe_packets": "1", "ignore_length": str(int(not self._trusts_header))}
        elif format == "ogg":  # pad a truncated page, so that its checksum fails
            padding_bytes = MAX_OGG_PAGE_BYTES
            options |= {"probesize": "32"}
        self.view = _FileView(self._file, self.offset, padding_bytes, size_excess)
        with av.logging.Capture() as log_records:
            self.av = av.open(self.view, "r", format if force_format else None, options)
        self.has_initial_checksum_error = has_ogg_checksum_error(log_records)  # opening reads the first audio pages

    def _has_undeclared_samples(self) -> bool:
        """Return whether a WAV has more samples than its header declares, as after a recorder crashes.

        Trailing bytes count as samples unless they start with a name, as every RIFF chunk and tag does.
        """
        stream = next(iter(self.av.streams.audio), None)
        if not (stream and stream.codec_context and self.is_plain_pcm(stream) and stream.duration):
            return False
        declared_bytes = round(stream.duration * stream.time_base * stream.codec_context.bit_rate / 8)
        if self.view.size - declared_bytes < stream.codec_context.bit_rate / 8 / 10:
            return False
        view = _FileView(self._file, self.offset)
        with av.open(view, "r", "wav", _SANDBOX_OPTIONS) as reopened:
            view.seek((next(reopened.demux()).pos or 0) + declared_bytes)
        trailing_bytes = view.read(4096)
        return any(trailing_bytes) and not trailing_bytes.lstrip(b"\0")[:3].replace(b"_", b"a").isalnum()
