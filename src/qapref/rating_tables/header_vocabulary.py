"""The words by which a header that is no documented alias suggests what its column holds."""

import re

from qapref.corpora.corpus import DIMENSIONS
from qapref.rating_tables.column_aliases import match_attribute_alias, split_words
from qapref.tables.table import normalize_header


def _parse_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ANSWER_WORDS = _parse_word_set("answer response resp rating ratings score scores slider value likert mos keys choice")
PERCEPTUAL_WORDS = _parse_word_set(
    "naturalness natural quality similarity intelligibility fluency accuracy prosody prosodic pleasantness liking "
    "likability warmth clarity expressiveness expressivity effort noisiness intensity overall sig bak ovrl"
)
QUESTION_WORDS = _parse_word_set("scale question task dimension attribute aspect criterion measure metric emotion test")
SYSTEM_WORDS = _parse_word_set("system sys model method algorithm codec vocoder condition cond")
OCCASION_WORDS = _parse_word_set("block session rep repeat repetition round pass take day")
LISTENER_TRAIT_WORDS = _parse_word_set(
    "age birth gender sex education language languages tongue native country locale nationality hearing headphone "
    "headphones device browser os operating experience expert expertise musician musical training occupation email"
)
BOOKKEEPING_WORDS = OCCASION_WORDS | _parse_word_set(
    "acted age agreement assignment assignments batch certainty click clicks column comment comments condition conf "
    "confidence corr correct count created date dur duration elapsed end feedback finish finished fold frame frames "
    "history hit id idx index input intended item latency latitude lead length line list listened listens longitude "
    "model ms n no notes nr num offset onset order page play playbacks played plays position pred predicted progress "
    "rate remark remarks replay replays row rt run sample samples sd sec seconds sem sentence set size sr start "
    "started status std stdev stopped sure target text this time timestamp total transcript transcription trial true "
    "type unnamed var variance version year"
)

_ID_WORDS = _parse_word_set("id ids idx index name nr no num number code label type")
# In order of precedence. The last also fits the ids of rows and clips.
_LISTENER_PATTERNS = (
    r"(rater|annotator|listener|worker|judge|coder|evaluator|observer|assessor)(ids?|idx|name|code|nr|number|s)?",
    r"(participant|subject|subj|sub|pp|respondent|user|tester)(ids?|name|code|nr|number|privateid|publicid|s)?",
    r"prolific(p?id)?|pid|uid|e?mail(address)?|completedby",
    r"responseid|sessionuuid|runid|uuid|nickname|initials|yourname",
    r"name|(record)?id",
)
WEAKEST_LISTENER_RANK = len(_LISTENER_PATTERNS) - 1


def get_head_word(header: str) -> str:
    """Return the last word of `header` that is no id suffix, or an empty string.

    >>> get_head_word("tts_system_ID"), get_head_word("system_time")
    ('system', 'time')
    """
    return next((word for word in reversed(split_words(header)) if word not in _ID_WORDS), "")


def get_listener_rank(header: str) -> int | None:
    """Return the precedence (0 is highest) of `header` as a name for listeners, or None. It may have a `GROUP:`."""
    key = normalize_header(header.rpartition(":")[2])
    return next((rank for rank, pattern in enumerate(_LISTENER_PATTERNS) if re.fullmatch(pattern, key)), None)


def is_bookkeeping_name(header: str) -> bool:
    """Return whether `header` names an id, a count, a time or the like. The text of a question never does."""
    words = split_words(header)
    return len(header.split()) < 5 and (not words or not BOOKKEEPING_WORDS.isdisjoint(words))


def list_perceptual_words(text: str) -> frozenset[str]:
    """Return the dimensions and the `PERCEPTUAL_WORDS` that `text` mentions."""
    words = split_words(text)
    dimensions = {match_attribute_alias(word) for word in words if len(word) > 3}
    return PERCEPTUAL_WORDS.intersection(words) | frozenset(DIMENSIONS).intersection(dimensions)
