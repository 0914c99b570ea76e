"""What a column holds, by its cells and by the words in its header."""

import json
import re
from collections import defaultdict
from contextlib import suppress

import polars as pl

from qapref.rating_tables.column_aliases import VOTES, match_attribute_alias, split_words
from qapref.rating_tables.column_mapping import resolve_column_reference_to_cells, varies_within_groups
from qapref.rating_tables.header_vocabulary import ANSWER_WORDS, is_bookkeeping_name
from qapref.rating_tables.stimulus_names import AUDIO_SUFFIX_PATTERN, extract_file_names
from qapref.tables.table import Table, normalize_header

_DIMENSION_BY_POLES = {
    "aroused": "arousal",
    "calm excited": "arousal",
    "dominant": "dominance",
    "negative positive": "valence",
}
# Where the header of a radio button has its level, as in `q3.on`, `q_3.3`, `q.high` and `q_high`.
_LEVEL_PATTERNS = (r"\d+(?=\D*$)", r"(\d+)(?=\.\1$)|(?<=\d\.)\d+$", r"(?<=\.)[^.]+$", r"(?<=[_ ])[^_ .]+$")
_MIN_REPEATED_ROWS = 5


def is_audio_name(cells: pl.Series) -> pl.Series:
    return extract_file_names(cells).str.contains(AUDIO_SUFFIX_PATTERN).fill_null(False)


def is_audio_column(table: Table, column: str) -> bool:
    """Return whether over a third of the values of `column` are audio names. The rest may be instruction screens."""
    if table.cells[column].dtype != pl.String:
        return False
    names = table.cells[column].drop_nulls().head(5000).unique()
    return 3 * is_audio_name(names).sum() > len(names)


def expand_columns(table: Table) -> dict[str, pl.Series]:
    """Return each column as text, each key of a JSON column as `column.key`, and radio buttons as `stem.{level}`."""
    columns: dict[str, pl.Series] = {}
    for name, cells in table.get_columns_as_text().items():
        columns[name] = cells.alias(name)
        for key in _list_json_keys(cells):
            path, values = f"{name}.{key}", cells.str.json_path_match(f"$..[{key!r}]")
            has_buttons = values.str.contains(r'^\{"[^"]+":(true|false)').any()
            columns[path] = (resolve_column_reference_to_cells(table, path) if has_buttons else values).alias(path)
    buttons = [name for name, cells in columns.items() if cells.head(1000).str.contains(r"(?i)^(true|false)$").all()]
    groups = (group for pattern in _LEVEL_PATTERNS for group in group_headers(buttons, pattern, "{level}").items())
    for template, names in groups:
        is_checked = (
            table.get_column_as_text(name).str.to_lowercase() == "true" for name in names if name in table.cells
        )
        if pl.DataFrame([pl.repeat(False, table.cells.height, eager=True), *is_checked]).sum_horizontal().max() == 1:
            columns = {name: cells for name, cells in columns.items() if name not in names}
            columns[template] = resolve_column_reference_to_cells(table, template)
    return columns


def group_headers(headers: list[str], pattern: str, placeholder: str, count: int = 0) -> dict[str, list[str]]:
    """Group `headers` by the template in which `placeholder` replaces `pattern`. Omit groups of one."""
    groups = defaultdict(list)
    for header in headers:
        if re.search(pattern, header):
            groups[re.sub(pattern, placeholder, header, count=count)].append(header)
    return {template: names for template, names in groups.items() if len(names) > 1}


def parse_numbers(cells: pl.Series) -> pl.Series:
    values = cells.cast(pl.Float64, strict=False)
    return values if values.count() == cells.count() else cells.str.replace(",", ".").cast(pl.Float64, strict=False)


def is_numeric(cells: pl.Series) -> bool:
    """Return whether most `cells` are numbers, disregarding short words such as NA."""
    counts = cells.alias("cell").value_counts().filter(~pl.col("cell").str.contains(r"^\D{1,4}$"))
    return 2 * counts["count"].filter(parse_numbers(counts["cell"]).is_not_null()).sum() > counts["count"].sum()


def is_determined_by(cells: pl.Series, groups: pl.Series | None) -> bool:
    """Return whether `cells` are constant within each of `groups`, and enough rows share a group to show it."""
    if groups is None or groups.filter(cells.is_not_null()).is_first_distinct().not_().sum() < _MIN_REPEATED_ROWS:
        return False
    return not varies_within_groups(cells, groups)


def is_answer_name(header: str) -> bool:
    is_named = find_attribute_name(header) or ANSWER_WORDS & set(split_words(header))
    return bool(is_named) and not is_bookkeeping_name(header)


def find_attribute_name(header: str) -> str | None:
    """Return the only dimension or emotion that `header` mentions, such as arousal for "How aroused is she?"."""
    words = set(split_words(header))
    dimensions = {dimension for poles, dimension in _DIMENSION_BY_POLES.items() if words.issuperset(poles.split())}
    attributes = dimensions or {match_attribute_alias(word, allow_initials=False) for word in words} - {None, VOTES}
    return attributes.pop() if len(attributes) == 1 else None


def derive_attribute_name(header: str) -> str:
    """Return a name for the attribute in the column `header`.

    >>> list(map(derive_attribute_name, ["Answer.warmth", "liking_slider.response", "Answer.q{n}", "response.Q0"]))
    ['warmth', 'liking', 'rating', 'Q0']
    """
    generic_words = ANSWER_WORDS | {"", "number", "stimuli", "on", "taskanswers"}
    parts = re.split(r"^column \d+$|[._]|\s*[\[(]?\{\w+\}[\])]?\s*|\s+-\s+", header)
    name = "_".join(part.strip(" -") for part in parts if normalize_header(part) not in generic_words)
    return find_attribute_name(header) or (name[:60] if len(name) > 1 else "rating")


def _list_json_keys(cells: pl.Series) -> list[str]:
    keys: dict[str, None] = {}
    for cell in cells.filter(cells.str.contains(r'^\[?\{"')).unique(maintain_order=True).head(200):
        with suppress(ValueError, TypeError, IndexError):
            parsed = json.loads(cell)
            keys |= dict.fromkeys(parsed[0] if isinstance(parsed, list) else parsed)
    return [key for key in keys if re.fullmatch(r"[\w -]+", key)]
