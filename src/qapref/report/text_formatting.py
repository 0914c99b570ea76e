"""Formatting of lists, counts and setting values for use in sentences."""

from collections.abc import Iterable

PAPER_2017 = "Parthasarathy, Lotfian and Busso, 2017"
PAPER_2018 = "Parthasarathy and Busso, 2018"


def format_list(items: Iterable[str], max_items: int | None = None, conjunction: str = "and") -> str:
    """Join `items` with commas and `conjunction`. Beyond `max_items`, the remainder is replaced by its count.

    >>> format_list("abc"), format_list("a"), format_list("abcde", max_items=3)
    ('a, b and c', 'a', 'a, b and 3 others')
    """
    *leading, last = names = list(items)
    if max_items and len(names) > max_items:
        leading, last = names[: max_items - 1], f"{len(names) - max_items + 1} others"
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last


def format_count(count: int, noun: str) -> str:
    """Return `count` with thousands separators, followed by `noun` in the singular or plural.

    >>> format_count(1, "clip"), format_count(7442, "clip")
    ('1 clip', '7,442 clips')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_setting(value: object) -> str:
    """Format a study-file `value` for display.

    >>> format_setting(1e-4), format_setting(200000), format_setting(True)
    ('0.0001', '200,000', 'true')
    >>> format_setting({"valence": 0.9, "other": 1.0})
    'valence 0.9, other 1'
    """
    if isinstance(value, dict):
        return ", ".join(f"{key} {format_setting(item)}" for key, item in value.items())
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:,.10g}" if isinstance(value, int | float) else str(value)
