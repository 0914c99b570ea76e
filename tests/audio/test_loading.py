import os

import av
import numpy as np
import pytest
import soundfile
from support.synthetic_media import encode_media, make_sweep

from qapref.audio.errors import UnusableAudioError
from qapref.audio.loading import load_waveform, read_mono_waveform

FORMATS = {
    "wav": {},
    "24.wav": {"subtype": "PCM_24"},
    "float.wav": {"subtype": "FLOAT"},
    "flac": {},
    "mp3": {},
    "ogg": {},
    "opus": {"format": "OGG", "subtype": "OPUS"},
    "aiff": {},
    "au": {},
    "w64": {},
    "sph": {"format": "NIST"},
}


def make_tone(rate=16_000, seconds=1.0, gain=0.5):
    return gain * np.sin(2 * np.pi * 440 * np.arange(round(rate * seconds)) / rate)


def get_rejection_reason(path, *interval):
    with pytest.raises(UnusableAudioError) as error_info:
        load_waveform(path, *interval)
    return error_info.value.reason


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_is_decoded_and_rejected_if_truncated(tmp_path, name):
    path = tmp_path / f"tön 1.{name}"
    soundfile.write(path, np.c_[make_tone(48_000, 4), make_tone(48_000, 4)], 48_000, **FORMATS[name])
    assert np.abs(load_waveform(path) - make_tone(seconds=4))[800:-800].max() < 0.05
    assert np.abs(load_waveform(path, 2, 2.5) - make_tone(seconds=0.5))[800:-800].max() < 0.05
    path.write_bytes(path.read_bytes()[: int(0.9 * path.stat().st_size)])
    assert get_rejection_reason(path).startswith("truncated")


@pytest.mark.parametrize("name", FORMATS)
def test_a_corrupt_header_gives_audio_or_unusable_audio_error(tmp_path, name):
    path, rng = tmp_path / f"a.{name}", np.random.default_rng(0)
    soundfile.write(path, make_tone(), 16_000, **FORMATS[name])
    original_bytes, rejected_count = path.read_bytes(), 0
    for _ in range(60):
        damaged = bytearray(original_bytes)
        damaged[rng.integers(48)] = rng.choice([0, 1, 127, 255])
        path.write_bytes(damaged)
        try:
            assert np.abs(load_waveform(path)).max() <= 1
        except UnusableAudioError:
            rejected_count += 1
    assert rejected_count


@pytest.mark.parametrize("rate", [8_000, 11_025, 44_100, 96_000])
def test_any_sample_rate_with_audio_only_in_the_last_channel(tmp_path, rate):
    soundfile.write(tmp_path / "a.wav", np.c_[np.zeros((rate, 3)), make_tone(rate)], rate)
    assert np.abs(load_waveform(tmp_path / "a.wav") - make_tone())[200:-200].max() < 1e-3


@pytest.mark.parametrize("gain", [1, 1.2, 32_768])
def test_loud_float_audio_does_not_overflow_int16(tmp_path, gain):
    soundfile.write(tmp_path / "a.wav", make_tone(gain=gain), 16_000, subtype="FLOAT")
    int16_samples = (load_waveform(tmp_path / "a.wav") * 32_768).astype(np.int16)
    assert np.corrcoef(int16_samples, make_tone())[0, 1] > 0.99


@pytest.mark.parametrize("name", ["ogg", "mp3", "flac", "wav"])
def test_a_trailing_tag_is_neither_audio_nor_truncation(tmp_path, name):
    soundfile.write(path := tmp_path / f"a.{name}", make_tone(), 16_000)
    original_bytes, untagged = path.read_bytes(), load_waveform(path)
    for tag in (b"TAG" + bytes(125), b"APETAGEX" + b"a long comment " * 900):
        path.write_bytes(original_bytes + tag)
        assert (
            load_waveform(path)[: len(untagged)] == pytest.approx(untagged)
            and len(load_waveform(path)) < len(untagged) + 600
        )


@pytest.mark.parametrize(
    ("name", "subtype"),
    [
        (name, subtype)
        for name in ("wav", "flac", "aiff", "au", "caf", "w64", "rf64")
        for subtype in ("PCM_U8", "PCM_S8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")
        if soundfile.check_format(name, subtype)
    ],
)
def test_ordinary_lossless_audio_is_the_mean_of_what_libsndfile_reads(tmp_path, name, subtype):
    """qapref 0.1 decoded with libsndfile, so these files keep their waveform hashes."""
    for channel_count in (1, 2, 3, 8):
        noise = np.random.default_rng(channel_count).uniform(-0.1, 0.1, (9001, channel_count))
        soundfile.write(path := tmp_path / f"a.{name}", noise + 0.005, 22_050, subtype)
        channels = soundfile.read(path, dtype="float32", always_2d=True)[0].T
        mean = sum(channels[1:], channels[0]) / np.float32(channel_count)
        assert np.array_equal(read_mono_waveform(path)[0], mean)
        assert np.array_equal(read_mono_waveform(path, 0.2, 0.36)[0], mean[4410:7938])


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_a_wav_may_be_big_endian_follow_a_tag_or_end_in_a_stray_byte(tmp_path, subtype):
    soundfile.write(path := tmp_path / "a.wav", make_tone(), 16_000, subtype)
    samples, content = load_waveform(path), path.read_bytes()
    size_offset = content.index(b"data") + 4
    with_trailing_byte = (
        content[:size_offset]
        + (len(content) - size_offset - 3).to_bytes(4, "little")
        + content[size_offset + 4 :]
        + b"\0"
    )
    soundfile.write(path, make_tone(), 16_000, subtype, endian="BIG")
    for variant in (path.read_bytes(), b"ID3\3\0\0\0\0\1\2" + bytes(130) + content, with_trailing_byte):
        path.write_bytes(variant)
        assert np.array_equal(load_waveform(path), samples)
        assert np.array_equal(load_waveform(path, 0.5), samples[8000:])


