"""Code versions: a hash of a source file and of every qapref module that it imports, directly or transitively.

A module is hashed by its syntax tree without docstrings, so comments, docstrings and formatting invalidate no result.
"""

import ast
import hashlib
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from qapref.storage.atomic_write import write_atomically

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Settings reach a job through its params, and the other entries compute no result.
_EXCLUDED_PATHS = {"config", "schema_inference", "pipeline", "errors.py", "progress.py"}
_HTML_RENDERER = _PACKAGE_DIRECTORY / "web" / "html_rendering.py"


class _ParsedModule(NamedTuple):
    syntax_hash: str
    imported_names: list[str]  # dotted names. `package.*` stands for every module of that package


def hash_code_and_dependencies(source_path: Path | str, *libraries: str) -> str:
    """Return a hash of `source_path`, of its transitive dependencies, and of the installed versions of `libraries`."""
    paths = [Path(source_path), *sorted(find_source_dependencies(Path(source_path)))]
    components = [*map(_hash_source_or_data_file, paths), *map(version, libraries)]
    return hashlib.sha256(" ".join(components).encode()).hexdigest()[:12]


def hash_entry_point_code(*entry_points: str | None) -> str:
    """Return the code versions of `entry_points`, such as `qapref.module:function`, which no import statement names."""
    module_names = (entry_point.partition(":")[0] for entry_point in entry_points if entry_point)
    return " ".join(
        hash_code_and_dependencies(_get_module_path_without_suffix(name).with_suffix(".py")) for name in module_names
    )


def find_source_dependencies(source_path: Path) -> set[Path]:
    """Return the qapref modules that `source_path` imports transitively, and the data files in their directories.

    Templates are included only if one of these modules is the HTML renderer, so a change to a page keeps other caches.
    """
    modules: set[Path] = set()
    pending = [source_path]
    while pending:
        new_modules = _find_direct_dependencies(pending.pop()) - modules
        modules |= new_modules
        pending += new_modules
    directories = {module.parent for module in modules}
    if _HTML_RENDERER in modules:
        directories |= {directory / "templates" for directory in directories}
    return modules.union(*map(_list_data_files, directories))


@cache
def _hash_source_or_data_file(path: Path) -> str:
    if path.suffix == ".py":
        return _load_parsed_module(path).syntax_hash
    return hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def _find_direct_dependencies(path: Path) -> frozenset[Path]:
    imported_names = _load_parsed_module(path).imported_names
    return frozenset(module for name in imported_names for module in _resolve_import_to_files(name))


@cache
def _resolve_import_to_files(name: str) -> list[Path]:
    """Return the source files that define `name`, the dotted name of a module or of an attribute of a module."""
    stem = _get_module_path_without_suffix(name)
    if stem.name == "*":
        modules = list(stem.parent.rglob("*.py"))
    else:
        candidates = [stem.with_suffix(".py"), stem.parent.with_suffix(".py"), stem.parent / "__init__.py"]
        modules = [candidate for candidate in candidates if candidate.is_file()][:1]
    return [module for module in modules if module.relative_to(_PACKAGE_DIRECTORY).parts[0] not in _EXCLUDED_PATHS]


def _get_module_path_without_suffix(name: str) -> Path:
    return _PACKAGE_DIRECTORY.joinpath(*name.split(".")[1:])


@cache
def _list_data_files(directory: Path) -> list[Path]:
    paths = directory.glob("*")
    return [path for path in paths if path.suffix != ".py" and not path.name.startswith(".") and path.is_file()]


@cache
def _load_parsed_module(path: Path) -> _ParsedModule:
    """Parse the module at `path`, or read the result from the user's cache, where it is keyed by the file's content."""
    source = path.read_bytes()
    cache_path = _get_cache_directory() / f"{hashlib.sha256(source).hexdigest()[:32]}.json"
    with suppress(OSError, ValueError, TypeError):
        return _ParsedModule(*json.loads(cache_path.read_bytes()))
    parsed_module = _parse_module(source)
    with suppress(OSError), write_atomically(cache_path) as temporary_path:  # the cache may be read-only
        temporary_path.write_text(json.dumps(parsed_module), encoding="ascii")
    return parsed_module


@cache
def _get_cache_directory() -> Path:
    """Return a directory that is specific to this module's source and to the Python version, which define a parse."""
    parser_hash = hashlib.sha256(Path(__file__).read_bytes() + sys.version.encode()).hexdigest()[:12]
    return user_cache_path("qapref-source-hashes") / parser_hash


def _parse_module(source: bytes) -> _ParsedModule:
    tree = ast.parse(source)
    imported_names: set[str] = set()
    for node in ast.walk(tree):
        imported_names.update(name for name in _iter_imported_names(node) if name.startswith("qapref."))
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [statement for statement in node.body if not _is_docstring(statement)]
    # Unlike `ast.dump`, `ast.unparse` does not depend on the node fields of a Python version.
    return _ParsedModule(hashlib.sha256(ast.unparse(tree).encode()).hexdigest(), sorted(imported_names))


def _iter_imported_names(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case ast.ImportFrom(module=module, names=aliases):
            yield from (f"{module}.{alias.name}" for alias in aliases)
        case ast.Call(func=ast.Name("import_module"), args=[ast.JoinedStr([ast.Constant(str(prefix)), *_])]):
            yield f"{prefix}*"  # a registry may load any module of that package


def _is_docstring(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant(str())):
            return True
    return False
