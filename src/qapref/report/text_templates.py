"""Renders the report's prose from the Jinja macros in `templates/*.txt.jinja`.

The output is plain text, which the HTML and LaTeX writers escape and the terminal prints as is. Values are never
evaluated as templates. Line breaks in a macro are only layout: each becomes one space, or nothing at either end.
"""

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from qapref.evaluation.significance import MIN_SPEAKERS
from qapref.report.text_formatting import PAPER_2017, PAPER_2018, format_count, format_list, format_setting

_LINE_BREAK = re.compile(r"\s*\n\s*")


def render_text(macro_path: str, results: object, /, *, prefix: str = "", **facts: object) -> str:
    """Call the macro `macro_path` ("template.macro") with the arguments `facts`, and return its text on one line.

    The macro can also read `results`, the `StudyResults`. `prefix` is prepended unless the text is empty.
    """
    template_name, macro_name = macro_path.split(".")
    macros = _get_jinja_environment().get_template(f"{template_name}.txt.jinja").make_module({"results": results})
    text = _join_lines_with_spaces(getattr(macros, macro_name)(**facts))
    return prefix + text if text else ""


def _join_lines_with_spaces(value: object) -> str:
    return " ".join(filter(None, _LINE_BREAK.split(str(value))))


@cache
def _get_jinja_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("qapref.report"), undefined=StrictUndefined, finalize=_join_lines_with_spaces
    )
    environment.globals.update(MIN_SPEAKERS=MIN_SPEAKERS, PAPER_2017=PAPER_2017, PAPER_2018=PAPER_2018)
    environment.filters.update(
        format_count=format_count, format_list=format_list, format_setting=format_setting, format_number=format
    )
    return environment
