"""The documented column names. Any other name must be declared in the study file, or inferred by `init`."""

import re

import polars as pl

from qapref.corpora.corpus import DIMENSIONS
from qapref.tables.table import normalize_header

VOTES = "votes"  # the key of a column of class labels
VALUE = "value"  # the key of the column of ratings in a table whose `attribute` column names the attribute
UNNAMED_ATTRIBUTE = "rating"  # the attribute of ratings that name none


def _add_suffixes(words: str, suffixes: str) -> list[str]:
    """Return each of `words` alone and with each of `suffixes`. Both arguments are space-separated lists."""
    return [word + suffix for word in words.split() for suffix in ("", *suffixes.split())]


ROLES = {
    "file": _add_suffixes("file path audio wav clip stimulus utterance recording", "name path file filename id"),
    "speaker": _add_suffixes("speaker spk spkr actor talker", "id name"),
    "rater": _add_suffixes("rater annotator listener worker judge participant subject", "id name"),
    "split": _add_suffixes("split partition", "set"),
    "gender": ["speakergender", "speakersex", "gender", "sex"],
    "session": _add_suffixes("session", "id"),
    "start": _add_suffixes("start onset", "s sec seconds time ms"),
    "end": _add_suffixes("end offset", "s sec seconds time ms"),
    "attribute": ["attribute", "dimension"],
    "order": ["order"],
}
NUMBERED_RATER = re.compile(rf"(r|vote|{'|'.join(ROLES['rater'])})\d+")
METADATA_ROLES = ("speaker", "gender", "session", "split")
BATCH_KEY_COLUMNS = ("name", "file", "start", "end", "query")  # the first columns of the key that `qapref batch` writes
BATCH_KEY_FILE = "key.csv"
RECORDING_CODE = r"^rec-[0-9a-f]{8}$"  # the id that `qapref batch` derives from a source recording's audio
VALUE_NAMES = ("value", "rating", "score")

# Published corpora have different names for one class. Mapping them to these names lets a study share the class.
EMOTIONS = {
    "anger": ("angry",),
    "contempt": (),
    "disgust": ("disgusted",),
    "excitement": ("excited",),
    "fear": ("fearful",),
    "frustration": ("frustrated",),
    "happiness": ("happy",),
    "neutral": ("neutral state",),
    "sadness": ("sad",),
    "surprise": ("surprised",),
}
EMOTION_BY_ALIAS = {word: emotion for emotion, words in EMOTIONS.items() for word in (emotion, *words)}
SUMMARY_NAMES = {"mean", "avg", "average", "median", "gt", "gold", "consensus", "majority"}
_STATISTIC_NAMES = {"sd", "std", "var", "sum", "total", "ewe"}
_BOOKKEEPING_NAMES = {"confidence", "rt", "time", "comment", "index", "frame", "column", "unnamed"}
_NON_RATER_WORDS = SUMMARY_NAMES | _STATISTIC_NAMES | _BOOKKEEPING_NAMES

_ATTRIBUTE_ALIASES = {
    "arousal": ("a", "act", "activation", "emoact"),
    "valence": ("v", "val", "emoval"),
    "dominance": ("d", "dom", "emodom"),
    VOTES: ("vote", "emotion", "category", "cat", "class", "label"),
}
_ATTRIBUTE_BY_ALIAS = EMOTION_BY_ALIAS | {
    alias: name for name, aliases in _ATTRIBUTE_ALIASES.items() for alias in (name, *aliases)
}


def match_attribute_alias(name: str, *, allow_initials: bool = True) -> str | None:
    """Return the dimension, emotion or `VOTES` that the header `name` denotes, or None.

    With `allow_initials`, the single letters A, V and D denote the dimensions.

    >>> match_attribute_alias("Arousal (1-7)"), match_attribute_alias("EmoVal"), match_attribute_alias("Sad rating")
    ('arousal', 'valence', 'sadness')
    """
    key = "".join(word for word in split_words(strip_bracketed_suffix(name)) if word not in VALUE_NAMES)
    return _ATTRIBUTE_BY_ALIAS.get(key) if allow_initials or len(key) > 1 else None


def normalize_attribute_name(name: str) -> str:
    """Return the standard name of the dimension or emotion that `name` denotes, or else `name` unchanged."""
    attribute = match_attribute_alias(name)
    return attribute if attribute and attribute != VOTES else name


def contains_emotion_dimension_names(cells: pl.Series) -> bool:
    """Return whether `cells` has 2 to 50 distinct values, at least one of which names a dimension."""
    values = cells.drop_nulls().unique()
    return 1 < len(values) <= 50 and any(
        match_attribute_alias(value, allow_initials=False) in DIMENSIONS for value in values
    )


def find_role_for_header(name: str, roles: dict[str, list[str]]) -> str | None:
    """Return the role whose aliases in `roles` include the header `name`, or None."""
    return next(
        (role for role, names in roles.items() if normalize_header(strip_bracketed_suffix(name)) in names), None
    )


def is_generic_rating_header(name: str) -> bool:
    """Return whether the header `name` is a generic name for ratings, such as `score`."""
    return normalize_header(strip_bracketed_suffix(name)) in VALUE_NAMES


def strip_bracketed_suffix(name: str) -> str:
    """Return the header `name` without a trailing unit or range in brackets."""
    return re.sub(r"\s*[(\[][^()\[\]]*[)\]]\W*$", "", name)


def split_words(name: str) -> list[str]:
    """Split `name` into lower-case words at punctuation, camel case and letter-digit boundaries."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=[^\W\d])|(?<=[^\W\d])(?=\d)", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold())


def is_rater_name(label: str) -> bool:
    """Return whether `label`, a part of a header, can name a rater: true for `Anna`, false for `mean`."""
    return bool(split_words(label)) and _NON_RATER_WORDS.isdisjoint(split_words(label))
