"""Add to a reader's error the lines that `init` would write, questions included."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

from qapref.config.corpus import USER_TABLE_FORMATS, CorpusSettings
from qapref.errors import QaprefError
from qapref.tables.reader import cache_parsed_files


@contextmanager
def add_error_suggestions(settings: CorpusSettings) -> Iterator[None]:
    try:
        yield
    except QaprefError as error:
        raise QaprefError("\n".join([str(error), *_suggest_lines(settings)])) from None


@cache_parsed_files()
def _suggest_lines(settings: CorpusSettings) -> list[str]:
    """Return advice and the lines to add to `settings`, or nothing if no lines would let the corpus be read."""
    from qapref.schema_inference.pairwise import detect_judgement_format
    from qapref.schema_inference.proposal import Proposal, UnsupportedDesignError
    from qapref.schema_inference.study_template import complete_proposal
    from qapref.schema_inference.yaml_lines import format_entry

    if settings.format not in USER_TABLE_FORMATS or not settings.location.exists():
        return []
    name = detect_judgement_format(settings.location) if settings.format in ("table", "comparisons") else None
    if name and name != settings.format:
        return [f"It looks like a table of judgements. If so, add `format: {name}` to the corpus's entry."]
    declared = settings.model_dump(exclude_defaults=True, exclude={"where"})
    declared["format"] = settings.format
    for column, condition in settings.where.items():
        declared.setdefault("where", {})[column] = {"not": condition.values} if condition.excluded else condition.values
    proposal = Proposal(deepcopy(declared))
    try:
        complete_proposal(proposal)
    except UnsupportedDesignError as error:
        return [str(error)]
    except QaprefError, OSError:
        return []
    lines = format_entry(proposal, [key for key, value in proposal.settings.items() if value != declared.get(key)])
    advice = (
        "If these lines are right, put them in the corpus's entry, in place of any with the same keys. "
        "`qapref init PATH > study.yaml` writes a study file, which every command takes."
    )
    return [advice, *lines] if lines else []
