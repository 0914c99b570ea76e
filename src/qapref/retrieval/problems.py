"""The reasons why a sound track was skipped or ranked only in part, as skipped.csv lists them."""

from typing import NamedTuple

import numpy as np

from qapref.audio.errors import DAMAGED
from qapref.retrieval.chunking import Chunk


class Problem(NamedTuple):
    """Why a track, or a part of it, was not ranked."""

    file: str
    track: int
    reason: str


def build_chunk_failure_problem(chunk: Chunk, reason: str) -> Problem:
    """Return the problem of a `chunk` that failed for `reason`, with its interval unless it is the entire track."""
    if chunk.start or not chunk.is_last:
        reason = f"{reason} between {chunk.start:.0f} and {chunk.end:.0f} s"
    return Problem(chunk.file, chunk.track, reason)


def list_chunk_damage_problems(chunk: Chunk, gaps: list[list[float]]) -> list[Problem]:
    """Return the problems of a truncated or damaged `chunk`. `gaps` are its undecodable intervals, in seconds."""
    reasons = []
    if chunk.is_last and chunk.stream_info.cut_short and not chunk.is_unsegmented:
        reasons.append(f"{DAMAGED}: it ends early, at {chunk.end:.0f} s")
        gaps = [[start, end] for start, end in gaps if end < chunk.end - 1]
    if gaps:
        reasons.append(f"{DAMAGED} between {np.floor(np.min(gaps)):.0f} and {np.ceil(np.max(gaps)):.0f} s")
    if chunk.start <= chunk.stream_info.timed_until < chunk.end - 1 and not chunk.is_unsegmented:
        reasons.append(
            f"times after {chunk.stream_info.timed_until:.0f} s are too early by the length of what was lost"
        )
    return [Problem(chunk.file, chunk.track, reason) for reason in reasons]
