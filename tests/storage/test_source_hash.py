import ast

import pytest
from support.study_runner import ROOT

from qapref.storage import source_hash
from qapref.storage.source_hash import find_source_dependencies, hash_code_and_dependencies

SOURCE = 'def scale(value):\n    """Double `value`."""\n    return 2 * value, "unit"\n'


@pytest.fixture
def write_script(tmp_path, monkeypatch):
    """Return a function that writes its argument to a new file, with an empty parse cache in `tmp_path`."""
    monkeypatch.setattr(source_hash, "_get_cache_directory", lambda: tmp_path / "cache")

    def write_source(source):
        path = tmp_path / f"script{len(list(tmp_path.iterdir()))}.py"
        path.write_text(source)
        return path

    return write_source


def list_dependencies(path):
    return {dependency.relative_to(ROOT / "src/qapref").as_posix() for dependency in find_source_dependencies(path)}


def test_a_script_depends_on_its_transitive_imports():
    train, ingest, extract, report = (
        list_dependencies(ROOT / f"workflow/scripts/{name}.py") for name in ("train", "ingest", "extract", "report")
    )
    assert {"training/loop.py", "labels/exact_arithmetic.py", "rank_correlation.py"} <= train
    assert {"importers/crema_d.py", "importers/iemocap.py"} <= ingest
    assert {"audio/loading.py", "features/opensmile.py"} <= extract
    assert any(name.endswith(".html") for name in report)
    assert not any(name.startswith(("report", "evaluation", "retrieval")) for name in train)


def test_page_templates_are_not_dependencies_of_speech_detection():
    dependencies = source_hash.find_source_dependencies(ROOT / "src/qapref/retrieval/chunk_segmentation.py")
    assert dependencies and not any("templates" in path.parts for path in dependencies)


@pytest.mark.parametrize(
    ("edited_source", "expected_equal"),
    [
        (f"# A comment\n{SOURCE}", True),
        (f'"""A module docstring."""\n{SOURCE}', True),
        (SOURCE.replace("Double", "Multiply"), True),
        ("def scale(\n    value,\n):\n\n    return (2*value, 'unit')", True),
        (SOURCE.replace("2", "3"), False),
        (SOURCE.replace("unit", "volt"), False),
    ],
)
def test_only_executable_code_changes_the_version(write_script, edited_source, expected_equal):
    original, edited = (hash_code_and_dependencies(write_script(source)) for source in (SOURCE, edited_source))
    assert (original == edited) == expected_equal


@pytest.mark.parametrize(
    ("source", "expected_import"),
    [
        ("import qapref.rank_correlation", True),
        ("from qapref import rank_correlation as renamed", True),
        ("def load():\n    import os; from qapref.rank_correlation import anything", True),
        ('"""\nfrom qapref.rank_correlation import anything\n"""', False),
    ],
)
def test_imports_are_read_from_the_syntax_tree(write_script, source, expected_import):
    assert ("rank_correlation.py" in list_dependencies(write_script(source))) == expected_import


def test_cached_content_is_not_parsed_again_unless_its_entry_is_corrupt(write_script, tmp_path, monkeypatch):
    expected = hash_code_and_dependencies(write_script(SOURCE))
    with monkeypatch.context() as patch:
        patch.delattr(ast, "parse")
        assert hash_code_and_dependencies(write_script(SOURCE)) == expected
    (cache_entry,) = (tmp_path / "cache").iterdir()
    cache_entry.write_text("[")
    assert hash_code_and_dependencies(write_script(SOURCE)) == expected