@pytest.mark.parametrize("declared_size", [0, 2000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_with_an_unfinalized_header_is_read_completely(tmp_path, declared_size):
    soundfile.write(path := tmp_path / "a.wav", make_sweep(16_000, 0, 3), 16_000)
    samples, content = load_waveform(path), bytearray(path.read_bytes())
    content[4:8] = content[40:44] = declared_size.to_bytes(4, "little")
    path.write_bytes(content)
    assert np.array_equal(load_waveform(path), samples)
    assert np.array_equal(load_waveform(path, 2, 2.5), samples[32_000:40_000])


@pytest.mark.parametrize("loud_first", [False, True])
def test_an_mp3_without_a_declared_duration_is_read_completely(tmp_path, loud_first):
    """Its first frames suggest a length that is far too long, or far too short."""
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 44_100)
    parts = [make_tone(44_100, 3, 0.01), noise][:: -1 if loud_first else 1]
    path = encode_media(
        tmp_path / "a.mp3", np.concatenate(parts), 44_100, "mp3", quality=5, options={"write_xing": "0"}
    )
    with av.open(path) as file:
        assert abs(file.duration / 1e6 - 4) > 0.3
    assert len(load_waveform(path)) / 16_000 == pytest.approx(4, abs=0.06)


def test_the_streams_of_the_main_program_are_mixed(tmp_path):
    first, second = np.pad(make_tone(), (0, 16_000)), np.pad(make_tone(), (16_000, 0))
    both = encode_media(tmp_path / "both.mkv", [first, second], 16_000, "flac")
    dubbed = encode_media(tmp_path / "dubbed.mkv", [first, second], 16_000, "flac", languages=["eng", "deu"])
    assert load_waveform(both) == pytest.approx((first + second) / 2, abs=1e-3)
    assert load_waveform(both, 1.25, 1.75) == pytest.approx(second[20_000:28_000], abs=1e-3)
    assert load_waveform(dubbed) == pytest.approx(first, abs=1e-3)
    only_dub = encode_media(tmp_path / "dub.mkv", [0 * first, second], 16_000, "flac", languages=["eng", "deu"])
    assert load_waveform(only_dub) == pytest.approx(second, abs=1e-3)


@pytest.mark.parametrize("suffix", ["wav", "m4a", "mp3", "m3u8", "ffconcat"])
def test_playlists_are_not_followed(tmp_path, suffix):
    encode_media(tmp_path / "a.ts", make_tone(), 16_000, "aac")
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n#EXT-X-ENDLIST\n"
    for text in ("ffconcat version 1.0\nfile a.ts\n", playlist):
        (tmp_path / f"list.{suffix}").write_text(text)
        assert get_rejection_reason(tmp_path / f"list.{suffix}").startswith("unreadable")
    assert get_rejection_reason(f"concat:{tmp_path / 'a.ts'}") == "missing"


def test_a_video_without_audio_and_a_fifo_are_rejected(tmp_path):
    assert get_rejection_reason(encode_media(tmp_path / "mute.mp4", [], 16_000, "aac", video=True)).startswith(
        "without a sound track"
    )
    os.mkfifo(tmp_path / "pipe.wav")
    assert get_rejection_reason(tmp_path / "pipe.wav").startswith("not a regular file")


def test_unusable_audio_is_rejected_with_its_reason(tmp_path):
    path = tmp_path / "a.wav"
    assert get_rejection_reason(path) == "missing"
    for data, expected in [
        (b"", "empty"),
        (b"version https://git-lfs.x", "a Git LFS"),
        (b"\0\0\0 ftypM4A ", "unreadable"),
    ]:
        path.write_bytes(data)
        assert get_rejection_reason(path).startswith(expected)
    for samples, interval, expected in [
        (np.zeros(16_000), (), "digital silence"),
        (np.full(16_000, 0.1), (), "digital silence"),
        (make_tone() * np.nan, (), "damaged"),
        (make_tone(seconds=0.05), (), "too short"),
        (make_tone(), (0.5, 3), "shorter than"),
    ]:
        soundfile.write(path, samples, 16_000, subtype="FLOAT")
        assert get_rejection_reason(path, *interval).startswith(expected)
    soundfile.write(path, make_tone(1000, 601), 1000)
    assert get_rejection_reason(path).startswith("too long")
    assert len(load_waveform(path, 600, None)) == 16_000
