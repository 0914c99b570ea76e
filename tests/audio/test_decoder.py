import re
from contextlib import suppress

import av
import numpy as np
import pytest
import soundfile
from support.synthetic_media import encode_media, make_sweep

from qapref.audio.decoder import AudioStream
from qapref.audio.errors import UnusableAudioError
from qapref.audio.loading import open_audio, read_mono_waveform

DURATION_SECONDS = 26  # long enough that reads seek
INTERVALS = [(23.25, 25), (0, 2), (1.5, 3.1), (24, DURATION_SECONDS), (3, 4), (21.0001, 21.3)]
LOSSLESS = {
    "a.wav": ("pcm_s24le", 22_050),
    "a.flac": ("flac", 8_000),
    "flac.oga": ("flac", 11_025),
    "flac.mka": ("flac", 22_050),
    "alac.caf": ("alac", 8_000),
    "alac.m4a": ("alac", 8_000),
    "pcm.mov": ("pcm_s16le", 8_000),
}
LOSSY = {
    "a.opus": ("libopus", 16_000),
    "a.mp3": ("MPEG_LAYER_III", 22_050),  # the header that PyAV writes understates the encoder's delay
    "a [1]:x.m4a": ("aac", 8_000),
    "video.mp4": ("aac", 8_000),
    "a.webm": ("libopus", 16_000),
    "g722.wav": ("g722", 16_000),
    "adpcm.wav": ("adpcm_ms", 8_000),
    "a.ogg": ("VORBIS", 16_000),
    "gsm.wav": ("GSM610", 8_000),
}


def write_audio_file(path, waveform, rate, codec):
    if codec.isupper():  # libsndfile's name of a codec
        soundfile.write(path, waveform, rate, codec)
        return path
    return encode_media(path, waveform, rate, codec, layout="mono", video=path.name.startswith("video"))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats")
    formats = LOSSLESS | LOSSY | {"a.ts": ("aac", 8_000), "a.aac": ("aac", 8_000)}
    return {
        name: write_audio_file(directory / name, make_sweep(rate, 0, DURATION_SECONDS), rate, codec)
        for name, (codec, rate) in formats.items()
    }


def estimate_lag_seconds(actual, expected, rate):
    spectrum = np.fft.rfft(actual, 2 * len(actual)) * np.fft.rfft(expected, 2 * len(actual)).conj()
    return ((np.fft.irfft(spectrum).argmax() + len(actual)) % (2 * len(actual)) - len(actual)) / rate


@pytest.mark.parametrize("name", LOSSLESS | LOSSY)
def test_a_segment_matches_the_full_decode_in_any_read_order(files, name):
    full_waveform, rate = read_mono_waveform(files[name])
    assert len(full_waveform) / rate == pytest.approx(DURATION_SECONDS, abs=0.25)
    with open_audio(files[name]) as audio_file:
        for start, end in INTERVALS:
            actual, expected = audio_file.read(start, end), make_sweep(rate, start, end)
            assert np.array_equal(actual, read_mono_waveform(files[name], start, end)[0])
            full_decode_slice = full_waveform[round(start * rate) : round(end * rate)]
            assert (
                np.array_equal(actual, full_decode_slice)
                if name in LOSSLESS
                else np.std(actual - full_decode_slice) < 0.01
            )
            assert abs(estimate_lag_seconds(actual, expected, rate)) <= 0.002
            assert actual.std() == pytest.approx(expected.std(), rel=0.1)


@pytest.mark.parametrize("name", [*LOSSLESS, *LOSSY, "a.aac"])
def test_a_truncated_file_is_rejected(files, tmp_path, name):
    content = files[name].read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) * 7 // 10 + 1])
    with pytest.raises(UnusableAudioError, match="truncated"):
        read_mono_waveform(tmp_path / name)


