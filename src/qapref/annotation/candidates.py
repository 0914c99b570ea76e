"""The candidates for a batch: the segments of a search under blind names, each with any reason to exclude it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from qapref.annotation.batch_directory import is_batch_directory
from qapref.annotation.exclusion import find_candidates_listed_in_path
from qapref.audio.name_matching import BLIND_NAME_LENGTH
from qapref.progress import log_message
from qapref.retrieval.segment_index import SegmentIndex, read_size_and_mtime_strings

SEEN_IN_TRAINING = "that the ranker was trained on"
UNREADABLE = "that cannot be read"
FILE_CHANGED = "whose files have changed or gone since they were ranked"


def build_candidate_segment_table(
    index: SegmentIndex, excluded: Sequence[Path], earlier_batches: Sequence[Path], *, repeat: bool
) -> pl.DataFrame:
    """Return the segments of `index` with `id`, `name`, `recording`, `exclusion_reason` and `needs_verification`.

    `exclusion_reason` is null, or completes the phrase "5 segments ...". Names depend only on the audio, so they reveal
    no rank. Recordings inherit their codes from `earlier_batches` and the ranker's training batches, whose clips are
    excluded like those of `excluded`, unless `repeat`. `needs_verification` marks a file with a new size or
    modification time: only the segment's signature tells whether the audio changed.
    """
    candidates = index.segments.with_row_index("id").with_columns(
        name=pl.col("fingerprint").str.head(BLIND_NAME_LENGTH) + ".wav",
        recording="rec-" + pl.col("fingerprint").min().over("file").str.tail(8),
    )
    paths: dict[Path, Path] = {}
    for path in (*excluded, *earlier_batches, *filter(is_batch_directory, index.training_batches)):
        paths.setdefault(path.resolve(), path)
    exclusions = {path: find_candidates_listed_in_path(path, candidates) for path in paths.values()}
    reasons = {}
    for path, (matches, unverified_count) in exclusions.items():
        if repeat and path not in excluded:
            continue
        reasons[f"of {path}"] = candidates["name"].is_in(candidates["name"][matches["id"]].implode())
        if unverified_count:
            log_message(
                f"Warning: {unverified_count:,} clips of {path} match no segment by name, and neither their audio nor "
                "their key was found. A decoder upgrade changes names: give --exclude the batch's directory or key.csv."
            )
        elif matches.is_empty():
            log_message(f"{path} holds no segment of this search.")
    if exclusions:
        candidates = _inherit_recording_codes(
            candidates, pl.concat(exclusion.matches for exclusion in exclusions.values())
        )
    if not repeat:
        reasons[SEEN_IN_TRAINING] = pl.Series(_compute_training_set_mask(index, candidates))
    states = read_size_and_mtime_strings(candidates["file"])
    candidates = candidates.with_columns(needs_verification=states.ne_missing(candidates["state"]))
    reasons[FILE_CHANGED] = states.is_null() | (candidates["needs_verification"] & candidates["signature"].is_null())
    null_reason = pl.lit(None, pl.String)
    candidates = candidates.with_columns(
        exclusion_reason=pl.coalesce(
            *(pl.when(reasons[reason]).then(pl.lit(reason)) for reason in reasons), null_reason
        )
    )
    is_duplicate = ~pl.struct("name", "exclusion_reason").is_first_distinct()
    return candidates.with_columns(
        pl.col("exclusion_reason").fill_null(pl.when(is_duplicate).then(pl.lit("that are copies of others")))
    )


def _compute_training_set_mask(index: SegmentIndex, candidates: pl.DataFrame) -> np.ndarray:
    """Return whether each of `candidates` is a train or dev clip of the ranker that made `index`."""
    return index.training_set.contains(candidates.with_columns(seconds=pl.col("outline").struct["seconds"]))


def _inherit_recording_codes(candidates: pl.DataFrame, matches: pl.DataFrame) -> pl.DataFrame:
    """Set each `recording` code to the most frequent code of its clips in earlier batches, to keep it stable.

    A clip that occurs in several recordings, such as a jingle, counts only for the likeliest source.
    """
    votes = (
        matches.drop_nulls().join(candidates.select("id", "recording"), on="id").unique(["clip", "code", "recording"])
    )
    votes = votes.with_columns(
        is_unchanged=pl.col("code") == pl.col("recording"), count=pl.len().over("code", "recording")
    )
    votes = votes.sort("is_unchanged", "count", "recording", descending=True).unique(["clip", "code"], keep="first")
    codes = votes.sort("count", "code", descending=True).unique("recording", keep="first")
    return candidates.with_columns(pl.col("recording").replace(dict(codes.select("recording", "code").iter_rows())))
