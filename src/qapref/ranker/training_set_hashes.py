"""Hashes of a ranker's train and dev clips (its "seen" clips), and the membership test that detects data leakage.

Neither audio nor names can be recovered from what is stored.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save

from qapref.audio.name_matching import BLIND_NAME_LENGTH, BLIND_NAME_PATTERN, get_casefolded_file_stem
from qapref.audio.signatures import SIGNATURE_BYTES, mask_stationary_signatures, match_signatures, stack_signatures
from qapref.audio.validation import compute_audio_file_signatures, measure_durations
from qapref.ranker.manifest import hashes_to_uint64
from qapref.rating_tables.batch_clips import build_recording_code_expression, has_hashed_batch_clip_names
from qapref.result_paths import ResultPaths

TRAINING_SET_FILE = "seen.safetensors"

_CLIP_SCHEMA = {"name": pl.UInt64, "seconds": pl.Float32, "start": pl.Float32, "end": pl.Float32}
_NO_SIGNATURES = np.empty((0, SIGNATURE_BYTES), np.uint8)
_NO_RECORDINGS = np.empty(0, np.uint64)
_BLIND_NAME_SHIFT_BITS = 64 - 4 * BLIND_NAME_LENGTH  # a blind name is the leading hex digits of a fingerprint
_DURATION_TOLERANCE = 0.13  # seconds; a lossy codec's padding: one AAC frame at 8 kHz
_MIN_OVERLAP_SECONDS = 0.05  # neighbours that only touch are two clips
_IS_INTERVAL = pl.col("start").is_not_null() | pl.col("end").is_not_null()


@dataclass(frozen=True)
class TrainingSetHashes:
    """The audio `fingerprints`, the decoder-independent `signatures` and the file names of a set of clips.

    `clips` has each clip's hashed file `name`, that file's duration in `seconds`, and `start` and `end` if the clip is
    an interval of the file. `recordings` has the hashed codes of the recordings from which batches cut the clips.
    """

    fingerprints: np.ndarray
    clips: pl.DataFrame
    signatures: np.ndarray = field(default_factory=_NO_SIGNATURES.copy)
    recordings: np.ndarray = field(default_factory=_NO_RECORDINGS.copy)

    @classmethod
    def from_clips(cls, clips: pl.DataFrame) -> Self:
        """Hash `clips`, an audit table with `audio` and the nullable `start`, `end`, `key`, `seconds`, `signature`."""
        start = pl.when(_IS_INTERVAL).then(pl.col("start").fill_null(0))
        recording_files = clips.select(pl.when(_IS_INTERVAL).then("audio")).to_series()
        rows = clips.select(
            name=_hash_file_names(clips["audio"]),
            seconds=pl.when(_IS_INTERVAL).then(measure_durations(recording_files)).otherwise("seconds"),
            start=start,
            end=pl.coalesce("end", start + pl.col("seconds")),
        )
        signatures = np.unique(stack_signatures(clips["signature"]), axis=0)
        return cls(
            np.unique(hashes_to_uint64(clips["key"].drop_nulls())), _cast_and_deduplicate_clips(rows), signatures
        )

    @classmethod
    def from_fingerprints(cls, fingerprints: np.ndarray) -> Self:
        return cls(fingerprints, pl.DataFrame(schema=_CLIP_SCHEMA))

    @classmethod
    def from_study(cls, result_paths: ResultPaths) -> Self:
        """Hash the clips that any fold has in train or dev. A corpus without audio contributes only names."""
        split = pl.read_parquet(
            result_paths.study_directory / "split.parquet", columns=["source", "clip", "part", "session"], glob=False
        )
        seen_clips = split.filter(pl.col("part").is_in(["train", "dev"])).drop("part").unique()
        recording_codes = seen_clips.select(build_recording_code_expression("session")).to_series().drop_nulls()
        columns = {"audio": pl.String, "key": pl.String, "signature": pl.Binary}
        columns |= dict.fromkeys(("start", "end", "seconds"), pl.Float64)
        corpora = [pl.DataFrame(schema=columns)]
        for (source,), rows in seen_clips.group_by("source"):
            if (audit_path := result_paths.get_corpus_directory(source) / "audit.parquet").exists():
                rows = rows.join(pl.read_parquet(audit_path, glob=False), on="clip", how="left")
            corpora.append(rows)
        hashes = cls.from_clips(
            pl.concat(corpora, how="diagonal_relaxed").with_columns(audio=pl.coalesce("audio", "clip"))
        )
        return replace(hashes, recordings=np.unique(_hash_file_names(recording_codes)))

    def __or__(self, other: TrainingSetHashes) -> TrainingSetHashes:
        return TrainingSetHashes(
            np.union1d(self.fingerprints, other.fingerprints),
            _cast_and_deduplicate_clips(pl.concat([self.clips, other.clips])),
            np.unique(np.concatenate([self.signatures, other.signatures]), axis=0),
            np.union1d(self.recordings, other.recordings),
        )

    def contains(self, clips: pl.DataFrame) -> np.ndarray:
        """Return whether each row is a seen clip, by `contains_audio` or by its file's name and duration.

        `clips` has `file`, that file's duration in `seconds`, `start`, `end`, `fingerprint` and `signature`. All but
        `file` may be null. A null duration is read from the file where it is needed.
        """
        is_seen = self.contains_audio(clips)
        has_known_name = self.contains_file_names(clips["file"])
        is_seen[has_known_name] |= self._compute_seen_file_overlap_mask(clips.filter(has_known_name))
        return is_seen

    def contains_audio(self, clips: pl.DataFrame) -> np.ndarray:
        """Return whether each of `clips` is a seen clip by its `fingerprint`, `signature` or blind `file` name."""
        blind_names = clips["file"].str.extract(BLIND_NAME_PATTERN).fill_null("0")
        has_blind_name = blind_names.str.contains("[a-f]")  # twelve digits without a letter may be a timestamp
        is_seen = (
            self.contains_fingerprints(clips["fingerprint"])
            | self.contains_file_names(
                clips["fingerprint"].fill_null("0" * BLIND_NAME_LENGTH).str.head(BLIND_NAME_LENGTH)
            )
            | np.isin(hashes_to_uint64(blind_names), self.fingerprints >> _BLIND_NAME_SHIFT_BITS)
            | (self.contains_file_names(clips["file"]) & has_blind_name.to_numpy())
        )
        signatures = mask_stationary_signatures(clips["signature"])
        is_seen[match_signatures(signatures, self.signatures)["query"].to_numpy()] = True
        return is_seen

    def find_seen_batch_clip_paths(self, ranker_directory: Path) -> list[Path]:
        """Return the seen clips of batches that still exist, if `ranker_directory` is in its study's results."""
        results_directory = (ranker_directory / "../../..").resolve()
        paths = set()
        for audit_path in results_directory.glob("corpora/*/audit.parquet"):
            audit_table = pl.read_parquet(audit_path, columns=["audio", "key"], glob=False)
            if has_hashed_batch_clip_names(audit_table["audio"]):
                seen_files = audit_table.filter(self.contains_fingerprints(audit_table["key"]))["audio"]
                paths |= {results_directory.parent / file for file in seen_files}
        return sorted(filter(Path.is_file, paths))

    def copy_with_missing_signatures_computed(self, ranker_directory: Path) -> Self:
        """If no signatures were stored, compute those of batch clips, which no name links to their recordings."""
        if len(self.signatures):
            return self
        return replace(
            self,
            signatures=stack_signatures(
                compute_audio_file_signatures(self.find_seen_batch_clip_paths(ranker_directory))
            ),
        )

    def contains_fingerprints(self, fingerprints: Iterable[str | None]) -> np.ndarray:
        """Return whether each fingerprint is that of a seen clip."""
        return np.isin(hashes_to_uint64(fingerprint or "0" for fingerprint in fingerprints), self.fingerprints)

    def contains_file_names(self, names: Iterable[str]) -> np.ndarray:
        """Return whether each of `names` is a seen file's, ignoring directory, extension, case and `#start-end`."""
        return np.isin(_hash_file_names(names), self.clips["name"].to_numpy())

    def contains_recordings(self, sessions: pl.Series) -> np.ndarray:
        """Return whether each of `sessions` is the code of a recording from which a seen clip was cut."""
        return np.isin(_hash_file_names(sessions.fill_null("")), self.recordings)

    def _compute_seen_file_overlap_mask(self, clips: pl.DataFrame) -> np.ndarray:
        """Return whether each row overlaps a seen clip of a file with its name and, where both are known, duration."""
        unmeasured_files = clips.select(pl.when(pl.col("seconds").is_null()).then("file")).to_series()
        queries = clips.select(
            *("file", "start", "end"),
            seconds=pl.coalesce("seconds", measure_durations(unmeasured_files)),
            name=_hash_file_names(clips["file"]),
        )
        pairs = queries.with_row_index().lazy().join(self.clips.lazy(), on="name", suffix="_seen")
        has_same_duration = (pl.col("seconds") - pl.col("seconds_seen")).abs() <= _DURATION_TOLERANCE
        overlap_seconds = pl.min_horizontal("end", "end_seen") - pl.max_horizontal("start", "start_seen")
        pairs = pairs.filter(
            has_same_duration.fill_null(True), (overlap_seconds > _MIN_OVERLAP_SECONDS).fill_null(True)
        )
        if self._are_duration_matches_coincidental(queries):
            pairs = pairs.filter(has_same_duration.is_null() | pl.col("start_seen").is_not_null())
        elif len(self.signatures):  # for whole files of a fixed duration, only the signatures are evidence
            is_whole_file = ~(pl.col("end") - pl.col("start") < pl.col("seconds") - _DURATION_TOLERANCE).fill_null(
                False
            )
            has_fixed_duration = has_same_duration & pl.col("seconds_seen").is_in(self._find_fixed_durations(queries))
            pairs = pairs.remove(has_fixed_duration, is_whole_file, pl.col("start_seen").is_null())
        return np.isin(np.arange(len(clips)), pairs.select("index").collect(engine="streaming")["index"].to_numpy())

    def _find_fixed_durations(self, queries: pl.DataFrame) -> list[float]:
        """Return the duration, if any, that several and over half of the whole seen clips named like `queries` have."""
        whole_clips = self.clips.filter(pl.col("start").is_null()).join(queries, on="name", how="semi")
        counts = whole_clips["seconds"].drop_nulls().value_counts()
        return counts.filter(pl.col("count") > max(1, len(whole_clips) / 2))["seconds"].to_list()

    def _are_duration_matches_coincidental(self, queries: pl.DataFrame) -> bool:
        """Return whether under half of the files named like a whole seen clip have its duration, as chance explains.

        In two unrelated corpora of 001.wav to 500.wav, dozens of equally named clips have equal durations.
        """
        whole_clips = self.clips.filter(pl.col("start").is_null()).drop_nulls("seconds")
        pairs = queries.drop_nulls("seconds").unique("file").join(whole_clips, on="name", suffix="_seen")
        has_same_duration = (pl.col("seconds") - pl.col("seconds_seen")).abs() <= _DURATION_TOLERANCE
        match_count = pairs.filter(has_same_duration)["file"].n_unique()
        if 2 * match_count >= pairs["file"].n_unique():
            return False
        seen_durations, durations = whole_clips["seconds"].sort().to_numpy(), pairs["seconds"].to_numpy()
        lower, upper = np.searchsorted(
            seen_durations, [durations - _DURATION_TOLERANCE, durations + _DURATION_TOLERANCE]
        )
        expected_count = (upper - lower).sum() / len(seen_durations)
        return bool(match_count <= expected_count + 3 * np.sqrt(expected_count))

    def save(self, path: Path) -> None:
        """Write a safetensors file of 52 bytes per clip: a file is listed once, and its intervals hold its index."""
        files = self.clips.select("name", "seconds", whole=pl.col("start").is_null()).unique(maintain_order=True)
        intervals = self.clips.drop_nulls("start").join(
            files.with_row_index().filter(~pl.col("whole")),
            on=["name", "seconds"],
            nulls_equal=True,
            maintain_order="left",
        )
        tensors = {
            "fingerprints": self.fingerprints,
            "signatures": self.signatures,
            "recordings": self.recordings,
            "names": files["name"].to_numpy(),
            "seconds": files["seconds"].to_numpy(),
            "stretch_files": intervals["index"].to_numpy(),
            "stretches": intervals.select("start", "end").to_numpy(order="c"),
        }
        path.write_bytes(save(tensors))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the safetensors file that `save` wrote to `path`."""
        tensors = load_file(path)
        files = pl.DataFrame({"name": tensors["names"], "seconds": tensors["seconds"]}).with_row_index()
        start, end = tensors["stretches"].T
        intervals = pl.DataFrame({"index": tensors["stretch_files"], "start": start, "end": end})
        clips = _cast_and_deduplicate_clips(files.join(intervals, on="index", how="left").fill_nan(None))
        return cls(
            tensors["fingerprints"],
            clips,
            tensors.get("signatures", _NO_SIGNATURES),
            tensors.get("recordings", _NO_RECORDINGS),
        )


def _cast_and_deduplicate_clips(clips: pl.DataFrame) -> pl.DataFrame:
    """Cast `clips` to `_CLIP_SCHEMA`, remove duplicates and sort."""
    return clips.select(pl.col(name).cast(dtype) for name, dtype in _CLIP_SCHEMA.items()).unique().sort(*_CLIP_SCHEMA)


def _hash_file_names(names: Iterable[str]) -> np.ndarray:
    """Return a uint64 hash of each of `names`, after `get_casefolded_file_stem`."""
    names = list(names)
    hashes = {
        name: hashlib.sha256(get_casefolded_file_stem(name).encode(errors="replace")).hexdigest() for name in set(names)
    }
    return hashes_to_uint64(map(hashes.__getitem__, names))
