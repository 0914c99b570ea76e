"""Lists the clips that are excluded because `where` removed all of their rows."""

from collections.abc import Iterable

import polars as pl

from qapref.corpora.exclusions import EXCLUSION_SCHEMA, add_exclusions, format_where_exclusion_reason
from qapref.rating_tables.stimulus_names import AUDIO_SUFFIX_PATTERN

_CLIP_NAME = AUDIO_SUFFIX_PATTERN.removesuffix("$") + r"(#[\d.]+-[\d.]*)?$"


def build_exclusions_for_filtered_clips(
    filtered_names: Iterable[tuple[str, pl.Series]], retained_names: pl.Series
) -> pl.DataFrame:
    """Return an exclusion table of the clips that are in `filtered_names` but not in `retained_names`.

    `filtered_names` holds a (condition column, removed clip names) tuple for each `where` condition.
    Filtered rows may be instruction screens. If every retained name has an audio suffix, other names are not clips.
    """
    exclusions, retained_names = EXCLUSION_SCHEMA.to_frame(), retained_names.drop_nulls().unique()
    has_suffixes = retained_names.str.contains(_CLIP_NAME).all()
    for column, names in filtered_names:
        is_clip = names.str.contains(_CLIP_NAME) if has_suffixes else ~names.str.contains("<", literal=True)
        clips = names.filter(is_clip & ~names.is_in(retained_names.implode()))
        exclusions = add_exclusions(exclusions, clips, format_where_exclusion_reason(column))
    return exclusions
