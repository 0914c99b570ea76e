"""Resolves an attribute's threshold or margin: the corpus's override, the method's setting, or the default."""

from collections.abc import Iterable

from qapref.config.corpus import CorpusSettings
from qapref.config.label_rules import LabelSettings, ThresholdLabels
from qapref.corpora.corpus import DIMENSIONS, AttributeInfo, Corpus
from qapref.errors import QaprefError, format_name_suggestion


def get_default_threshold(attribute_info: AttributeInfo) -> float | None:
    """Return 1 for votes and Likert scales, a sixth of the range for any other declared scale, and otherwise None."""
    if attribute_info.kind == "comparison":  # a win is coded as a difference of 1
        return 1.0
    scale_range = attribute_info.high - attribute_info.low
    if attribute_info.kind == "vote" or 2 < scale_range <= 10:
        return 1.0
    return scale_range / 6 if attribute_info.declared else None


def list_default_threshold_notes(
    corpus: Corpus, attributes: Iterable[str], rules: Iterable[LabelSettings | None], settings: CorpusSettings | None
) -> list[str]:
    """Return a note for each of `attributes` for which any of `rules` uses a default threshold other than 1."""
    threshold_rules = [rule for rule in rules if isinstance(rule, ThresholdLabels) and "threshold" in rule.setting_keys]
    return [
        f"The threshold for {name} is {default:.3g}, a sixth of its scale."
        for name in corpus.select_available_attributes(attributes)
        if (default := get_default_threshold(corpus.attributes[name])) not in (None, 1)
        and not all(get_configured_threshold(corpus, name, labels, settings) for labels in threshold_rules)
    ]


def get_configured_threshold(
    corpus: Corpus, attribute: str, labels: ThresholdLabels, settings: CorpusSettings | None
) -> float | None:
    """Return the threshold for `attribute` from the corpus's `settings`, else from `labels`, else None."""
    return get_corpus_override("threshold", settings, corpus, attribute) or get_setting_for_attribute(
        labels.threshold, attribute
    )


def get_corpus_override(key: str, settings: CorpusSettings | None, corpus: Corpus, attribute: str) -> float | None:
    """Return the value of `key` ("threshold" or "margin") for `attribute` in the corpus's `settings`, or None."""
    setting = settings and getattr(settings, key)
    check_attribute_names_in_settings([(key, setting)], [corpus])
    return get_setting_for_attribute(setting, attribute)


def get_setting_for_attribute(setting: object, attribute: str) -> float | None:
    """Return the number that `setting`, a float or a mapping by attribute with a `default`, has for `attribute`."""
    if isinstance(setting, dict):
        return setting.get(attribute, setting.get("default"))
    return setting if isinstance(setting, float) else None


def check_attribute_names_in_settings(settings: Iterable[tuple[str, object]], corpora: Iterable[Corpus]) -> None:
    """Raise `QaprefError` if a mapping in the (key, value) pairs `settings` names an attribute not in `corpora`."""
    attribute_names = list({name: None for corpus in corpora for name in corpus.attributes})
    for key, setting in settings:
        if not isinstance(setting, dict):
            continue
        for name in sorted(set(setting) - {*attribute_names, *DIMENSIONS, "default"}):
            raise QaprefError(
                f"`{key}` names {name!r}, which is not an attribute. {format_name_suggestion(name, attribute_names)}"
            )


def get_corpus_path_or_name(settings: CorpusSettings | None) -> object:
    """Return the path or name of the corpus with these `settings`, for error messages."""
    return (settings.path or settings.name) if settings else "the table"
