"""Name the unit by which a split groups clips: speakers, or recordings whose speakers are unknown."""

import polars as pl

from qapref.rating_tables.column_aliases import RECORDING_CODE
from qapref.traces.path_parsing import MSP_CONVERSATION


def get_split_unit_name(split: pl.DataFrame) -> str:
    """Return "speaker", "recording" or "speaker or recording": what the `speaker` column of `split` identifies.

    If the speaker is unknown, that column holds a batch's recording code or an MSP-Conversation name. Only the unit
    "speaker" guarantees that no voice is in two partitions.

    >>> for speakers in (["anna", None], ["rec-0123abcd", None], ["anna", "rec-0123abcd"]):
    ...     print(get_split_unit_name(pl.DataFrame({"speaker": speakers})))
    speaker
    recording
    speaker or recording
    """
    is_recording = split["speaker"].cast(pl.String).str.contains(f"{RECORDING_CODE}|^{MSP_CONVERSATION}$")
    if not is_recording.any():
        return "speaker"
    return "recording" if is_recording.all() else "speaker or recording"


def pluralize_split_unit(unit: str) -> str:
    """Return the plural of a result of `get_split_unit_name`.

    >>> pluralize_split_unit("recording"), pluralize_split_unit("speaker or recording")
    ('recordings', 'speakers or recordings')
    """
    return " or ".join(f"{noun}s" for noun in unit.split(" or "))


def format_split_unit_count(clips: pl.DataFrame) -> str:
    """Return the number of distinct values in the `speaker` column of `clips`, with their unit.

    >>> format_split_unit_count(pl.DataFrame({"speaker": ["rec-0123abcd", "rec-4567abcd", None]}))
    '2 recordings'
    """
    count, unit = clips["speaker"].drop_nulls().n_unique(), get_split_unit_name(clips)
    return f"{count:,} {unit if count == 1 else pluralize_split_unit(unit)}"
