"""Propose `levels`, `missing` and `scale` from each attribute's answers."""

import math
import re
from typing import Any

import polars as pl

from qapref.rating_tables.scale_parsing import find_off_scale_values, is_missing_value_code
from qapref.schema_inference.column_types import parse_numbers
from qapref.schema_inference.proposal import Candidate, Proposal

# Each is one scale from low to high. Words between bars are alternatives for one level.
_VERBAL_SCALES = (
    "none|not at all|not, a little|slightly|slight|mild|mildly|a bit, somewhat, moderate|moderately, "
    "quite a bit|quite, "
    "very|a lot|very much|strong|strongly, extremely|extreme",
    "very low, low, somewhat low, medium|neutral|moderate|average, somewhat high, high, very high",
    "bad, poor, fair, good, very good, excellent",
    "very poor|very bad, poor|bad, fair|neutral|average|ok, good, very good",
    "strongly disagree, disagree, somewhat disagree|slightly disagree, neutral|neither agree nor disagree|undecided, "
    "somewhat agree|slightly agree, agree, strongly agree",
    "never, rarely|seldom, sometimes, often, always",
    *(
        f"extremely {low}, very {low}, {low}|moderately {low}, somewhat {low}|slightly {low}, "
        f"neutral|neither {high} nor {low}|neither {low} nor {high}, "
        f"somewhat {high}|slightly {high}, {high}|moderately {high}, very {high}, extremely {high}"
        for low, high in (("negative", "positive"), ("unpleasant", "pleasant"), ("calm", "excited"), ("weak", "strong"))
    ),
)
_NO_ANSWER = (
    r"(?i)^((i )?(don.?t|do not) know|(can.?t|cannot) (tell|say|hear)|not applicable|no answer|skip(ped)?|unsure"
    r"|not sure|prefer not to say|missing)$"
)
_EMPTY_CELL = r"(?i)^(na|n/a|n\.a\.|#n/a|nan|null|[-–—.?]+)$"
_NUMBERED_LABEL = r"^(?:\['|num_)?([-+]?\d+(?:\.\d+)?)(?:$|'\]$|\W+[^\W\d])|[(=] ?([-+]?\d+)\)?$"  # 1 - calm, Calm (1)
_SLIDER_BOUNDS = ((0, 1), (-1, 1), (0, 10), (-10, 10), (0, 100), (-50, 50), (-100, 100))
_MAX_LEVELS = 11
_COMMENTS = {
    "levels": "the number of each label",
    "missing": "codes for no rating",
    "scale": "as far as the ratings show",
}


def find_word_levels(cells: pl.Series) -> dict[str, float]:
    """Return the number of each label in `cells`, from the number in it or from a known scale, or else nothing.

    >>> [find_word_levels(pl.Series(cells)) for cells in (["Moderate", "None", "A little"], ["1 (calm)", "2"])]
    [{'None': 0, 'A little': 1, 'Moderate': 2}, {'1 (calm)': 1.0, '2': 2.0}]
    """
    labels = cells.drop_nulls().unique().sort()
    labels = labels.filter(~labels.str.contains(f"{_NO_ANSWER}|{_EMPTY_CELL}"))
    if not 2 <= len(labels) <= 3 * _MAX_LEVELS:
        return {}
    matches = {label: re.search(_NUMBERED_LABEL, label) for label in labels if label.lower() != "none"}
    levels = {label: float(match[1] or match[2]) for label, match in matches.items() if match}
    if len(levels) == len(matches) > parse_numbers(labels).count():
        is_keyboard = all(label.isdigit() or label.startswith(("num_", "['")) for label in levels)  # 6 is num_6
        if len(levels) > 1 and (is_keyboard or len(set(levels.values())) == len(levels)):
            return dict(sorted(levels.items(), key=lambda item: item[1]))
    for scale in _VERBAL_SCALES:
        index_by_word = {word: index for index, words in enumerate(scale.split(", ")) for word in words.split("|")}
        if all(label.lower() in index_by_word for label in labels):
            indices = dict(
                sorted(((label, index_by_word[label.lower()]) for label in labels), key=lambda item: item[1])
            )
            used_indices, lowest = sorted(set(indices.values())), 0 if scale == _VERBAL_SCALES[0] else 1
            return {label: lowest + used_indices.index(index) for label, index in indices.items()}
    return {}


def propose_scales(proposal: Proposal, answers: dict[str, pl.Series]) -> None:
    """Add the `levels`, `missing` and `scale` that `proposal` lacks, from the text `answers` of each attribute."""
    settings: dict[str, dict[str, Any]] = {key: {} for key in _COMMENTS}
    has_unknown_order = may_be_bipolar = False
    for name, cells in answers.items():
        labels = cells.drop_nulls().unique().sort()
        codes: list[Any] = labels.filter(labels.str.contains(_NO_ANSWER)).to_list()
        words = labels.filter(parse_numbers(labels).is_null() & ~labels.str.contains(f"{_NO_ANSWER}|{_EMPTY_CELL}"))
        values = parse_numbers(cells).filter(parse_numbers(cells).is_finite())
        if not words.str.contains(r"(?i)^(true|false|yes|no|none)$").all():
            if levels := find_word_levels(labels):
                settings["levels"][name] = levels
            elif len(words) <= _MAX_LEVELS and values.is_empty():
                settings["levels"][name] = {word: number for number, word in enumerate(words, 1)}
                has_unknown_order = True
        elif len(values):
            outliers = find_off_scale_values(values)
            codes += filter(is_missing_value_code, outliers)
            may_be_bipolar |= -1 in outliers and 0.0 in values
            if all(map(is_missing_value_code, outliers)):
                settings["scale"][name] = find_scale_bounds(values.filter(~values.is_in(outliers)))
        settings["missing"][name] = codes
    proposed = {}
    for key, value_by_attribute in settings.items():
        if (
            present := {name: value for name, value in value_by_attribute.items() if value}
        ) and key not in proposal.settings:
            first = next(iter(present.values()))
            proposed[key] = first if all(present.get(name) == first for name in answers) else present
    if has_unknown_order and "levels" in proposed:
        candidate = Candidate({"levels": proposed.pop("levels")}, "in alphabetical order: correct the numbers")
        proposal.ask("Which number does each label stand for?", [candidate])
    if may_be_bipolar and "missing" in proposed and "scale" not in proposal.settings:
        code_settings: dict[str, Any] = {key: proposed.pop(key) for key in ("missing", "scale") if key in proposed}
        values = parse_numbers(pl.concat(answers.values()))
        candidates = [Candidate(code_settings, "no rating"), Candidate({"scale": [-1, values.max()]}, "a rating")]
        proposal.ask("What does -1 mean?", candidates)
    for key, value in proposed.items():
        proposal.set_value(key, value, _COMMENTS[key])


def find_scale_bounds(values: pl.Series) -> list[int] | None:
    """Return the bounds of the usual scale that holds `values`, or None if they are binary.

    >>> [find_scale_bounds(pl.Series(values)) for values in ([2.0, 7], [3.0, 96], [-0.4, 0.8])]
    [[1, 7], [0, 100], [-1, 1]]
    """
    values = values.filter(values.is_finite()).unique().sort()
    if set(values.head(3)) <= {0, 1}:
        return None
    low, high = math.floor(values[0]), math.ceil(values[-1])
    if high - low <= 10 and high <= 11 and (low >= 1 or high - low > 2):
        return [min(low, 1), max(high, 2)]
    slider_bounds = ([bottom, top] for bottom, top in _SLIDER_BOUNDS if bottom <= low and high <= top)
    return next(slider_bounds, [low, max(high, low + 1)])
