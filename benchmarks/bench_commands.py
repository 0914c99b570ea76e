"""CPU time of every command but `run`, and of the Python API, on a small and a large input. There is no baseline."""

import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import soundfile

from benchmarks.measure import CREMA_D, Row, measure_command

SPEECH_DIRECTORY = CREMA_D.with_name("speechocean762")
SIZES = {  # rated clips, speakers, seconds of traces, clips to search, clips in a batch
    "small": (100, 10, 60, 3, 2),
    "large": (50_000, 1_000, 3_600, 200, 100),
}
COMMANDS = {
    "init": "init ratings.csv",
    "check": "check study.yaml",
    "pairs": "pairs ratings.csv",
    "diagnose": "diagnose ratings.csv",
    "evaluate": "evaluate ratings.csv mine.csv theirs.csv --out scored",
    "traces": "traces traces.csv --bin 3 --threshold 0.1 --out agreement",
    "rank builtin": "rank builtin speech --cores 1 --cache cache --out found",
    "rank, a new query": "rank builtin speech --cores 1 --cache cache --out found --query 'anger low'",
    "batch": "batch found --size {batch} --out round",
}
_API_SCRIPT = """
import json, time
import numpy as np, qapref, torch
def time_call(name, call):
    start = time.process_time()
    result = call()
    print(json.dumps([name, time.process_time() - start]))
    return result
[getattr(qapref, name) for name in dir(qapref)]
corpus = time_call("read_corpus", lambda: qapref.read_corpus("ratings.csv"))
time_call("split(check_audio=False)", lambda: corpus.split(check_audio=False))
pairs = time_call("make_pairs", lambda: qapref.make_pairs(corpus, "arousal"))
time_call("count and sample(200_000)", lambda: (pairs.count(), pairs.sample(200_000, rng=0)))
truth, rng = corpus.truth("arousal"), np.random.default_rng(0)
scores = {name: truth + rng.normal(size=(10, len(truth))) for name in "ab"}
seed_scores = torch.tensor(scores["a"][0])
run_epoch = lambda sampler: [batch.mean(qapref.ranknet_loss, seed_scores[batch.rows]) for batch in sampler]
time_call("An epoch of BlockSampler", lambda: run_epoch(qapref.BlockSampler(pairs, batch=128, seed=0)))
time_call("An epoch of PairSampler", lambda: run_epoch(qapref.PairSampler(pairs, batch=128, seed=0)))
def compute_metrics(*arrays):
    return qapref.kendall_tau(*arrays), qapref.local_tau(*arrays, 10), qapref.precision_at(*arrays, 10)
time_call("The three metrics", lambda: compute_metrics(seed_scores, truth))
time_call("speaker_test", lambda: qapref.speaker_test(scores, truth, corpus.clips["speaker"]))
"""
_RANKER_SCRIPT = """
from pathlib import Path
ranker = time_call("Ranker.load", lambda: qapref.Ranker.load("builtin"))
time_call("Ranker.score", lambda: ranker.score(sorted(Path("speech").iterdir())))
"""


def write_inputs(
    directory: Path, clip_count: int, speaker_count: int, trace_seconds: int, search_clip_count: int
) -> None:
    """Write a synthetic crowd's ratings, with two models' predictions and ten raters' traces."""
    rng = np.random.default_rng(0)
    (directory / "wav").mkdir(parents=True)
    soundfile.write(directory / "noise.wav", rng.normal(scale=0.1, size=48_000), 16_000)
    files = np.array([f"wav/{row:06}.wav" for row in range(clip_count)])
    for file in files:
        (directory / file).symlink_to(directory / "noise.wav")
    latent, rows = rng.normal(size=(clip_count, 2)), np.arange(clip_count).repeat(5)
    ratings = (4 + latent[rows] + rng.normal(size=(len(rows), 2))).round().clip(1, 7).astype(int)
    raters = (rng.integers(clip_count // 5, size=clip_count)[rows] + np.arange(len(rows)) % 5) % (clip_count // 5)
    id_columns = pl.DataFrame(
        {"file": files[rows], "speaker": rows % speaker_count, "rater": [f"w{number}" for number in raters]}
    )
    id_columns.hstack(pl.DataFrame(ratings, ["arousal", "valence"])).write_csv(directory / "ratings.csv")
    for name in ("mine", "theirs"):
        predicted = pl.DataFrame(4 + latent + rng.normal(size=latent.shape), ["arousal", "valence"])
        predicted.with_columns(file=files).write_csv(directory / f"{name}.csv")
    (directory / "study.yaml").write_text("corpora: [{name: crowd, path: ratings.csv}]\n")
    walks = rng.normal(scale=0.01, size=(trace_seconds * 10, 11)).cumsum(0)
    traces = pl.DataFrame(walks[:, :1] + walks[:, 1:], [f"r{number}" for number in range(10)])
    traces.with_columns(time=np.arange(len(walks)) / 10).write_csv(directory / "traces.csv")
    (directory / "speech").mkdir()
    for path in sorted(SPEECH_DIRECTORY.rglob("*.opus"))[::25][:search_clip_count]:
        (directory / "speech" / path.name).symlink_to(path)


def measure_cpu_seconds(directory: Path, batch_size: int) -> dict[str, float]:
    """Return the CPU seconds of each command and API call on the inputs in `directory`, by name."""
    seconds = {}
    for name, arguments in COMMANDS.items():
        if SPEECH_DIRECTORY.exists() or "found" not in arguments:
            command = [sys.executable, "-m", "qapref", *shlex.split(arguments.format(batch=batch_size))]
            seconds[f"qapref {name}"] = measure_command(command, directory).cpu
    script = _API_SCRIPT + _RANKER_SCRIPT if SPEECH_DIRECTORY.exists() else _API_SCRIPT
    lines = subprocess.check_output([sys.executable, "-c", script], cwd=directory)
    return seconds | dict(map(json.loads, lines.splitlines()))


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    seconds_by_size = {}
    for size, (*input_sizes, batch) in SIZES.items():
        write_inputs(work_directory / size, *input_sizes)
        seconds_by_size[size] = measure_cpu_seconds(work_directory / size, batch)
    for name, small_seconds in seconds_by_size["small"].items():
        yield Row(
            name, "", f"small {small_seconds:.2f} s, large {seconds_by_size['large'][name]:.2f} s", "", "", met=True
        )
