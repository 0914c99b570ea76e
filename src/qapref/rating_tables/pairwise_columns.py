"""Assign roles to the columns of a pairwise table: as declared in `columns`, or else by their documented aliases."""

import re
from collections.abc import Collection, Mapping, Sequence

from qapref.config.corpus import ComparisonSettings
from qapref.corpora.corpus import DIMENSIONS
from qapref.rating_tables.column_aliases import EMOTIONS, match_attribute_alias, split_words
from qapref.rating_tables.judgement_schema import (
    FILE_ALIASES,
    SHARED_ROLES,
    SYSTEM_ALIASES,
    JudgementSchema,
    combine_aliases_with_side_markers,
)
from qapref.tables.table import Table, normalize_header

SIDE_MARKERS = {"a": ("a", "1", "first", "left"), "b": ("b", "2", "second", "right")}
_OUTCOME_MARKERS = {
    "a": ("winner", "chosen", "preferred", "better"),
    "b": ("loser", "rejected", "nonpreferred", "notpreferred", "worse", "other"),
}
_FLAG_VERBS = "selected|chosen|chose|preferred|prefers?|picked|wins?|won|better"
PAIRWISE_ROLES = {
    **{
        f"file_{side}": [key for key in combine_aliases_with_side_markers(FILE_ALIASES, markers) if not key.isdigit()]
        for side, markers in SIDE_MARKERS.items()
    },
    "winner": combine_aliases_with_side_markers(FILE_ALIASES, _OUTCOME_MARKERS["a"]),
    "loser": combine_aliases_with_side_markers(FILE_ALIASES, _OUTCOME_MARKERS["b"]),
    "choice": ["choice", "preference", "selected", "selection", "response", "answer", "judgement", "judgment", "vote"],
    "tie": ["tie", "draw", "tied", "istie", "nopreference"],
    **{
        f"wins_{side}": combine_aliases_with_side_markers(("wins", "votes", "count", "n"), markers)
        for side, markers in SIDE_MARKERS.items()
    },
    "swapped": [],  # true where the choice names a position, and `file_b` was presented first
    "draws": ["draws", "ties", *combine_aliases_with_side_markers(("votes", "count", "n"), ("tie", "draw"))],
    **SHARED_ROLES,
}


def find_side_a_b_column_pairs(names: Collection[str]) -> list[tuple[str, str]]:
    """Return the pairs of column `names` that differ only in a side marker, such as `a` and `b`.

    >>> find_side_a_b_column_pairs(["model_b", "rater", "Input.utt1", "model_a", "Input.utt2", "Q1"])
    [('Input.utt1', 'Input.utt2'), ('model_a', 'model_b')]
    """
    name_by_words = {tuple(split_words(name)): name for name in names}
    opposite_marker = dict(zip(*SIDE_MARKERS.values(), strict=True))
    pairs = []
    for words, name in name_by_words.items():
        for index, word in enumerate(words):
            if word in opposite_marker:
                opposite_words = (*words[:index], opposite_marker[word], *words[index + 1 :])
                if opposite_words in name_by_words:
                    pairs.append((name, name_by_words[opposite_words]))
    return pairs


def parse_winning_side_sign_from_header(name: str) -> int | None:
    """Return the lead that true stands for in the column `name`, or None if the header names no chosen side.

    >>> [parse_winning_side_sign_from_header(name) for name in ("is_A_selected", "chose_right", "selected")]
    [1, -1, None]
    """
    for markers, lead in zip(SIDE_MARKERS.values(), (1, -1), strict=True):
        side = f"({'|'.join(marker for marker in markers if not marker.isdigit())})"
        if re.fullmatch(f"(is)?{side}(is|was)?({_FLAG_VERBS})|({_FLAG_VERBS}){side}", normalize_header(name)):
            return lead
    return None


