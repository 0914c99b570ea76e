"""An entry of `corpora`: the registry of formats, and the settings that they take."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from qapref.config.base_model import Margin, Name, Section, StudyPath, TaggedSection, Threshold, wrap_in_list

# Keys that control how a study uses the corpus. The others control the import, and only they invalidate its result.
USAGE_KEYS = {"use", "speakers_of", "threshold", "margin", "unknown_speakers"}

# Column names that users often write as keys of a corpus by mistake.
_COLUMN_NAMES = ("file", "rater", "speaker", "gender", "session", "attribute", "value", "arousal", "valence")


def _validate_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression ({error}). '^([^_]+)_' takes 007 from 007_a.wav.") from None
    return pattern


def _validate_scale_bounds(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("give a scale as [lowest, highest]. To invert an attribute, list it under `reversed`.")
    return bounds


Pattern = Annotated[str, AfterValidator(_validate_regex)]
Scale = Annotated[tuple[float, float], AfterValidator(_validate_scale_bounds)]
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)]
Codes = Annotated[tuple[Text, ...], BeforeValidator(wrap_in_list)]
ColumnMapping = str | tuple[str, ...] | dict[str, str] | None


class Condition(Section):
    """A filter on one column: a value, a list of values, or either under `not`."""

    values: tuple[Text | None, ...] = Field(min_length=1)
    excluded: bool = False

    @model_validator(mode="wrap")
    @classmethod
    def _parse_shorthand(cls, value: Any, handler: Any) -> Any:
        if isinstance(value, dict) and set(value) not in ({"not"}, {"values", "excluded"}):
            raise ValueError("give a value, a list of values, or {not: [a, b]}.")
        if isinstance(value, dict) and "not" in value:
            return handler({"values": wrap_in_list(value["not"]), "excluded": True})
        return handler(value if isinstance(value, dict | cls) else {"values": wrap_in_list(value)})


class SyntheticSize(Section):
    """The size of a `synthetic` corpus."""

    speakers: int = Field(default=40, ge=1, le=10_000)
    """Number of simulated speakers."""
    clips: int = Field(default=1000, ge=1, le=1_000_000)
    """Number of clips."""
    recordings: int | None = Field(default=None, ge=1, le=1000)
    """Instead of clips: this many long recordings, rated with sliders. Needs the corpus's `bin`."""
    seconds: int = Field(default=60, ge=5, le=3600)
    """Length of each of the `recordings`."""
    raters: int = Field(default=5, ge=1, le=100)
    """Ratings of each clip."""
    seed: int = Field(default=0, ge=0)
    """Seed of the voices and the ratings."""


class CorpusSettings(TaggedSection):
    """The settings of one rated corpus that all formats share."""

    tag = "format"

    name: Name
    """Its name in the results."""
    format: str = "table"
    """The on-disk format."""
    path: StudyPath | None = None
    """The ratings file, or the corpus's root directory."""
    audio: StudyPath | None = None
    """The audio directory, where the format does not imply it."""
    use: Literal["all", "train", "test"] = "all"
    """`train` uses it for train and dev only, `test` for test only."""
    threshold: Threshold | dict[str, Threshold] | None = None
    """Replaces the methods' `threshold` for this corpus."""
    margin: Margin | dict[str, Margin] | None = None
    """Replaces the methods' `margin` for this corpus."""
    unknown_speakers: Literal["drop", "train"] | None = None
    """Replaces `split.unknown_speakers` for this corpus."""
    speakers_of: Name | None = None
    """The corpus with which it shares speaker IDs. Give its own name if it shares them with none."""
    where: dict[str, Condition] = Field(default_factory=dict)
    """The rows to keep, such as `{status: Approved, language: [en, dk], rater: {not: [r38]}}`."""
    fields: Pattern | None = None
    """A regular expression whose named groups extract additional columns from each file name."""
    place: dict[Name, dict[str, float]] = Field(default_factory=dict)
    """Attributes derived from class votes, with each class's value, such as `{arousal: {anger: 1, sadness: -1}}`."""

    @classmethod
    def get_variants(cls) -> dict[str, Any]:
        return {name: corpus_format.settings for name, corpus_format in FORMATS.items()}

    @classmethod
    def _describe_unknown_key(cls, key: str, known_keys: list[str]) -> str:
        column = key.removesuffix("s")
        if key not in cls.study_keys and column in _COLUMN_NAMES and "columns" in cls.model_fields:
            return (
                f"unknown key {key!r}. To name that column, write `columns: {{{column}: NAME}}`. "
                f"To filter rows, write `where: {{{column}: [A, B]}}`."
            )
        return super()._describe_unknown_key(key, [name for name in known_keys if not name.startswith("wanted_")])

    def with_requested_columns(self, attributes: Iterable[str], columns: Iterable[str] = ()) -> Self:
        """Return settings that also import `attributes` and metadata `columns`. Only user tables need a request."""
        return self

    @property
    def location(self) -> Path:
        """`path` as a non-optional value. Only a synthetic corpus lacks one."""
        return self.path or Path()

    @model_validator(mode="after")
    def _validate_corpus(self) -> Self:
        if self.path is None and not isinstance(self, SyntheticSettings):
            raise ValueError("`path` is missing. Give the ratings file, or the corpus's root directory.")
        if "/" in self.name:
            raise ValueError(
                "a corpus's name cannot contain '/', which separates it from its test set's name in results."
            )
        if self.fields and not re.compile(self.fields).groupindex:
            raise ValueError("`fields` needs named groups, such as '^(?P<language>[A-Z]+)_(?P<speaker>[0-9]+)'.")
        return self


