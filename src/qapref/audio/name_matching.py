"""Matches differently spelled names of the same audio file, without file system access."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

# In order of preference among files with the same stem.
AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".opus", ".mp3", ".oga", ".aiff", ".aif", ".au", ".caf", ".sph", ".w64"),
    *(".aifc", ".rf64", ".bwf", ".wv", ".ape", ".m4a", ".m4b", ".aac", ".mka", ".weba", ".wma", ".amr", ".spx"),
    *(".mp2", ".ac3", ".gsm", ".g722", ".webm", ".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".ogv", ".avi", ".wmv"),
    *(".flv", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mxf"),
)

_SUFFIX_PRIORITY = {suffix: priority for priority, suffix in enumerate(("", *AUDIO_SUFFIXES))}
BLIND_NAME_LENGTH = 12  # a batch names a clip by this many leading digits of its waveform hash
BLIND_NAME_PATTERN = rf"(?:^|[/\\])([0-9a-f]{{{BLIND_NAME_LENGTH}}})\.\w+$"
SEGMENT_SUFFIX = re.compile(r"#[\d.]+-[\d.]*$")


@dataclass(frozen=True)
class NameMatches:
    matched: dict[str, str] = field(default_factory=dict)  # maps each name to its candidate
    # The candidates of each name that matches several, or whose candidate also matches another file's name.
    ambiguous: dict[str, list[str]] = field(default_factory=dict)
    multi_format_names: list[str] = field(
        default_factory=list
    )  # matched names whose candidates differed only in suffix


class _ParsedName(NamedTuple):
    parts: tuple[str, ...]  # the directories, then the stem with any `#start-end`
    casefolded_parts: tuple[str, ...]
    suffix: str


def match_audio_file_names(
    names: Iterable[str],
    candidates: Iterable[str],
    *,
    reserved_candidates: Collection[str] = (),
    ignore_directories: bool = False,
) -> NameMatches:
    r"""Match each of `names` to the one of `candidates` that denotes the same file, or the same `#start-end` of it.

    An equal name is preferred. Otherwise the two may differ in path separators, case and audio suffix, and either may
    lack the other's leading directories. With `ignore_directories`, the names that remain are matched by stem only. No
    candidate is matched to the names of two different files, so one in `reserved_candidates` is matched only to its own
    name without the suffix.

    >>> candidates = ["x/a.flac", "b#1-2", "b#2-3", "x/c.wav", "y/c.wav"]
    >>> matches = match_audio_file_names(["A", r"wav\b.wav#1-2", "c", "d"], candidates)
    >>> list(matches.matched.values()), matches.ambiguous
    (['x/a.flac', 'b#1-2'], {'c': ['x/c.wav', 'y/c.wav']})
    """
    unique_names, unique_candidates = dict.fromkeys(names), dict.fromkeys(candidates)
    matches = NameMatches({name: name for name in unique_names if name in unique_candidates})
    if not unique_candidates:
        return matches
    for by_stem_only in (False, True) if ignore_directories else (False,):
        unmatched = [name for name in unique_names if name not in matches.matched and name not in matches.ambiguous]
        if unmatched:
            used_candidates = {*reserved_candidates, *matches.matched.values()}
            _add_closest_matches(unmatched, unique_candidates, used_candidates, by_stem_only, matches)
    return matches


def get_casefolded_file_stem(name: str) -> str:
    r"""Return `name` case-folded, and without its directories, audio suffix and `#start-end`.

    >>> get_casefolded_file_stem(r"C:\data\Talk.1.WAV#2-3")
    'talk.1'
    """
    return SEGMENT_SUFFIX.sub("", _parse_audio_file_name(name).casefolded_parts[-1])


def _add_closest_matches(
    names: list[str], candidates: Iterable[str], reserved_candidates: set[str], by_stem_only: bool, matches: NameMatches
) -> None:
    """Add each of `names` to `matches` with its closest candidate, or as ambiguous if that is not unique.

    Unless `by_stem_only`, the directories of a name and its candidate must agree as far as both have them.
    """
    candidates_by_stem = defaultdict(list)
    for candidate in candidates:
        parsed_candidate = _parse_audio_file_name(candidate)
        candidates_by_stem[parsed_candidate.casefolded_parts[-1]].append((candidate, parsed_candidate))
    names_by_candidate: dict[str, dict[str, _ParsedName]] = defaultdict(dict)
    multi_format_names = set()
    for name in names:
        parsed_name = _parse_audio_file_name(name)
        ranked_candidates = [
            (_compute_name_distance_sort_key(parsed_name, other), _SUFFIX_PRIORITY[other.suffix], candidate, other)
            for candidate, other in candidates_by_stem.get(parsed_name.casefolded_parts[-1], ())
            if by_stem_only or _has_same_trailing_parts(parsed_name, other)
        ]
        if not ranked_candidates:
            continue
        min_distance, _, candidate, closest = min(ranked_candidates)
        tied_candidates = [entry for entry in ranked_candidates if entry[0] == min_distance]
        if any(other.parts != closest.parts for *_, other in tied_candidates):
            matches.ambiguous[name] = sorted(entry[2] for entry in tied_candidates)
        elif candidate not in reserved_candidates or (
            parsed_name.casefolded_parts == closest.casefolded_parts and not parsed_name.suffix
        ):
            names_by_candidate[candidate][name] = parsed_name._replace(suffix=parsed_name.suffix or closest.suffix)
            if len(tied_candidates) > 1:
                multi_format_names.add(name)
    for candidate, parsed_names in names_by_candidate.items():
        if len({(parsed.casefolded_parts, parsed.suffix) for parsed in parsed_names.values()}) > 1:
            matches.ambiguous.update({name: [candidate] for name in parsed_names})
        else:
            matches.matched.update(dict.fromkeys(parsed_names, candidate))
            matches.multi_format_names.extend(name for name in parsed_names if name in multi_format_names)


def _has_same_trailing_parts(name: _ParsedName, other: _ParsedName) -> bool:
    """Return whether the shorter of the paths `name` and `other` equals the end of the longer, ignoring case."""
    common_length = min(len(name.parts), len(other.parts))
    return name.casefolded_parts[-common_length:] == other.casefolded_parts[-common_length:]


def _compute_name_distance_sort_key(name: _ParsedName, other: _ParsedName) -> tuple[int, bool, bool, bool]:
    """Return a sort key that is lower the closer `other` is to `name`: by common path, then case, then suffix."""
    common_length = min(len(name.parts), len(other.parts))
    return (
        -common_length if _has_same_trailing_parts(name, other) else 0,
        name.casefolded_parts != other.casefolded_parts,
        name.parts[-common_length:] != other.parts[-common_length:],
        name.suffix != other.suffix,
    )


def _parse_audio_file_name(name: str) -> _ParsedName:
    """Split `name` into NFC-normalized path components and its audio suffix, which is empty if it has none."""
    path = unicodedata.normalize("NFC", name).replace("\\", "/")
    segment_match = SEGMENT_SUFFIX.search(path) if "#" in path else None
    segment = segment_match[0] if segment_match else ""
    path = path.removesuffix(segment)
    stem, dot, extension = path.rpartition(".")
    suffix = dot + extension.lower()
    if not dot or suffix not in _SUFFIX_PRIORITY:
        stem, suffix = path, ""
    parts = tuple(part for part in (stem + segment).split("/") if part not in ("", ".", "..")) or ("",)
    return _ParsedName(parts, tuple(part.casefold() for part in parts), suffix)
