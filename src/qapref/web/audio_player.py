"""Audio sources for the `player` macro in player.html."""

import base64
import io
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np
import soundfile

_SUFFIXES_WITHOUT_SEEK_INDEX = (".mp3", ".mp2", ".aac")


@dataclass(frozen=True)
class AudioSource:
    """The URLs of a clip in order of preference, and the interval to play, in seconds.

    `name` is the player's accessible name. `is_seek_approximate` is true for a format without a seek index.
    """

    sources: tuple[str, ...]
    start: float | None = None
    end: float | None = None
    name: str = "Synthetic clip"
    is_seek_approximate: bool = False


def build_linked_audio_source(
    audio: Path | str, page: Path, start: float | None = None, end: float | None = None
) -> AudioSource:
    """Link to the file `audio` from `page`, so that sharing the page shares no audio.

    The relative URL remains valid if both are moved or mounted together, and the absolute one if the page is moved
    alone. The media fragment omits `end`, because a browser would pause after a seek past it. player.js enforces it.

    >>> build_linked_audio_source("/data/a #1.wav", Path("/data/out/page.html"), 1.5, 4).sources
    ('../a%20%231.wav#t=1.500', 'file:///data/a%20%231.wav#t=1.500')
    """
    file = Path(audio).absolute()
    relative_url = quote(os.fsencode(os.path.relpath(file, page.parent.resolve())))
    fragment = f"#t={start:.3f}" if start else ""
    sources = (relative_url + fragment, file.as_uri() + fragment)
    return AudioSource(sources, start, end, file.name, file.suffix.lower() in _SUFFIXES_WITHOUT_SEEK_INDEX)


def build_embedded_audio_source(mono: np.ndarray, rate: int) -> AudioSource:
    """Encode `mono` as a data URL in MP3, which every browser plays. For synthetic audio only."""
    encoded = io.BytesIO()
    soundfile.write(encoded, mono, rate, format="MP3", compression_level=0.8)
    return AudioSource(("data:audio/mpeg;base64," + base64.b64encode(encoded.getvalue()).decode(),))