@pytest.mark.parametrize("name", ["a.flac", "flac.oga", "flac.mka", "a.opus", "a.mp3", "a.ogg", "a.webm", "a.ts"])
@pytest.mark.parametrize("filler", [bytes, np.random.default_rng(0).bytes])
def test_a_corrupt_region_is_rejected_and_earlier_audio_is_usable(files, tmp_path, name, filler):
    content = bytearray(files[name].read_bytes())
    content[len(content) // 2 : len(content) // 2 + len(content) // 10] = filler(len(content) // 10)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UnusableAudioError, match="truncated"):
        read_mono_waveform(tmp_path / name)
    assert np.array_equal(read_mono_waveform(tmp_path / name, 1, 3)[0], read_mono_waveform(files[name], 1, 3)[0])


@pytest.mark.parametrize("name", ["flac.oga", "a.opus", "a.ogg"])
def test_an_ogg_checksum_error_is_rejected_and_shifts_no_clip(files, tmp_path, name):
    content, intact = files[name].read_bytes(), read_mono_waveform(files[name], 24.5, 25)[0]
    ends = [page.start() for page in re.finditer(rb"OggS|\Z", content)][3:]
    for end in {*ends[:3], *ends[-3:]}:
        (tmp_path / name).write_bytes(content[: end - 9] + bytes([content[end - 9] ^ 1]) + content[end - 8 :])
        with pytest.raises(UnusableAudioError, match="truncated"):
            read_mono_waveform(tmp_path / name)
        with suppress(UnusableAudioError):
            assert np.std(read_mono_waveform(tmp_path / name, 24.5, 25)[0] - intact) < 0.01


@pytest.mark.parametrize(("name", "options"), [("a.mp3", {}), ("a.mp3", {"write_xing": "0"}), ("a.aac", {})])
@pytest.mark.parametrize("filler", [b"", bytes(3001)], ids=["dropped", "zeroed"])
def test_clips_after_a_packet_loss_of_unknown_duration_are_rejected(tmp_path, name, options, filler):
    path = encode_media(tmp_path / name, make_sweep(16_000, 0, 10), 16_000, name[2:], options=options)
    content, expected = path.read_bytes(), read_mono_waveform(path, 1, 2)[0]
    path.write_bytes(content[: len(content) // 3] + filler + content[len(content) // 3 + 3001 :])
    assert np.array_equal(read_mono_waveform(path, 1, 2)[0], expected)
    with open_audio(path) as audio_file, pytest.raises(UnusableAudioError, match="truncated or damaged"):
        audio_file.compute_validated_sample_range(6, 7)


@pytest.mark.parametrize("filler", [b"", bytes(188 * 16 * 3 + 1)], ids=["dropped", "zeroed"])
def test_packet_loss_in_mpegts_is_not_treated_as_a_pause(files, tmp_path, filler):
    content = files["a.ts"].read_bytes()
    for byte_offset in range(20_000, 40_000, 1999):
        (tmp_path / "a.ts").write_bytes(content[:byte_offset] + filler + content[byte_offset + 188 * 16 * 3 + 1 :])
        with pytest.raises(UnusableAudioError, match="truncated"):
            read_mono_waveform(tmp_path / "a.ts")


@pytest.mark.parametrize("codec", ["pcm_s16le", "mp3"])
def test_an_avi_with_a_zero_filled_end_is_rejected(tmp_path, codec):
    path = encode_media(tmp_path / "a.avi", make_sweep(16_000, 0, 6), 16_000, codec, video=True)
    assert len(read_mono_waveform(path)[0]) / 16_000 == pytest.approx(6, abs=0.15)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 3 // 4].ljust(len(content), b"\0"))
    with pytest.raises(UnusableAudioError, match="truncated"):
        read_mono_waveform(path)


def test_concatenated_mpegts_may_change_its_pids(tmp_path):
    parts = [
        encode_media(
            tmp_path / "a.ts",
            make_sweep(32_000, 4 * index, 4 * index + 4),
            32_000,
            "mp2",
            options={"mpegts_start_pid": pid},
        ).read_bytes()
        for index, pid in enumerate(["256", "500", "700"])
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    assert len(read_mono_waveform(tmp_path / "a.ts")[0]) / 32_000 == pytest.approx(12, abs=0.15)
    for start in (6, 10):
        assert np.abs(
            np.fft.rfft(read_mono_waveform(tmp_path / "a.ts", start, start + 1)[0])
        ).argmax() == pytest.approx(170 + 40 * start, abs=25)


def test_a_bit_flip_in_flac_is_detected(files, tmp_path):
    content, rng = files["a.flac"].read_bytes(), np.random.default_rng(0)
    for byte_offset in rng.integers(10_000, len(content), 25):
        (tmp_path / "a.flac").write_bytes(
            content[:byte_offset] + bytes([content[byte_offset] ^ 4]) + content[byte_offset + 1 :]
        )
        with pytest.raises(UnusableAudioError, match="truncated"):
            read_mono_waveform(tmp_path / "a.flac")


def make_id3_cover_art():
    picture = np.random.default_rng(0).bytes(30_000)  # parts of it resemble frame headers
    frame = b"APIC" + (len(picture) + 13).to_bytes(4, "big") + b"\0\0\0image/png\0\3\0" + picture
    return b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame


@pytest.mark.parametrize("name", ["a.mp3", "a.aac"])
@pytest.mark.parametrize("after", [b"", b"TAG" + bytes(125)], ids=["last", "before ID3v1"])
def test_cover_art_in_a_trailing_ape_tag_is_not_corruption(files, tmp_path, name, after):
    picture = np.random.default_rng(0).bytes(30_000)
    ape_header = b"APETAGEX" + np.array([2000, len(picture) + 32, 1, 2**31, 0, 0], "<u4").tobytes()
    (tmp_path / name).write_bytes(files[name].read_bytes() + ape_header + picture + ape_header + after)
    for interval in [(), (25, None)]:
        tagged, untagged = (
            read_mono_waveform(tmp_path / name, *interval)[0],
            read_mono_waveform(files[name], *interval)[0],
        )
        assert np.array_equal(tagged[: len(untagged)], untagged) and len(tagged) < len(untagged) + 1200


@pytest.mark.parametrize(
    ("suffix", "parts", "separator"),
    [
        ("mp3", [("mp3", 22_050), ("mp3", 22_050)], b""),
        ("mp3", [("mp3", 44_100), ("mp3", 16_000)], b"TAG" + bytes(125) + make_id3_cover_art()),
        ("ogg", [("VORBIS", 16_000), ("VORBIS", 16_000), ("VORBIS", 22_050)], b""),
        ("ogg", [("libopus", 16_000), ("libopus", 16_000), ("VORBIS", 16_000)], b""),
        ("aac", [("aac", 16_000), ("aac", 16_000)], b"ID3\3\0\0\0\0\0\x14" + bytes(20)),
        ("aac", [("aac", 44_100), ("aac", 16_000)], b""),
        ("ts", [("mp2", 32_000), ("mp2", 32_000)], b""),
        ("wav", [("pcm_s16le", 16_000), ("pcm_s24le", 8_000)], b""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_concatenated_files_are_decoded_consecutively(tmp_path, suffix, parts, separator):
    part_paths = [
        write_audio_file(tmp_path / f"{index}.{suffix}", make_sweep(rate, 4 * index, 4 * index + 4), rate, codec)
        for index, (codec, rate) in enumerate(parts)
    ]
    (concatenated_path := tmp_path / f"all.{suffix}").write_bytes(
        separator.join(path.read_bytes() for path in part_paths)
    )
    full_waveform, rate = read_mono_waveform(concatenated_path)
    assert len(full_waveform) / rate == pytest.approx(4 * len(parts), abs=0.25 if suffix == "aac" else 0.15)
    start = 4 * len(parts) - 2
    actual = read_mono_waveform(concatenated_path, start, start + 1)[0]
    assert np.std(actual - full_waveform[start * rate :][:rate]) < 0.01
    assert np.abs(np.fft.rfft(actual)).argmax() == pytest.approx(150 + 40 * (start + 0.5), abs=25)


@pytest.mark.parametrize(("name", "container", "codec"), [("a.mkv", None, "flac"), ("stream.mp4", "mpegts", "mp2")])
def test_a_delayed_start_and_a_timestamp_gap_preserve_the_video_timeline(tmp_path, name, container, codec):
    path = encode_media(
        tmp_path / name,
        make_sweep(16_000, 0, 14),
        16_000,
        codec,
        video=True,
        muted_seconds=(-1, 0, 1, 7, 8, 9),
        format=container,
    )
    with AudioStream(path) as stream:
        assert stream.get_info() == (pytest.approx(14, abs=0.1), False, False, np.inf)
        channels, damage = stream.read(0, 14 * 16_000)
    assert not damage
    for start, end in [(0, 1.5), (8.2, 9.5)]:
        assert not channels[:, round(start * 16_000) : round(end * 16_000)].any()
    assert abs(estimate_lag_seconds(read_mono_waveform(path, 12, 13)[0], make_sweep(16_000, 12, 13), 16_000)) < 0.035


def test_live_webm_without_a_duration_is_decoded_despite_a_wrong_suffix(tmp_path):
    path = encode_media(
        tmp_path / "a.wav", make_sweep(48_000, 0, 2), 48_000, "libopus", format="webm", options={"live": "1"}
    )
    with av.open(path) as file:
        assert file.duration is None
    assert len(read_mono_waveform(path)[0]) == pytest.approx(2 * 48_000, abs=480)
