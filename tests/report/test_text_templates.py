"""The type checker cannot see into templates, so these tests check their names, also in branches that rarely render."""

import ast
import inspect
from pathlib import Path
from types import SimpleNamespace

from jinja2 import Environment, nodes

from qapref import report
from qapref.report.study_results import StudyResults
from qapref.report.text_templates import render_text

PACKAGE_DIRECTORY = Path(report.__file__).parent


def parse_templates():
    paths = PACKAGE_DIRECTORY.glob("templates/*.txt.jinja")
    return {path.name.partition(".")[0]: Environment().parse(path.read_text(encoding="utf-8")) for path in paths}


def test_a_value_is_neither_escaped_nor_evaluated():
    name = "<b> &  {{ 1 + 1 }} {% x %}"
    text = render_text("sweeps.precision_caption", SimpleNamespace(fold_caption=""), method=name)
    assert text.startswith(f"Precision at 10, 20 and 30% of {name} against the margin")
    assert text.endswith("2017).")


def test_every_call_passes_exactly_the_parameters_of_its_macro():
    parameters_by_macro = {
        f"{template_name}.{macro.name}": {argument.name for argument in macro.args}
        for template_name, template in parse_templates().items()
        for macro in template.find_all(nodes.Macro)
    }
    calls = [
        node
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "render_text"
    ]
    assert calls
    for call in calls:
        if isinstance(macro_path := call.args[0], ast.Constant):
            keywords = {keyword.arg for keyword in call.keywords} - {"prefix"}
            assert keywords == parameters_by_macro[macro_path.value], macro_path.value


def test_templates_read_only_existing_members_of_the_results():
    class_nodes = ast.walk(ast.parse(inspect.getsource(StudyResults)))
    fields = {node.attr for node in class_nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
    used_members = {
        node.attr
        for template in parse_templates().values()
        for node in template.find_all(nodes.Getattr)
        if isinstance(node.node, nodes.Name) and node.node.name == "results"
    }
    assert used_members and used_members <= fields.union(dir(StudyResults))
