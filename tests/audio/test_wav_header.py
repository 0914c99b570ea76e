import io
import struct

import numpy as np
import polars as pl
import pytest
import soundfile

from qapref.audio import validation
from qapref.audio.wav_header import parse_pcm_wav_header

INTERVALS = [(None, None), (0.0, 0.05), (0.1, 0.3), (0.2, 2.0), (0.35, None)]


def encode_wav(subtype, channels=1, rate=16_000, seconds=0.4):
    noise = np.random.default_rng(0).normal(0, 0.1, (round(seconds * rate), channels))
    soundfile.write(file := io.BytesIO(), noise, rate, subtype, format="WAV")
    return file.getvalue()


def add_encoder_tag(data):
    tag = b"LIST\x1a\0\0\0INFOISFT\x0e\0\0\0Lavf58.76.100\0"
    return b"RIFF" + struct.pack("<I", len(data) + len(tag) - 8) + data[8:36] + tag + data[36:]


def find_header_problems(directory, files):
    for index, data in enumerate(files):
        (directory / f"{index}.wav").write_bytes(data)
    rows = [("", str(directory / f"{index}.wav"), *interval) for index in range(len(files)) for interval in INTERVALS]
    schema = {"clip": pl.String, "audio": pl.String, "start": pl.Float64, "end": pl.Float64}
    return validation.find_audio_header_problems(pl.DataFrame(rows, schema, orient="row"))["problem"].to_list()


@pytest.mark.parametrize(
    "content",
    [encode_wav("PCM_16"), add_encoder_tag(encode_wav("PCM_24", 2, 44_100)), encode_wav("PCM_32")],
    ids=range(3),
)
def test_the_header_fast_path_matches_ffmpeg_for_any_corruption(tmp_path, monkeypatch, content):
    files = [
        content,
        content * 2,
        content + content[100:8100],
        encode_wav("PCM_16", seconds=0.05),
        encode_wav("PCM_16", seconds=0),
    ]
    files += [content[:size] for size in (*range(60), len(content) // 2, len(content) - 2, len(content) - 1)]
    files += [
        content[:byte_offset] + bytes([byte]) + content[byte_offset + 1 :]
        for byte_offset in range(content.index(b"data") + 8)
        for byte in (0, 1, 3, 4, 8, 24, 32, 255, content[byte_offset] ^ 1, content[byte_offset] ^ 2)
    ]
    monkeypatch.setattr(validation, "_MIN_CLIPS_PER_WORKER", 10**6)
    fast_path_problems = find_header_problems(tmp_path, files)
    assert parse_pcm_wav_header(str(tmp_path / "0.wav")).seconds == 0.4 and len(set(fast_path_problems)) > 4
    monkeypatch.setattr(validation, "parse_pcm_wav_header", lambda _: None)
    assert fast_path_problems == find_header_problems(tmp_path, files)
