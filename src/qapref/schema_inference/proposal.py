"""The proposed settings of a corpus's entry in a study file, with the questions that only the user can answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import polars as pl

from qapref.config.corpus import CorpusSettings
from qapref.config.loading import merge_settings, validate_settings
from qapref.errors import QaprefError


class UnsupportedDesignError(QaprefError):
    """The table has a recognized design that no settings can read. The message names the design."""


class Candidate(NamedTuple):
    """One answer to a question: the `settings` that it merges into the entry, and what they mean."""

    settings: dict[str, Any]
    description: str = ""


class Question(NamedTuple):
    text: str
    candidates: Sequence[Candidate]


Prompt = Callable[[Question], Candidate | None]  # returns the user's answer, or None to leave the question open


@dataclass
class Proposal:
    """The `settings` that are certain, a comment for some of their keys, and the open `questions`."""

    settings: dict[str, Any]
    prompt: Prompt | None = None
    comments: dict[str, str] = field(default_factory=dict)
    questions: list[Question] = field(default_factory=list)

    def set_value(self, key: str, value: Any, comment: str | None = None) -> None:
        self.settings[key] = value
        if comment:
            self.comments[key] = comment

    def ask(self, text: str, candidates: Sequence[Candidate]) -> Candidate | None:
        """Ask the question `text`, merge the chosen candidate into `settings` and return it.

        Without an answer, record the question as open and return None. Every command refuses a study file with an
        open question.
        """
        question = Question(text, candidates)
        answer = self.prompt(question) if self.prompt else None
        if answer is None:
            self.questions.append(question)
        else:
            self.settings.update(merge_settings(self.settings, answer.settings))
        return answer

    @property
    def provisional_settings(self) -> dict[str, Any]:
        """`settings` with the first candidate of each open question, so that later steps can read the table."""
        return reduce(merge_settings, (question.candidates[0].settings for question in self.questions), self.settings)

    def build_settings(self, **overrides: Any) -> Any:
        """Return `provisional_settings` and `overrides`, validated as the settings class of their `format`."""
        return validate_settings(CorpusSettings, self.provisional_settings | overrides, source="options")


def describe_values(cells: pl.Series) -> str:
    """Return the number of distinct values in the text column `cells` and the first few, to describe a candidate.

    >>> describe_values(pl.Series(["b", "a", None, "b"]))
    '2 values: b, a'
    """
    values = cells.drop_nulls().unique(maintain_order=True)
    examples = ", ".join(values.head(4).str.head(30))
    return f"{len(values):,} values: {examples}{', ...' if len(values) > 4 else ''}"
