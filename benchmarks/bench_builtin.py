"""What `qapref rank builtin` costs, beside the field's usual encoder, and what its lower precision changes."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import soundfile
import torch
import transformers

from benchmarks.measure import CREMA_D, Row, measure_call, measure_command
from qapref.audio.loading import SAMPLE_RATE, load_waveform
from qapref.devices import supports_bfloat16
from qapref.ranker.inference import Ranker

SPEECH_DIRECTORY = CREMA_D.parent / "speechocean762" / "audio"  # not in the ranker's training set
TOTAL_SECONDS = 3600
BASELINE_STRIDE = 10  # the baseline is timed on every tenth segment
COMPARED_CLIPS = 200


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    if not SPEECH_DIRECTORY.is_dir():
        yield Row("`qapref rank builtin`", "", "", "needs ../shared/data/speechocean762", "", None)
        return
    torch.set_num_threads(1)
    clips = []
    for file in sorted(SPEECH_DIRECTORY.iterdir())[::4]:
        if sum(map(len, clips)) < TOTAL_SECONDS * SAMPLE_RATE:
            clips.append(load_waveform(file))
    yield _measure_rank_command(np.concatenate(clips), work_directory)
    yield _measure_bfloat16_error(clips[:: len(clips) // COMPARED_CLIPS][:COMPARED_CLIPS])


def _measure_rank_command(waveform: np.ndarray, work_directory: Path) -> Row:
    """Time the whole `qapref rank` on `waveform`, against wav2vec 2.0's forward pass alone on the same segments."""
    soundfile.write(work_directory / "talk.wav", waveform, SAMPLE_RATE)
    Ranker.load("builtin").score(waveform[:SAMPLE_RATE], SAMPLE_RATE)  # the download is not timed
    command = [sys.executable, "-m", "qapref", "rank", "builtin", "talk.wav", "--out", "found", "--cache", "cache"]
    usage = measure_command(
        [*command, "--cores", 1, "--device", "cpu"], work_directory, os.environ | {"OMP_NUM_THREADS": "1"}
    )
    intervals = (
        (pl.read_csv(work_directory / "found/ranking.csv").sort("start").select("start", "end") * SAMPLE_RATE)
        .cast(int)
        .rows()
    )
    large_config = transformers.Wav2Vec2Config(
        hidden_size=1024,
        intermediate_size=4096,
        num_attention_heads=16,
        num_hidden_layers=12,
        feat_extract_norm="layer",
        conv_bias=True,
        do_stable_layer_norm=True,
    )
    model = transformers.Wav2Vec2Model(large_config).eval()
    segments = [torch.from_numpy(waveform[start:end])[None] for start, end in intervals[::BASELINE_STRIDE]]
    with torch.inference_mode():
        sample_seconds = measure_call(lambda: [model(segment).last_hidden_state.mean(1) for segment in segments])[0].cpu
    baseline_seconds = (
        sample_seconds * sum(end - start for start, end in intervals) / sum(segment.numel() for segment in segments)
    )
    return Row(
        f"`qapref rank builtin` on {len(waveform) / SAMPLE_RATE / 60:.0f} minutes of speechocean762, "
        "one core, with start-up",
        f"wav2vec 2.0 large cut to 12 layers, on the same {len(intervals):,} segments: {baseline_seconds:.0f} s",
        f"{usage.cpu:.0f} s, {usage.peak_mb:,.0f} MB",
        f"1/{baseline_seconds / usage.cpu:.1f}",
        "≤ 1/5, aiming at 1/10",
        baseline_seconds >= 5 * usage.cpu,
    )


def _measure_bfloat16_error(clips: list[np.ndarray]) -> Row:
    """Compare the built-in ranker's percentiles of `clips`, and its CPU time, in bfloat16 and in float32."""
    work = f"Percentiles of {len(clips)} clips in bfloat16"
    if not supports_bfloat16("cpu"):
        return Row(work, "", "", "this processor uses float32", "≤ 1", None)

    def compute_percentiles() -> np.ndarray:
        ranker = Ranker.load("builtin", "cpu")
        return ranker.score(clips, SAMPLE_RATE).select(ranker.attributes).to_numpy()

    usage, approximate = measure_call(compute_percentiles)
    with patch("qapref.features.encoder.supports_bfloat16", return_value=False):
        baseline, exact = measure_call(compute_percentiles)
    errors = np.abs(approximate - exact)
    result = f"move by {errors.mean():.2f} on average, and {errors.max():.2f} at most"
    return Row(work, f"float32: {baseline.cpu:.0f} s", f"{usage.cpu:.0f} s", result, "≤ 1", errors.max() <= 1)