class PublishedSettings(CorpusSettings):
    """The settings of a published corpus whose format has no options."""


class IemocapSettings(CorpusSettings):
    self_ratings: bool = False
    """Also use the actors' ratings of themselves."""


class UserTableSettings(CorpusSettings):
    """The settings of the formats for user-supplied tables, whose layout the study file describes."""

    columns: dict[str, ColumnMapping] = Field(default_factory=dict)
    """The columns of a role or an attribute, such as `{file: Stimulus, arousal: "{rater}_A"}`."""
    missing: dict[str, Codes] | Codes = ()
    """The missing-value codes (numbers or words), for all attributes or for each."""
    speakers: StudyPath | None = None
    """A second table, with `file` and `speaker`, or with `speaker` and `gender`."""
    speaker_pattern: Pattern | None = None
    """A regular expression whose group extracts the speaker from a file's path, or else from its name."""
    sheet: str | None = None
    """The workbook's sheet, if it is ambiguous."""
    encoding: str | None = None
    """The text encoding, such as `cp1250`. Unicode and Windows-1252 are detected."""
    separator: str | None = Field(None, pattern=r'^[^"\n\r]$')
    """The column delimiter, if it is not detected."""
    header: int | None = Field(None, ge=0)
    """The number of the header row. With 0 the columns are `column 1` and so on."""
    first_row: int | None = Field(None, ge=1)
    """The number of the first row of ratings, if other rows come between it and the header."""
    # Set from the rest of the study: attributes that are not imported by default, and columns to split or report by.
    wanted_attributes: tuple[str, ...] = ()
    wanted_columns: tuple[str, ...] = ()

    def with_requested_columns(self, attributes: Iterable[str], columns: Iterable[str] = ()) -> Self:
        always_imported = {"arousal", "valence", "dominance", *self.columns, *self.place}
        requested_attributes = sorted({*self.wanted_attributes, *attributes} - always_imported)
        requested_columns = sorted({*self.wanted_columns, *columns})
        return self.model_copy(
            update={"wanted_attributes": tuple(requested_attributes), "wanted_columns": tuple(requested_columns)}
        )

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str | None) -> str | None:
        try:
            b"a".decode(name or "utf-8", "ignore")
        except LookupError, ValueError:
            raise ValueError(f"{name!r} is not known. Give one such as utf-8, cp1250 or shift_jis.") from None
        return name

    @field_validator("columns")
    @classmethod
    def _validate_column_keys(cls, columns: dict[str, ColumnMapping]) -> dict[str, ColumnMapping]:
        for key in columns:
            if re.fullmatch(r"\^.*\$|\*|", key, re.DOTALL):  # empty, or a selector to polars
                raise ValueError(f"{key!r} cannot name an attribute. Give a plain name first, as in `arousal: NAME`.")
        return columns


