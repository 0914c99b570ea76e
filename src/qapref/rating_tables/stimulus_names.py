"""Extract audio file names from the URLs and markup that listening-test tools export."""

import re
from urllib.parse import unquote

import polars as pl

from qapref.audio.name_matching import AUDIO_SUFFIXES
from qapref.corpora.id_normalization import map_unique_values

AUDIO_SUFFIX_PATTERN = f"(?i)(?:{'|'.join(map(re.escape, AUDIO_SUFFIXES))})$"

_LIST_OR_AUDIO_ELEMENT = r'^\[["\']([^"\']+)["\']\]$|<(?:audio|source)\b[^>]*\bsrc=["\']([^"\']+)["\']'
_UPLOAD_PREFIX = r"^/data/upload/\d+/[0-9a-f]{8}-"  # Label Studio's prefix to an uploaded file


def extract_file_names(cells: pl.Series) -> pl.Series:
    r"""Return the file path in each of `cells`, which may be a URL, a one-element list or an HTML audio element.

    >>> cells = pl.Series(["https://x.org/my%20a.wav?sig=1", "/data/local-files/?d=b.wav", '["c.mp3"]'])
    >>> extract_file_names(cells).to_list()
    ['x.org/my a.wav', 'b.wav', 'c.mp3']
    """
    if not cells.str.contains(r"://|^/data/|^\[|<").any():
        return cells
    names = map_unique_values(cells, _extract_file_name)
    unprefixed_names = names.str.replace(_UPLOAD_PREFIX, "")
    return unprefixed_names if unprefixed_names.n_unique() == names.n_unique() else names


def _extract_file_name(cell: str) -> str:
    if match := re.search(_LIST_OR_AUDIO_ELEMENT, cell):
        cell = match[1] or match[2]
    if not re.match(r"\w\w+://|/data/(upload|local-files)/", cell):
        return cell
    path, *arguments = re.split(r"[?&#](?:\w+=)?", re.sub(r"^\w+://", "", cell))
    return next((unquote(part) for part in (path, *arguments) if re.search(AUDIO_SUFFIX_PATTERN, part)), cell)
