"""Extraction of real speech, against the libraries' own calls."""

import multiprocessing
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import opensmile
import polars as pl
import soundfile
from snakemake.utils import available_cpu_count

from benchmarks.measure import CREMA_D, Row, measure_call
from qapref.audio.loading import (
    SAMPLE_RATE,
    hash_waveform,
    load_waveform,
    read_mono_waveform,
    resample_and_limit_waveform,
)
from qapref.audio.validation import hash_and_validate_clips
from qapref.config.features import FeatureSet
from qapref.features.extraction import extract_missing_shard_features
from qapref.features.extractor_factory import create_extractor
from qapref.features.vector_store import VectorStore

VALIDATED_CLIPS, IS13_CLIPS, ENCODER_CLIPS = 5000, 600, 24
ENCODER = "openai/whisper-base"


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    workloads = "Extract IS13", f"Extract {ENCODER}"
    if not CREMA_D.is_dir():
        yield from (Row(workload, "", "", "needs ../shared/data/crema-d", "", None) for workload in workloads)
        return
    clips = _convert_crema_d_to_wav(work_directory)
    yield _measure_validation_and_extraction(clips, work_directory / "audited")
    clips = clips.gather_every(len(clips) // IS13_CLIPS)[:IS13_CLIPS]
    yield _measure_is13_extraction(clips, work_directory)
    yield _measure_encoder_extraction(clips[:ENCODER_CLIPS])


def _convert_crema_d_to_wav(directory: Path) -> pl.DataFrame:
    """Write CREMA-D in its published format, 16-bit WAV at 16 kHz, and return key, audio, start and end."""
    rows, sources = [], sorted((CREMA_D / "audio").iterdir())
    for source in sources[:VALIDATED_CLIPS]:
        path = directory / f"{source.stem}.wav"
        soundfile.write(path, load_waveform(source), SAMPLE_RATE)
        rows.append({"key": hash_waveform(*read_mono_waveform(path)), "audio": str(path), "start": None, "end": None})
    return pl.DataFrame(rows)


def _measure_validation_and_extraction(clips: pl.DataFrame, root: Path) -> Row:
    """Time audio validation and IS13 extraction of `clips`, against the same through libsndfile.

    libsndfile is near the fastest WAV reader, and trusts the header. Both sides alternate in one process.
    """
    is13 = FeatureSet(opensmile="is13")
    extractor = create_extractor(is13)
    baseline_seconds = qapref_seconds = 0.0
    is_identical = True

    def extract_with_soundfile(files: list[str]) -> list[str]:
        keys = [hash_waveform(*soundfile.read(file, dtype="float32")) for file in files]
        waveforms = (soundfile.read(file, dtype="float32") for file in files)
        vectors = {hash_waveform(*audio): extractor(resample_and_limit_waveform(*audio)) for audio in waveforms}
        VectorStore(root / "plain", is13).add(list(vectors), np.array(list(vectors.values())))
        return keys

    def extract_with_qapref(batch: pl.DataFrame) -> list[str]:
        validated = hash_and_validate_clips(
            batch.with_columns(pl.col("start", "end").cast(pl.Float64), clip="audio"), root / "cache", threads=1
        )
        extract_missing_shard_features(validated, is13, root)
        return validated["key"].to_list()

    for batch in clips.iter_slices(250):
        baseline_usage, expected = measure_call(partial(extract_with_soundfile, batch["audio"].to_list()))
        usage, keys = measure_call(partial(extract_with_qapref, batch))
        baseline_seconds += baseline_usage.cpu
        qapref_seconds += usage.cpu
        is_identical &= keys == expected
    return Row(
        f"Audit {len(clips):,} CREMA-D clips and extract their IS13, CPU time",
        f"the same through libsndfile: {baseline_seconds:.0f} s",
        f"{qapref_seconds:.0f} s",
        f"{qapref_seconds / baseline_seconds - 1:+.1%}, {'the same' if is_identical else 'other'} fingerprints",
        "≤ +10%",
        is_identical and qapref_seconds <= 1.1 * baseline_seconds,
    )


def _measure_is13_extraction(clips: pl.DataFrame, root: Path) -> Row:
    """Time parallel IS13 extraction of `clips` against openSMILE's `process_files`.

    Both timings include process start-up. qapref's processes are new interpreters, as its jobs are.
    """
    cores, is13 = available_cpu_count(), FeatureSet(opensmile="is13")
    smile = opensmile.Smile(opensmile.FeatureSet.IS13, "func", num_workers=cores, multiprocessing=True)
    baseline, expected = measure_call(lambda: smile.process_files(clips["audio"].to_list()))

    def extract_in_processes() -> np.ndarray:
        job = partial(extract_missing_shard_features, clips, is13, root, shard_count=cores)
        processes = [
            multiprocessing.get_context("spawn").Process(target=job, kwargs={"shard_index": index})
            for index in range(cores)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        return VectorStore(root, is13).read(clips["key"])

    usage, vectors = measure_call(extract_in_processes)
    is_identical = np.array_equal(vectors, expected.to_numpy())
    return Row(
        f"Extract IS13 from {len(clips)} CREMA-D clips with {cores} processes, CPU time",
        f"opensmile's `process_files`: {baseline.cpu:.1f} s ({baseline.wall:.1f} s wall)",
        f"{usage.cpu:.1f} s ({usage.wall:.1f} s wall), stored and read back",
        f"{baseline.cpu / usage.cpu:.2f}×, {'identical' if is_identical else 'different'} values",
        "identical; ≥ 1×, aiming at 1.3×",
        is_identical and usage.cpu <= baseline.cpu,
    )


def _measure_encoder_extraction(clips: pl.DataFrame) -> Row:
    """Time `ENCODER` on `clips` against transformers, on one thread and excluding model loading."""
    import torch
    import transformers

    torch.set_num_threads(1)
    extractor = create_extractor(FeatureSet(encoder=ENCODER), "cpu")
    log_mel = transformers.AutoFeatureExtractor.from_pretrained(ENCODER)
    encoder = transformers.AutoModel.from_pretrained(ENCODER).get_encoder()

    @torch.inference_mode()
    def extract_with_padding(waveform: np.ndarray) -> torch.Tensor:
        input_features = log_mel(waveform, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        states = torch.cat(encoder(input_features, output_hidden_states=True).hidden_states)[:, : len(waveform) // 320]
        return torch.cat([states.mean(1), states.std(1)])

    baseline, _ = measure_call(lambda: [extract_with_padding(load_waveform(path)) for path in clips["audio"]])
    usage, _ = measure_call(lambda: [extractor(load_waveform(path)) for path in clips["audio"]])
    return Row(
        f"Extract {ENCODER} from {len(clips)} CREMA-D clips on one core, CPU time a clip",
        f"transformers, padded to 30 s: {1000 * baseline.cpu / len(clips):.0f} ms",
        f"{1000 * usage.cpu / len(clips):.0f} ms",
        f"{baseline.cpu / usage.cpu:.1f}×",
        "≥ 5×",
        baseline.cpu >= 5 * usage.cpu,
    )
