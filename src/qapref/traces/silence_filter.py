"""Excludes the bins of traces that lie past the end of their audio or in digital silence."""

import math

import polars as pl

from qapref.audio.errors import SILENT, UnusableAudioError
from qapref.audio.loading import MIN_CLIP_SECONDS, AudioFile, open_audio
from qapref.corpora.exclusions import EXCLUSION_SCHEMA, add_exclusions
from qapref.errors import QaprefError


def exclude_silent_bins(clips: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the `clips` (bins) that have sound, and the exclusions: bins past the audio's end or in digital silence.

    These exclusions are not audio errors. A file that is unreadable, truncated or silent throughout keeps its
    bins, so that the audit reports it. `clips` has a column `limit`: the end of the rated interval in seconds, or null.
    """
    retained_tables = []
    clips_past_end = list[str]()
    for (path,), file_clips in clips.partition_by("audio", as_dict=True).items():
        try:
            with open_audio(path or "") as file:
                end = pl.min_horizontal("end", "limit", math.inf if file.is_truncated() else file.get_duration())
                min_duration = ((pl.col("end") - pl.col("start")) / 2).clip(MIN_CLIP_SECONDS)
                clips_in_range = file_clips.filter((end - pl.col("start") - min_duration).round(9) >= 0).with_columns(
                    end=end
                )
                intervals = clips_in_range.select("start", "end").rows()
                silent_intervals = {interval for interval in sorted(set(intervals)) if _is_silent(file, *interval)}
                is_silent = [interval in silent_intervals for interval in intervals]
        except UnusableAudioError:
            retained_tables.append(file_clips)
            continue
        retained_tables.append(clips_in_range if all(is_silent) else clips_in_range.filter(~pl.Series(is_silent)))
        clips_past_end.extend(file_clips.join(clips_in_range, "clip", "anti")["clip"])
    if len(clips_past_end) > clips.height / 2:
        raise QaprefError(
            f"{len(clips_past_end):,} of {clips.height:,} bins lie past the end of their audio, such as "
            f"{clips['audio'][0]}. Check that `audio` holds the whole recordings, and that times are in seconds."
        )
    remaining = pl.concat(retained_tables)
    reason = "it lies mostly or wholly past the end of its audio"
    exclusions = add_exclusions(EXCLUSION_SCHEMA.to_frame(), pl.Series(clips_past_end), reason)
    return remaining, add_exclusions(exclusions, clips.join(remaining, "clip", "anti")["clip"], SILENT)


def _is_silent(file: AudioFile, start: float, end: float) -> bool:
    """Return whether `file` is digital silence from `start` to `end` (seconds). Decode a short prefix first."""
    for interval in ((start, min(end, start + 2 * MIN_CLIP_SECONDS)), (start, end)):
        try:
            file.read(*interval)
            return False
        except UnusableAudioError as error:
            if error.reason != SILENT:
                return False
    return True
