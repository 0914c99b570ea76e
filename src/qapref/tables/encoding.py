"""Reads label files as text, with encoding detection."""

import re
from pathlib import Path

import chardet

from qapref.errors import QaprefError

MAX_FILE_BYTES = 1_000_000_000

# Without this restriction, chardet detects Western text with a few accents as Baltic or Central European.
_CANDIDATE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_NON_WESTERN_PATTERN = re.compile(rb"[\xc0-\xff]{3}|[\x80-\xff]{4}")  # too many consecutive accents for a Western word


class UnsupportedEncodingError(QaprefError):
    """A file's detected encoding is neither Unicode nor Windows-1252."""


def read_validated_file_bytes(path: Path) -> bytes:
    """Return the content of `path`. Raise `QaprefError` if it is missing, too large or a Git LFS pointer."""
    if not path.is_file():
        raise QaprefError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Correct the path.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise QaprefError(f"{path} is over the limit of {MAX_FILE_BYTES / 1e9:g} GB. Save it as Parquet, or split it.")
    data = path.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise QaprefError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return data


def decode_text_file(path: Path, encoding: str | None = None) -> tuple[str, str]:
    """Return the text of `path` with normalized line endings, and its `encoding`, which is detected by default."""
    data = read_validated_file_bytes(path)
    suggestion = "Save it as CSV in UTF-8, or give its `encoding`."
    codec = encoding or _detect_encoding(data)
    if not codec or (not encoding and codec == "Windows-1252" and _NON_WESTERN_PATTERN.search(data)):
        raise UnsupportedEncodingError(f"{path} is not a text file in Unicode or Windows-1252. {suggestion}")
    try:
        text = data.decode(codec).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise QaprefError(f"{path}, line {line_number} is not {codec}. {suggestion}") from None
    if "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise QaprefError(
            f"{path}, line {line_number} holds a NUL character, so it is damaged or not text. Save it again."
        )
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text, codec


def read_text_with_detected_encoding(path: Path) -> str:
    return decode_text_file(path)[0]


def read_first_line(path: Path) -> str:
    """Return the first non-blank line in the first 1,024 bytes of `path`, or "" if the file is not text."""
    with path.open("rb") as file:
        data = file.read(1024)
    encoding = _detect_encoding(data)
    return data.decode(encoding, errors="replace").lstrip().partition("\n")[0] if encoding else ""


def _detect_encoding(data: bytes) -> str | None:
    return chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_CANDIDATE_ENCODINGS)["encoding"]
