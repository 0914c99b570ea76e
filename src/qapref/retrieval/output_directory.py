"""A search's output directory. Only files that qapref wrote are replaced, and they are never ranked as input."""

from collections.abc import Iterable
from pathlib import Path

from qapref.storage.output_manifest import OutputDirectory

REQUIRED_OUTPUTS = ("ranking.csv", "hotspots.csv", "skipped.csv", "ranking.html")


def create_search_output_manager(directory: Path, inputs: Iterable[Path | str] = ()) -> OutputDirectory:
    """Return the manager of the search results in `directory`, which must not replace any of `inputs`."""
    return OutputDirectory(directory, "rank", inputs=inputs)
