"""What `qapref rank` costs beyond extraction, and whether its memory grows with a file's length. Synthetic audio."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import soundfile
import soxr
import yaml

from benchmarks.measure import ResourceUsage, Row, measure_call, measure_command
from qapref.audio.loading import SAMPLE_RATE, load_waveform
from qapref.config.features import FeatureSet
from qapref.features.extractor_factory import create_extractor
from qapref.synthetic.synthesizer import Voice, synthesize_phrase

QAPREF = [sys.executable, "-m", "qapref"]
STUDY = {  # a ranker of the default size: IS13, three attributes, ten seeds
    "corpora": [{"name": "synthetic", "format": "synthetic", "synthetic": {"speakers": 12, "clips": 120}}],
    "methods": [{"name": "ranknet", "loss": "ranknet"}],
    "training": {"epochs": 1},
    "shards": 1,
}


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    (work_directory / "study.yaml").write_text(yaml.safe_dump(STUDY))
    ranker = Path("results/studies/study/ranker")
    measure_command([*QAPREF, "run", "study.yaml", ranker / "ranker.json", "--quiet", "all"], cwd=work_directory)

    def measure_rank(file: Path, query: str = "arousal high") -> ResourceUsage:
        options = ["--query", query, "--cores", 1, "--out", file.with_suffix(""), "--cache", file.with_suffix(".cache")]
        return measure_command([*QAPREF, "rank", work_directory / ranker, file, *options])

    recording = _write_recording(
        work_directory / "talk.wav", hours=1, period_seconds=6, rate=44_100, channels=2, noise=1e-3
    )
    first_query = measure_rank(recording)
    segments = pl.read_csv(work_directory / "talk" / "ranking.csv").select("start", "end").rows()
    extractor = create_extractor(FeatureSet(opensmile="is13"))
    waveforms = [load_waveform(recording, start, end) for start, end in segments]
    baseline, _ = measure_call(lambda: [extractor(waveform) for waveform in waveforms])
    yield Row(
        f"Rank one hour of synthetic talk at 44.1 kHz stereo ({len(segments)} segments), CPU time with start-up",
        f"IS13 of the same segments, already decoded: {baseline.cpu:.1f} s",
        f"{first_query.cpu:.1f} s",
        f"{first_query.cpu / baseline.cpu:.2f}×",
        "≤ 1.5×",
        first_query.cpu <= 1.5 * baseline.cpu,
    )
    second_query = measure_rank(recording, "valence high, arousal low")
    yield Row(
        "A new query on that hour, CPU time",
        f"the first query: {first_query.cpu:.1f} s",
        f"{second_query.cpu:.1f} s",
        f"{first_query.cpu / second_query.cpu:.0f}× faster",
        "no extraction",
        second_query.cpu < 0.2 * baseline.cpu,
    )
    one_hour, ten_hours = (
        measure_rank(
            _write_recording(
                work_directory / f"sparse{hours}.flac", hours=hours, period_seconds=60, rate=16_000, channels=1, noise=0
            )
        )
        for hours in (1, 10)
    )
    assert one_hour.peak_mb and ten_hours.peak_mb
    yield Row(
        "Peak memory for a ten-hour file (mostly pauses: one synthetic phrase a minute)",
        f"one hour of the same: {one_hour.peak_mb:.0f} MB",
        f"{ten_hours.peak_mb:.0f} MB",
        f"{ten_hours.peak_mb / one_hour.peak_mb - 1:+.0%}",
        "≤ +20%",
        ten_hours.peak_mb <= 1.2 * one_hour.peak_mb,
    )


def _write_recording(path: Path, *, hours: int, period_seconds: int, rate: int, channels: int, noise: float) -> Path:
    """Write a new phrase of 3 to 4.5 seconds every `period_seconds` to `path`, and return `path`."""
    rng = np.random.default_rng(0)
    voice = Voice.sample("female", rng)
    with soundfile.SoundFile(path, "w", rate, channels) as file:
        for _ in range(hours * 3600 // period_seconds):
            phrase = soxr.resample(
                synthesize_phrase(voice, rng.normal(size=3), rng.uniform(3, 4.5), rng), SAMPLE_RATE, rate
            )
            block = rng.normal(0, noise, period_seconds * rate) if noise else np.zeros(period_seconds * rate)
            block[rate : rate + len(phrase)] += phrase
            file.write(np.column_stack([block] * channels))
    return path
