"""Audio and video files of any format, written by the FFmpeg inside PyAV."""

import math

import av
import numpy as np


def make_sweep(sample_rate, start, end):
    """Return the part from `start` to `end` seconds of a linear chirp, in which no two segments are equal."""
    times = np.arange(round(start * sample_rate), round(end * sample_rate)) / sample_rate
    return (0.3 * np.sin(2 * np.pi * (150 * times + 20 * times**2))).astype(np.float32)


def encode_media(
    path,
    waveforms,
    sample_rate,
    codec,
    *,
    layout="stereo",
    video=False,
    muted_seconds=(),
    quality=None,
    languages=(),
    **container_options,
):
    """Encode `waveforms`, one mono waveform or a list with one per audio stream, to `path`, and return `path`.

    The audio has no packets in the whole seconds in `muted_seconds`, while the stream that `video` adds continues.
    """
    waveforms = waveforms if isinstance(waveforms, list) else [waveforms]
    with av.open(f"file:{path}", "w", **container_options) as file:
        video_stream = file.add_stream("mpeg4", rate=1, width=16, height=16) if video else None
        options = {"strict": "experimental"}
        if quality:
            options |= {"flags": "qscale", "global_quality": str(118 * quality)}
        audio_streams = [file.add_stream(codec, rate=sample_rate, layout=layout, options=options) for _ in waveforms]
        for audio_stream, language in zip(audio_streams, languages, strict=False):
            audio_stream.metadata["language"] = language
        for second in range(math.ceil(max(map(len, waveforms), default=1) / sample_rate)):
            packets = video_stream.encode(av.VideoFrame(16, 16, "yuv420p")) if video_stream else []
            for audio_stream, mono in zip(audio_streams, waveforms, strict=True):
                block = np.tile(
                    np.float32(mono[second * sample_rate :][:sample_rate]), (audio_stream.codec_context.channels, 1)
                )
                frame = av.AudioFrame.from_ndarray(block, "fltp", layout)
                frame.rate, frame.pts = sample_rate, second * sample_rate
                packets += [
                    packet
                    for packet in audio_stream.encode(frame)
                    if packet.pts * packet.time_base // 1 not in muted_seconds
                ]
            file.mux(packets)
        video_streams = [video_stream] if video else []
        file.mux([packet for stream in (*audio_streams, *video_streams) for packet in stream.encode()])
    return path