class ScaleSettings(UserTableSettings):
    scale: Scale | dict[str, Scale] | None = None
    """`[lowest, highest]`, for all attributes or for each. A rating outside it is an error."""
    levels: dict[str, float] | dict[str, dict[str, float]] = Field(default_factory=dict)
    """The numeric value of each verbal scale label, for all attributes or for each."""


class RowSettings(UserTableSettings):
    """The settings of tables with one row per answer or clip."""

    reversed: Annotated[tuple[Name, ...], BeforeValidator(wrap_in_list)] = ()
    """The attributes on which a higher rating means less."""
    files: str | None = Field(None, pattern=r"^[^/]")
    """The files to read in a directory, such as `"sub-*/*.csv"`. Default: its top-level tables."""
    sheets: Codes = ()
    """Several sheets to read as one table, such as one for each rater."""
    fill_down: Codes = ()
    """The columns whose empty cells are forward-filled, as for merged cells."""


class TableSettings(ScaleSettings, RowSettings):
    classes: dict[str, Text | None] = Field(default_factory=dict)
    """New names for vote classes, such as `{ang: anger, exc: happiness}`. Null discards the vote."""
    repeats: Literal["average"] | None = None
    """Average a rater's repeated ratings of a clip even where an unused column tells them apart."""
    batch_key: StudyPath | None = None
    """A batch's key.csv. `speakers`, `speaker_pattern` and `fields` then refer to the clips' source files."""


class JudgementSettings(RowSettings):
    """The settings of tables in which listeners chose among clips."""

    names: str = "{system}/{sentence}"
    """A template for a clip's file name, in a test of systems over sentences."""

    @field_validator("names")
    @classmethod
    def _validate_name_template(cls, template: str) -> str:
        if set(re.findall(r"\{([^{}]*)\}", template)) != {"system", "sentence"}:
            raise ValueError('give {system} and {sentence}, and no other placeholder, as in "{sentence}_{system}".')
        return template


class ComparisonSettings(JudgementSettings):
    matrix: Literal["row-wins", "column-wins"] | None = None
    """The table is a win matrix, whose cells count how often the row's clip won, or the column's."""
    choices: dict[Literal["first", "second", "tie"], Codes] = Field(default_factory=dict)
    """The values that choose each clip or neither, such as `{first: [0], second: [1], tie: [-1]}`."""


class BinSettings(CorpusSettings):
    bin: float | None = Field(None, ge=0.1, le=600)
    """The length of a bin in seconds."""
    lag: float = Field(0.0, ge=-3600, le=3600)
    """The raters' reaction lag in seconds, which is subtracted from every timestamp."""


class TraceSettings(ScaleSettings, BinSettings):
    names: str | None = None
    """A template for the file paths, such as `"{attribute}/{rater}_{recording}"`."""


class SyntheticSettings(BinSettings):
    synthetic: SyntheticSize = Field(default_factory=SyntheticSize)
    """The size of the corpus."""

    @model_validator(mode="after")
    def _validate_binning(self) -> Self:
        if (self.bin or self.lag) and not self.synthetic.recordings:
            raise ValueError("`bin` and `lag` apply to traces only. Remove them, or give `synthetic: {recordings: 8}`.")
        return self


class Format(NamedTuple):
    """A registry entry for one value of a corpus's `format`."""

    module: str  # the importer's module in `qapref.importers`
    settings: type[CorpusSettings] = PublishedSettings


FORMATS = {
    "table": Format("rating_table", TableSettings),
    "comparisons": Format("pairwise_table", ComparisonSettings),
    "best-worst": Format("best_worst", JudgementSettings),
    "crema-d": Format("crema_d"),
    "msp-podcast": Format("msp_podcast"),
    "msp-improv": Format("msp_improv"),
    "iemocap": Format("iemocap", IemocapSettings),
    "audformat": Format("audformat"),
    "traces": Format("trace_table", TraceSettings),
    "synthetic": Format("synthetic", SyntheticSettings),
}
USER_TABLE_FORMATS = tuple(
    name for name, corpus_format in FORMATS.items() if issubclass(corpus_format.settings, UserTableSettings)
)
