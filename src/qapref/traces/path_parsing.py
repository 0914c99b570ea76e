"""Parses the recording, rater and attribute from the path of a trace file."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from qapref.errors import QaprefError
from qapref.rating_tables.column_aliases import normalize_attribute_name

MSP_CONVERSATION = r"MSP-Conversation_\d+"
MSP_PART = rf"(?P<conversation>{MSP_CONVERSATION})_\d+"

# Whole words only: `val` is more often a validation directory, or a rater, than valence.
_DIMENSION_PATTERN = re.compile(r"(?i)(?<![^\W\d_])(arousal|activation|valence|dominance)(?![^\W\d_])")
_FIELD_PATTERNS = {
    "{recording}": "(?P<recording>[^/]+)",
    "{rater}": "(?P<rater>[^/]+?)",
    "{attribute}": "(?P<attribute>[^/]+?)",
}


class TraceNames(NamedTuple):
    """The names that a trace file's path gives. None where it gives no rater or attribute."""

    recording: str
    rater: str | None
    attribute: str | None
    is_carma_export: bool = False  # known only once the file is opened


def split_emotion_dimension_from_name(name: str) -> tuple[str | None, str]:
    """Return the emotion dimension in `name` and the rest of `name`, or (None, `name`) unless there is exactly one.

    >>> split_emotion_dimension_from_name("P16_Activation_r2"), split_emotion_dimension_from_name("arousal and valence")
    (('arousal', 'P16_r2'), (None, 'arousal and valence'))
    """
    prefix, *remainder = _DIMENSION_PATTERN.split(name)
    if len(remainder) != 2:
        return None, name
    return normalize_attribute_name(remainder[0]), (prefix.rstrip("_-. ") + remainder[1]).strip("_-. ")


def parse_trace_names_from_path(path: Path) -> TraceNames:
    """Parse a `path` whose file is named after its recording, or follows MSP-Conversation's PART_RATER.

    The attribute is the dimension in the name of the file or of one of its two nearest directories.
    """
    directory_dimensions = [split_emotion_dimension_from_name(directory.name)[0] for directory in path.parents[:2]]
    attribute, stem = split_emotion_dimension_from_name(path.stem)
    attribute = attribute or next(filter(None, directory_dimensions), None)
    if msp_match := re.fullmatch(rf"(?P<part>{MSP_PART})_(?P<rater>\w+)", stem):
        return TraceNames(msp_match["part"], msp_match["rater"], attribute)
    return TraceNames(stem or _get_parent_name_without_dimension(path), None, attribute)


def parse_single_rater_path(path: Path, recording: str | None = None) -> TraceNames:
    """Parse the `path` of one rater's file: RECORDING_RATER, or else RECORDING/RATER.

    `recording` is the recording's name, if the file's content gives it.
    """
    names = parse_trace_names_from_path(path)
    if recording:
        rater = names.recording.removeprefix(recording).strip("_-. ")
        return TraceNames(recording, rater or _get_parent_name_without_dimension(path), names.attribute)
    recording, _, rater = names.recording.rpartition("_")
    if recording.lower() in ("", "rater", "annotator", "observer"):
        recording, rater = _get_parent_name_without_dimension(path), names.recording
    return TraceNames(recording, rater, names.attribute)


def parse_path_with_name_template(path: Path, template: str) -> TraceNames | None:
    """Match the end of `path`, without its extension, against `template`. Return None if it does not match.

    >>> parse_path_with_name_template(Path("/data/V/ann_talk_1.csv"), "{attribute}/{rater}_{recording}")
    TraceNames(recording='talk_1', rater='ann', attribute='valence', is_carma_export=False)
    """
    match = _compile_name_template_regex(template.removesuffix(path.suffix)).search(path.with_suffix("").as_posix())
    if match is None:
        return None
    fields = match.groupdict()
    defaults = parse_trace_names_from_path(path)
    attribute = normalize_attribute_name(fields["attribute"]) if "attribute" in fields else defaults.attribute
    recording = fields.get("recording") or (
        _get_parent_name_without_dimension(path) if "rater" in fields else defaults.recording
    )
    return TraceNames(recording, fields.get("rater"), attribute)


def _get_parent_name_without_dimension(path: Path) -> str:
    """Return the first parent directory name of `path` that is non-empty once an emotion dimension is removed."""
    return next(
        (rest for directory in path.parents if (rest := split_emotion_dimension_from_name(directory.name)[1])),
        "recording",
    )


@cache
def _compile_name_template_regex(template: str) -> re.Pattern[str]:
    """Compile the `names` setting `template` to a regular expression with a named group per field."""
    tokens = re.split(r"(\{[^{}]*\}|\*+)", template)
    fields = [token for token in tokens[1::2] if token[0] == "{"]
    if not fields or len(set(fields) & set(_FIELD_PATTERNS)) < len(fields) or len(tokens) > 13:
        raise QaprefError(
            f"`names` is {template!r}. Use {', '.join(_FIELD_PATTERNS)} at most once each and up to three *, "
            "such as '{attribute}/{recording}_{rater}'."
        )
    pattern = "".join(
        _FIELD_PATTERNS.get(token, "[^/]*") if index % 2 else re.escape(token) for index, token in enumerate(tokens)
    )
    return re.compile(f"(?:^|/){pattern}$")
