"""Format proposed settings and open questions as commented lines of a study file."""

from collections.abc import Iterable
from typing import Any

from qapref.config.loading import QUESTIONS_KEY
from qapref.config.yaml_writer import format_value
from qapref.schema_inference.proposal import Candidate, Proposal

_MAX_LINE_LENGTH = 100


def format_entry(proposal: Proposal, keys: Iterable[str]) -> list[str]:
    """Return the settings `keys` of `proposal`, then its open questions, as the lines of an entry of `corpora`."""
    lines = []
    for key in keys:
        prefix = "  - " if key == "name" else "    "
        value, comment = proposal.settings[key], proposal.comments.get(key)
        if value and isinstance(value, dict) and (key == "columns" or len(format_line(key, value)) > _MAX_LINE_LENGTH):
            lines.append(_append_comment(f"{prefix}{key}:", comment))
            lines += [format_line(name, item, prefix="      ") for name, item in value.items()]
        else:
            lines.append(format_line(key, value, comment, prefix))
    if proposal.questions:
        lines.append(_append_comment(f"    {QUESTIONS_KEY}:", "remove the # before one answer to each question"))
    for question in proposal.questions:
        lines.append(f"      {format_value(question.text)}:")
        lines += [f"        #{format_candidate(candidate)}" for candidate in question.candidates]
    return lines


def format_candidate(candidate: Candidate) -> str:
    return _append_comment(format_value(candidate.settings), candidate.description)


def format_line(key: str, value: Any, comment: str | None = None, prefix: str = "") -> str:
    return _append_comment(f"{prefix}{format_value(key)}: {format_value(value)}", comment)


def remove_line_breaks(text: str) -> str:
    """Replace line breaks, which would end a comment, and the control characters that YAML refuses even there."""
    return "".join(character if character.isprintable() else " " for character in text)


def _append_comment(text: str, comment: str | None) -> str:
    return f"{text:<30}  # {remove_line_breaks(comment)}" if comment else text
