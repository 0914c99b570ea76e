"""The error that users see as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class QaprefError(Exception):
    """Invalid input. The message names the file, the row and the remedy, with one line per problem."""


def format_name_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the one of `valid_names` closest to `name`, or else lists them all.

    >>> format_name_suggestion("epocs", ["epochs", "patience"])
    "Did you mean 'epochs'?"
    """
    valid_names = list(valid_names)
    close_matches = get_close_matches(name.lower(), valid_names, n=1)
    return f"Did you mean {close_matches[0]!r}?" if close_matches else f"Choose from: {', '.join(valid_names)}."
