"""Renders a package's Jinja templates. Every value is escaped, so users' names stay text."""

from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from qapref.storage.atomic_write import write_atomically


def write_html_from_template(path: Path, package: str, template: str, /, **values: Any) -> None:
    """Render `template` from the templates directory of `package` with `values`, and write it atomically to `path`.

    The template may extend `base.html` and import `player.html`.
    """
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("qapref.web")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(environment.get_template(template).render(values), encoding="utf-8", errors="replace")
