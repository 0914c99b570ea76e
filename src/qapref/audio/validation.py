"""Decodes each clip once to hash it and detect unusable audio, and caches the results."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import cast

import polars as pl

from qapref.audio.decoder import AudioStream
from qapref.audio.errors import UnusableAudioError
from qapref.audio.loading import DECODING_LIBRARIES, AudioFile, hash_waveform, open_audio
from qapref.audio.signatures import compute_signature
from qapref.audio.wav_header import parse_pcm_wav_header
from qapref.errors import QaprefError
from qapref.parallel import map_in_parallel
from qapref.progress import ProgressReporter
from qapref.storage.atomic_write import get_stat_signature
from qapref.storage.key_value_store import KeyValueStore
from qapref.storage.migrations import remove_legacy_audit_cache
from qapref.storage.source_hash import hash_code_and_dependencies

MAX_UNUSABLE_FRACTION = 0.05

_CLIP_COLUMNS = ["audio", "start", "end"]
_CACHE_SCHEMA = {"fingerprint": pl.String, "seconds": pl.Float64, "rate": pl.Int32, "signature": pl.Binary}
_BATCH_SIZE = 32  # clips; a batch grows further to keep the clips of one file together
_MIN_CLIPS_PER_WORKER = 1000  # to amortize the start of a process

Clip = tuple[str | None, float | None, float | None]  # path, start and end


def hash_and_validate_clips(clips: pl.DataFrame, cache_directory: Path, *, threads: int) -> pl.DataFrame:
    """Decode `clips` and return the columns `clip, audio, start, end, key, seconds, rate, signature, problem`.

    `key` is the waveform hash, and is null if the clip has a `problem`. Up to `threads` processes decode. A result in
    `cache_directory` is valid while the file's size and times, and the decoding code, are unchanged. Problems are not
    cached, since a read error may be transient.
    """
    remove_legacy_audit_cache(cache_directory)
    store = KeyValueStore(cache_directory, _CACHE_SCHEMA)
    code_version = hash_code_and_dependencies(__file__, *DECODING_LIBRARIES)
    file_versions = {
        path: f"{get_stat_signature(path)} {code_version}" for path in clips["audio"].drop_nulls().unique()
    }
    file_version = pl.col("audio").replace_strict(file_versions, default=None, return_dtype=pl.String)
    cache_key = pl.concat_str(
        pl.col(_CLIP_COLUMNS).cast(pl.String).fill_null(""), file_version.fill_null(""), separator="|"
    )
    table = clips.select("clip", *_CLIP_COLUMNS, key=cache_key)
    results = store.read(table["key"]).with_columns(problem=pl.lit(None, pl.String))
    uncached = table.unique("key").join(results, on="key", how="anti").sort(_CLIP_COLUMNS)
    new_results = pl.DataFrame(
        list(_process_clip_batches_in_parallel(_decode_and_hash_clips, uncached.select(_CLIP_COLUMNS).rows(), threads)),
        results.drop("key").schema,
        orient="row",
    )
    results = pl.concat([results, uncached.select("key").hstack(new_results)])
    if new_results["fingerprint"].count():
        store.replace(results.drop_nulls("fingerprint").drop("problem"))
    return table.join(results, on="key", how="left", maintain_order="left").drop("key").rename({"fingerprint": "key"})


def find_audio_header_problems(clips: pl.DataFrame) -> pl.DataFrame:
    """Return `clip, audio, start, end, problem` for `clips` without decoding, which misses silence and some damage."""
    from joblib import cpu_count

    sorted_clips = clips.select("clip", *_CLIP_COLUMNS).with_row_index().sort(_CLIP_COLUMNS)
    problems = list(
        _process_clip_batches_in_parallel(
            _find_clip_header_problems, sorted_clips.select(_CLIP_COLUMNS).rows(), cpu_count()
        )
    )
    return sorted_clips.with_columns(problem=pl.Series(problems, dtype=pl.String)).sort("index").drop("index")


def measure_durations(files: pl.Series) -> pl.Series:
    """Return the duration of each of `files` in seconds, without decoding. It is null for a null or unreadable file."""
    paths = files.drop_nulls().unique()
    results = _iter_clip_results_or_problems(
        [(path, None, None) for path in paths], _open_for_header_check, lambda audio_file, *_: audio_file.get_duration()
    )
    durations = {path: seconds for path, (seconds, _) in zip(paths, results, strict=True)}
    return files.replace_strict(durations, default=None, return_dtype=pl.Float64)


def compute_audio_file_signatures(files: Iterable[Path]) -> pl.Series:
    """Return the signature of each of `files`, or null where it is unusable."""
    signatures = []
    for path in files:
        [(signature, _)] = _iter_clip_results_or_problems(
            [(str(path), None, None)],
            open_audio,
            lambda audio_file, *_: compute_signature(audio_file.read(), audio_file.sample_rate),
        )
        signatures.append(signature)
    return pl.Series("signature", signatures, pl.Binary)


def check_unusable_fraction(validated_clips: pl.DataFrame, corpus_name: str) -> None:
    """Raise `QaprefError`, listing the problems, if over `MAX_UNUSABLE_FRACTION` of `validated_clips` have one."""
    unusable = validated_clips.filter(pl.col("problem").is_not_null())
    if unusable.height <= MAX_UNUSABLE_FRACTION * validated_clips.height:
        return
    if (validated_clips["problem"] == "missing").sum() == validated_clips.height:
        example_path = Path(validated_clips["audio"][0] or validated_clips["clip"][0])
        directory_hint = "" if example_path.parent.is_dir() else f" The directory {example_path.parent} does not exist."
        raise QaprefError(
            f"Corpus {corpus_name}: none of its {validated_clips.height:,} audio files was found, "
            f"such as {example_path}.{directory_hint} Set `audio` to the directory that contains them."
        )
    summary = (
        f"Corpus {corpus_name}: {unusable.height:,} of {validated_clips.height:,} clips are unusable, more than the "
        f"{MAX_UNUSABLE_FRACTION:.0%} that may be excluded. Repair their audio, or remove them from the ratings."
    )
    raise QaprefError("\n".join([summary, *(f"  {line}" for line in describe_audio_problems(validated_clips))]))


def describe_audio_problems(validated_clips: pl.DataFrame) -> list[str]:
    """Return one line for each distinct `problem` in `validated_clips`, with its count and up to three files."""
    problem_groups = (
        validated_clips.drop_nulls("problem").group_by("problem").agg(pl.len(), pl.col("audio").unique().sort())
    )
    lines = []
    for problem, clip_count, files in problem_groups.sort("len", "problem", descending=[True, False]).iter_rows():
        ellipsis = ", ..." if len(files) > 3 else ""
        lines.append(f"{clip_count:,} {problem}: {', '.join(map(str, files[:3]))}{ellipsis}")
    return lines


def _process_clip_batches_in_parallel[Result](
    process_batch: Callable[[list[Clip]], list[Result]], clips: list[Clip], max_workers: int
) -> Iterator[Result]:
    """Yield the result for each of the sorted `clips`, running `process_batch` in up to `max_workers` processes."""
    batches: list[list[Clip]] = [[]]
    for clip in clips:
        if len(batches[-1]) >= _BATCH_SIZE and clip[0] != batches[-1][-1][0]:
            batches.append([])
        batches[-1].append(clip)
    progress = ProgressReporter("Reading audio")
    completed_count = 0
    for batch_results in map_in_parallel(
        process_batch, [(batch,) for batch in batches], min(max_workers, len(clips) // _MIN_CLIPS_PER_WORKER)
    ):
        yield from batch_results
        completed_count += len(batch_results)
        progress(f"{completed_count:,} of {len(clips):,} clips")


def _open_for_header_check(path: str) -> AudioFile:
    """Open `path` for duration and range checks only. A standard PCM WAV bypasses FFmpeg."""
    return AudioFile([cast(AudioStream, header)]) if (header := parse_pcm_wav_header(path)) else open_audio(path)


def _find_clip_header_problems(clips: list[Clip]) -> list[str | None]:
    """Return the problem of each of `clips` that is detectable without decoding, or None."""
    return [
        problem
        for _, problem in _iter_clip_results_or_problems(
            clips, _open_for_header_check, AudioFile.compute_validated_sample_range
        )
    ]


def _decode_and_hash_clips(clips: list[Clip]) -> list[tuple]:
    """Decode `clips` and return (waveform hash, seconds, sample rate, signature, problem) for each."""

    def decode_and_hash_clip(
        audio_file: AudioFile, start: float | None, end: float | None
    ) -> tuple[str, float, int, bytes | None]:
        mono = audio_file.read(start, end)
        return (
            hash_waveform(mono, audio_file.sample_rate),
            len(mono) / audio_file.sample_rate,
            audio_file.sample_rate,
            compute_signature(mono, audio_file.sample_rate),
        )

    return [
        (*(result or [None] * len(_CACHE_SCHEMA)), problem)
        for result, problem in _iter_clip_results_or_problems(clips, open_audio, decode_and_hash_clip)
    ]


def _iter_clip_results_or_problems[Result](
    clips: list[Clip],
    open_file: Callable[[str], AudioFile],
    process_clip: Callable[[AudioFile, float | None, float | None], Result],
) -> Iterator[tuple[Result | None, str | None]]:
    """Yield (result of `process_clip`, None) or (None, problem) for each of the sorted `clips`.

    `open_file` is called once per file.
    """
    for path, file_clips in groupby(clips, itemgetter(0)):
        try:
            audio_file = open_file(path or "")
        except UnusableAudioError as error:
            yield from [(None, error.reason) for _ in file_clips]
            continue
        with audio_file:
            for _, start, end in file_clips:
                try:
                    yield process_clip(audio_file, start, end), None
                except UnusableAudioError as error:
                    yield None, error.reason