class PairwiseSchema(JudgementSchema):
    """The column assignment of a table whose sides are `file_a` and `file_b`, or `winner` and `loser`."""

    def __init__(self, table: Table, settings: ComparisonSettings) -> None:
        super().__init__(table, settings, PAIRWISE_ROLES)
        self._assign_roles_by_alias("file_a", "file_b", "rater", "attribute")
        has_loser = "loser" in self.roles or table.find_column(*PAIRWISE_ROLES["loser"])
        if not has_loser and not {"file_a", "file_b"} & set(self.roles):
            self._assign_side_roles_to_system_columns(
                {f"file_{side}": markers for side, markers in SIDE_MARKERS.items()}
            )
        self.has_positions = {"file_a", "file_b"} <= set(self.roles)
        if self.has_positions:
            self.clip_roles, self.side_markers = ("file_a", "file_b"), SIDE_MARKERS
            self._assign_choice_columns(settings)
        else:
            self.clip_roles, self.side_markers = ("winner", "loser"), _OUTCOME_MARKERS
            self._assign_winner_columns()
        self._assign_weight_rater_and_sentence_roles()

    @property
    def has_vote_counts(self) -> bool:
        """Whether each row counts a pair's judgements."""
        return self.has_positions and not self.answer_columns

    def _assign_side_roles_to_system_columns(self, markers_by_role: Mapping[str, Sequence[str]]) -> None:
        """Assign the roles of the sides to columns of systems, such as `model_a`."""
        for role, markers in markers_by_role.items():
            self._assign_roles_by_alias(role, aliases=combine_aliases_with_side_markers(SYSTEM_ALIASES, markers))

    def _assign_choice_columns(self, settings: ComparisonSettings) -> None:
        """Assign the outcome columns of a table with positions: one per attribute, one choice, or vote counts."""
        if "attribute" not in self.roles and not {"choice", "wins_a"} & set(self.roles):
            requested_attributes = {normalize_header(name): name for name in settings.wanted_attributes}
            valid_attributes = {*DIMENSIONS, *EMOTIONS, *requested_attributes.values()}
            unassigned_columns = [] if self.declared_attributes else self.unused_columns
            column_by_attribute = {
                requested_attributes.get(normalize_header(name))
                or match_attribute_alias(name, allow_initials=False): name
                for name in unassigned_columns
            }
            self.answer_columns = {
                name: column for name, column in column_by_attribute.items() if name in valid_attributes
            }
            self.answer_columns.update(self.declared_attributes.items())
            if self.answer_columns:
                self.used_columns |= set(self.answer_columns.values())
                return
        self._assign_roles_by_alias("choice")
        if "choice" not in self.roles:
            self._assign_roles_by_alias("winner")
        if column := self.roles.get("choice") or self.roles.get("winner"):
            self._assign_roles_by_alias("tie")
            self.answer_columns = {None: column}
            return
        self._assign_roles_by_alias("wins_a", "wins_b", "draws")
        if {"wins_a", "wins_b"} <= set(self.roles):
            return
        flag_columns = [name for name in self.table.cells.columns if parse_winning_side_sign_from_header(name)]
        if len(flag_columns) != 1:
            self._raise_missing_columns("no column for the choice", "`columns: {choice: NAME}`")
        self.used_columns -= {self.roles.pop(role, None) for role in ("wins_a", "wins_b", "draws")}
        self._assign_role("choice", flag_columns[0])
        self._assign_roles_by_alias("tie", aliases=[*PAIRWISE_ROLES["tie"], *PAIRWISE_ROLES["draws"]])
        self.answer_columns = {None: flag_columns[0]}

    def _assign_winner_columns(self) -> None:
        """Assign `winner`, `loser` and `tie` in a table without positions."""
        self.used_columns -= {self.roles.pop(role, None) for role in ("file_a", "file_b")}
        self.used_columns -= {self.table.find_column(name) for name in self.declared_attributes.values()}
        self._assign_roles_by_alias("winner", "loser", "tie")
        if not {"winner", "loser"} <= set(self.roles):
            self._assign_side_roles_to_system_columns({"winner": _OUTCOME_MARKERS["a"], "loser": _OUTCOME_MARKERS["b"]})
        if not {"winner", "loser"} <= set(self.roles):
            self._raise_missing_columns(
                "neither `winner` and `loser` nor `file_a` and `file_b`",
                "`columns: {file_a: NAME, file_b: NAME, choice: NAME}`",
            )
        self.answer_columns = {None: self.roles["winner"]}
