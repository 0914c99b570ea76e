"""Writes docs/study-file.md from the schema. Run `make docs`; a test fails when the page is out of date."""

import ast
import inspect
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin

from qapref.config.base_model import Section, TaggedSection
from qapref.config.corpus import CorpusSettings, SyntheticSize
from qapref.config.features import FeatureSet
from qapref.config.label_rules import LabelSettings
from qapref.config.methods import Method, Training
from qapref.config.registry import MODELS
from qapref.config.report import ReportSettings
from qapref.config.retrieval import RetrievalSettings
from qapref.config.study import SplitSettings, Study

PAGE = Path(__file__).with_name("study-file.md")
GENERATED_MARKER = "<!-- The rest of this page is generated from the schema by `make docs`. -->"
MODEL_SETTINGS = {name: kind.settings for name, kind in MODELS.items()}
SECTIONS = {
    "Top level": Study,
    "An entry of `corpora`": CorpusSettings,
    "A corpus's `synthetic`": SyntheticSize,
    "`features`": FeatureSet,
    "`split`": SplitSettings,
    "An entry of `methods`": Method,
    "A method's `labels`": LabelSettings,
    "`training`": Training,
    "`report`": ReportSettings,
    "`retrieve`": RetrievalSettings,
}


def render_page() -> str:
    """Return the text of `PAGE` up to `GENERATED_MARKER`, followed by a table of keys for each of `SECTIONS`."""
    lines = [PAGE.read_text(encoding="utf-8").partition(GENERATED_MARKER)[0] + GENERATED_MARKER]
    for title, section in SECTIONS.items():
        lines += ["", f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *format_table_rows(section)]
    return "\n".join(lines) + "\n"


def format_table_rows(section: type[Section]) -> Iterator[str]:
    """Yield a Markdown row with the key, default and description of each documented field of `section`."""
    variants = section.get_variants() if issubclass(section, TaggedSection) else {"": section}
    fields = {key: field for variant in variants.values() for key, field in variant.model_fields.items()}
    for key, description in read_field_docstrings(variants.values()).items():
        field = fields[key]
        has_scalar_default = isinstance(field.default, str | int | float)
        default = f"`{json.dumps(field.default).strip('"')}`" if has_scalar_default else ""
        is_tag = key == getattr(section, "tag", None)
        choices = list(variants) if is_tag else get_literal_values(field.annotation)
        if choices:
            description += f" One of {format_code_list(choices)}."
        if variant_names := find_variants_with_key(key, MODEL_SETTINGS if section is Training else variants):
            description = f"{format_code_list(variant_names)}: {description[0].lower()}{description[1:]}"
        description = " ".join(description.split()).replace("|", r"\|")
        yield f"| `{key}` | {default} | {description} |"


def read_field_docstrings(sections: Iterable[type]) -> dict[str, str]:
    """Return the docstring of each field of `sections`, in source order. A field without one is internal."""
    ancestors = {ancestor for section in sections for ancestor in section.__mro__}
    classes_with_source = [cls for cls in ancestors if issubclass(cls, Section) and cls is not Training]
    docstrings = {}
    for cls in sorted(classes_with_source, key=lambda cls: inspect.getsourcelines(cls)[1]):
        for field, docstring in pairwise(ast.parse(inspect.getsource(cls)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(docstring, ast.Expr):
                docstrings[field.target.id] = docstring.value.value
    return docstrings


def find_variants_with_key(key: str, variants: Mapping[str, type[Section]]) -> list[str]:
    """Return the names of the `variants` that have the field `key`, or an empty list if all do."""
    names = [name for name, variant in variants.items() if key in variant.model_fields]
    return names if len(names) < len(variants) else []


def format_code_list(values: Iterable[str]) -> str:
    return ", ".join(f"`{value}`" for value in values)


def get_literal_values(annotation: object) -> tuple:
    """Return the values of a `Literal` or optional `Literal` annotation, and an empty tuple for any other."""
    members = [annotation] if get_origin(annotation) is Literal else set(get_args(annotation)) - {type(None)}
    return get_args(*members) if len(members) == 1 and get_origin(*members) is Literal else ()


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
