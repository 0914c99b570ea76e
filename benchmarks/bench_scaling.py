"""Training at the 2018 size, on synthetic features: its arithmetic, memory and growth, and a GPU's time for a study."""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import torch

from benchmarks.measure import Row, measure_call, measure_command
from benchmarks.synthetic_matrix import PARTITION_SIZES_2018, WIDTH, TrainingProblem, make_synthetic_problem
from qapref.config.methods import Training
from qapref.corpora.corpus import Corpus
from qapref.training.hyperparameters import Hyperparameters

EPOCHS = 4
HIDDEN = 256


def run_training_job(directory: str, seed: int, **training: object) -> None:
    """Train on the problem saved in `directory` as the workflow does, with a memory-mapped feature matrix."""
    matrix, clips = np.load(f"{directory}/matrix.npy", mmap_mode="c"), pl.read_parquet(f"{directory}/truth.parquet")
    TrainingProblem(matrix, clips, Corpus.read(Path(directory))).train(seed, **training)


def build_job_command(directory: Path, seed: int, **training: object) -> list[str]:
    call = f"run_training_job({str(directory)!r}, {seed}, **{training})"
    return [sys.executable, "-c", f"from benchmarks.bench_scaling import run_training_job; {call}"]


def measure_epoch_seconds(problem: TrainingProblem) -> float:
    """Return the mean CPU time of an epoch on `problem`: batching, labels, loss, Adam and dev scoring."""
    last_report_times: dict[str, float] = {}  # the CPU time of each epoch's last progress report
    problem.train(
        epochs=EPOCHS + 1,
        device="cpu",
        progress=lambda state: last_report_times.update({state.split(",")[0]: time.process_time()}),
    )
    return (last_report_times[f"epoch {EPOCHS + 1}"] - last_report_times["epoch 1"]) / EPOCHS


def measure_matmul_flops(dtype: torch.dtype) -> float:
    """Return one core's peak FLOP/s in `dtype`, by torch's default matrix product or oneDNN's if that is faster."""
    torch.set_num_threads(1)
    left, right = torch.randn(2, 2048, 2048).to(dtype)
    packed = left.to_mkldnn(), right.to_mkldnn()
    products = (lambda: left @ right.T, lambda: torch.nn.functional.linear(*packed))
    return 2 * 2048**3 / min(measure_call(product)[0].cpu for product in products for _ in range(5))


def measure_arithmetic_efficiency(epoch_seconds: float) -> Row:
    """Compare `epoch_seconds` with the time that the epoch's matrix products alone would take."""
    hyperparameters = Hyperparameters.resolve(Training(device="cpu").model_dump(), PARTITION_SIZES_2018["train"], WIDTH)
    dtype = torch.bfloat16 if hyperparameters.uses_bfloat16(hyperparameters.build_model(1)) else torch.float32
    train_flops = 3 * PARTITION_SIZES_2018["train"] * HIDDEN * (4 * WIDTH + 6 * HIDDEN)
    dev_flops = 3 * PARTITION_SIZES_2018["dev"] * HIDDEN * 2 * (WIDTH + HIDDEN)
    matmul_seconds = train_flops / measure_matmul_flops(dtype) + dev_flops / measure_matmul_flops(torch.float32)
    work = f"An epoch of three rankers at the 2018 size ({str(dtype).removeprefix('torch.')}; dev in float32)"
    return Row(
        work,
        f"{matmul_seconds:.2f} s (bare products)",
        f"{epoch_seconds:.2f} s",
        f"{matmul_seconds / epoch_seconds:.0%}",
        "60%",
        matmul_seconds / epoch_seconds >= 0.6,
    )


def measure_parallel_job_memory(directory: Path) -> Row:
    """Measure the total peak memory of sixteen concurrent training jobs on the problem saved in `directory`."""
    processes = [psutil.Popen(build_job_command(directory, seed, epochs=2, device="cpu")) for seed in range(16)]
    peaks = dict.fromkeys(processes, 0)
    while running := [process for process in processes if process.poll() is None]:
        for process in running:
            memory = process.memory_info()
            peaks[process] = max(peaks[process], memory.rss - memory.shared)
        time.sleep(0.1)
    if any(process.returncode for process in processes):
        raise AssertionError("a job failed")
    total_gb = (sum(peaks.values()) + (directory / "matrix.npy").stat().st_size) / 1e9
    work = "Sixteen training jobs at once, at the 2018 size"
    return Row(work, "", "each job's own peak, plus the shared matrix", f"{total_gb:.1f} GB", "16 GB", total_gb < 16)


def measure_gpu_study(directory: Path) -> Row:
    """Measure the wall time of 50 GPU training jobs, 16 at a time, on the problem saved in `directory`."""
    work = "150 models at the 2018 size on a GPU, 16 jobs at a time"
    if not torch.cuda.is_available():
        return Row(work, "", "no GPU here", "", "120 s on an H100", None)
    with ThreadPoolExecutor(16) as pool:
        commands = (build_job_command(directory, seed, device="cuda") for seed in range(50))
        wall = measure_call(lambda: list(pool.map(measure_command, commands)))[0].wall
    return Row(work, "", torch.cuda.get_device_name(), f"{wall:.0f} s", "120 s on an H100", wall <= 120)


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    problem = make_synthetic_problem()
    epoch_seconds = measure_epoch_seconds(problem)
    yield measure_arithmetic_efficiency(epoch_seconds)
    np.save(work_directory / "matrix.npy", problem.matrix)
    problem.clips.write_parquet(work_directory / "truth.parquet")
    problem.corpus.write(work_directory)
    yield measure_parallel_job_memory(work_directory)
    yield measure_gpu_study(work_directory)

    small, large = (measure_job_seconds(scale) for scale in (0.4, 4))
    work = "A job of three epochs, at 9,000 and at 90,000 clips"
    yield Row(work, f"{small:.1f} s", f"{large:.1f} s", f"{large / small:.1f}×", "10× at most", large <= 10 * small)


def measure_job_seconds(scale: float) -> float:
    """Return the CPU time of three epochs on `scale` times the 2018 study's clips."""
    problem = make_synthetic_problem(scale)
    return measure_call(lambda: problem.train(epochs=3, device="cpu"))[0].cpu
