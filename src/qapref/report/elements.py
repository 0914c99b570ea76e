"""Report elements. Sections build them, and the HTML, table and figure writers render them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

from matplotlib.axes import Axes

from qapref.web.audio_player import AudioSource

MAX_VISIBLE_CELLS = 8000  # of one table, in the page and in LaTeX; its CSV file has every row


@dataclass(frozen=True)
class Number:
    """A measured value with an optional standard deviation `sd` and an interval or range from `low` to `high`.

    `missing_text` is displayed if `value` is None.
    """

    value: float | None
    decimals: int | None = 3  # None formats up to 6 significant digits
    sd: float | None = None
    markers: str = ""  # significance markers, such as *†
    is_best: bool = False
    show_sign: bool = False
    missing_text: str = "–"
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        """Format `value` with a typographic minus sign. A value that rounds to zero has no sign.

        >>> str(Number(-0.0004, show_sign=True)), str(Number(-0.25, 2)), str(Number(None))
        ('0.000', '−0.25', '–')
        """
        if self.value is None:
            return self.missing_text
        if self.decimals is None:
            return f"{self.value:,.6g}".replace("-", "−")
        magnitude = f"{abs(self.value):,.{self.decimals}f}"
        if not round(self.value, self.decimals):
            return magnitude
        if self.value < 0:
            return f"−{magnitude}"
        return f"+{magnitude}" if self.show_sign else magnitude

    @property
    def sd_text(self) -> str:
        return "" if self.value is None or self.sd is None else f"± {self.sd:.{self.decimals}f}"

    @property
    def interval_text(self) -> str:
        """The formatted interval, or "" if there is none.

        >>> Number(0.01, low=-0.002, high=0.022, show_sign=True).interval_text
        '−0.002 to +0.022'
        """
        if self.value is None or self.low == self.high:
            return ""
        return f"{replace(self, value=self.low)} to {replace(self, value=self.high)}"


Cell = str | int | Number | None


@dataclass(frozen=True)
class Table:
    """Written to tables/`name`.csv and .tex. Its leading columns identify a row."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    csv_header: Sequence[str] = ()  # the header of the CSV file, if it differs from `header`

    @property
    def visible_rows(self) -> Sequence[Sequence[Cell]]:
        return self.rows[: MAX_VISIBLE_CELLS // max(len(self.header), 16)]

    @property
    def truncation_note(self) -> str:
        """A sentence stating that `visible_rows` omits rows, or "" if it omits none."""
        visible_count, row_count = len(self.visible_rows), len(self.rows)
        if visible_count == row_count:
            return ""
        return f"These are the first {visible_count:,} of {row_count:,} rows; {self.name}.csv has all."

    @cached_property
    def is_numeric_column(self) -> list[bool]:
        """Whether each column holds numbers."""
        return [
            any(isinstance(cell, int | Number) for cell in column) for column in zip(*self.visible_rows, strict=True)
        ]

    @cached_property
    def column_suffixes(self) -> list[tuple[int, str]]:
        """Each column's maximum marker count and longest `sd_text`. Cells reserve that width to align their digits."""
        suffixes = []
        for column in zip(*self.visible_rows, strict=True):
            numbers = [cell for cell in column if isinstance(cell, Number)]
            max_marker_count = max((len(number.markers) for number in numbers), default=0)
            longest_sd_text = max((number.sd_text for number in numbers), key=len, default="")
            suffixes.append((max_marker_count, longest_sd_text))
        return suffixes

    @cached_property
    def key_column_count(self) -> int:
        """The fewest leading columns that identify each row. The last holds the row names, and the others group them.

        >>> Table("t", "", ["Attribute", "Method", "τ"], [["a", "x", 1], ["a", "y", 1]]).key_column_count
        2
        """
        rows = self.visible_rows
        counts = range(1, len(self.header) + 1)
        return next((count for count in counts if len({tuple(row[:count]) for row in rows}) == len(rows)), 1)

    def group_rows(self) -> Iterator[tuple[str, list[Sequence[Cell]]]]:
        """Yield each group of consecutive `visible_rows` with a label built from all key columns but the last."""
        for key, rows in groupby(self.visible_rows, lambda row: tuple(row[: self.key_column_count - 1])):
            parts = (
                cell if isinstance(cell, str) else f"{name} {cell}"
                for name, cell in zip(self.header, key, strict=False)
            )
            yield ", ".join(parts), list(rows)


@dataclass(frozen=True)
class SeriesStyle:
    """The colour and legend label of one series. `variant` selects the dash pattern and marker when colours repeat."""

    label: str
    colour: str
    variant: int = 0


@dataclass(frozen=True)
class Plot:
    """A figure with one panel per title, written to figures/`name`.pdf and .svg. `size` is of the axes, in inches."""

    name: str
    caption: str
    titles: Sequence[str]
    draw_panel: Callable[[Axes, int], None]  # draws the panel with this index
    size: tuple[float, float] = (1.85, 1.45)
    legend: Sequence[SeriesStyle] = ()
    legend_handle: str = "line"  # or "marker"
    share_y_range: bool = False  # give every panel the y range that covers them all


@dataclass(frozen=True)
class Text:
    """A paragraph of plain text, preceded by `lead_in` in bold."""

    text: str
    lead_in: str = ""
    style: str = ""  # headline, finding, note or code


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class ClipExample:
    """A test clip with its ground truth and, if available, its audio."""

    name: str
    ground_truth: Number
    audio_source: AudioSource | None
    is_synthetic: bool


@dataclass(frozen=True)
class ClipLists:
    """Titled lists of clips, side by side."""

    clips_by_title: dict[str, list[ClipExample]]
    ground_truth_name: str


@dataclass(frozen=True)
class Collapsible:
    """A container rendered as <details>, which the reader expands by clicking `summary`."""

    summary: str
    elements: Sequence[ReportElement]
    is_open: bool = False


@dataclass(frozen=True)
class SideBySide:
    """Narrow tables, rendered side by side if the viewport is wide enough."""

    elements: Sequence[Table]


ReportElement = Table | Plot | Text | Heading | ClipLists | Collapsible | SideBySide


def flatten_elements(elements: Sequence[ReportElement]) -> Iterator[ReportElement]:
    """Yield `elements` in order, with each container recursively replaced by its children."""
    for element in elements:
        if isinstance(element, Collapsible | SideBySide):
            yield from flatten_elements(element.elements)
        else:
            yield element
