"""The `Corpus` that every importer returns, and its storage format."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import polars as pl

from qapref.corpora.exclusions import EXCLUSION_SCHEMA, add_exclusions
from qapref.errors import QaprefError, format_name_suggestion
from qapref.tables.table import normalize_header

CLIP_COLUMNS: dict[str, Any] = {
    "clip": pl.String,  # the path as the ratings give it, with #start-end for a segment
    "audio": pl.String,  # the absolute path of its file, which may be missing
    "start": pl.Float64,  # seconds; null for a whole file
    "end": pl.Float64,
    "speaker": pl.String,  # null if unknown
    "gender": pl.String,  # female, male, another word in lower case, or null
    "session": pl.String,
    "part": pl.String,  # train, dev or test in the corpus's own partition, or null
    "test_set": pl.String,  # such as Test1, only in a corpus with several
    "recording": pl.String,  # only for traces, whose pairs stay within a recording
}
COMPARISON_COLUMNS: dict[str, Any] = {
    "attribute": pl.String,
    "first": pl.String,  # a clip
    "second": pl.String,  # another
    "rater": pl.String,
    "lead": pl.Float64,  # rating of `first` minus that of `second`. In an A-or-B judgement it is 1, −1, or 0 for a draw
    "weight": pl.Float64,  # the number of judgements that the row represents
    "positioned": pl.Boolean,  # false if `first` is only the winner, and the order of presentation unknown
}
DIMENSIONS = ("arousal", "valence", "dominance")


def get_metadata_column_name(name: str) -> str:
    """Return the column of `Corpus.clips` that stores the extra metadata field `name`, such as a language."""
    return f"about:{normalize_header(name)}"


@dataclass(frozen=True)
class AttributeInfo:
    """The scale (`low` to `high`) and `kind` of an attribute. A `vote` is 1 for the chosen class, else 0."""

    low: float
    high: float
    kind: Literal["scale", "vote", "trace", "comparison"] = "scale"
    declared: bool = True  # false if low and high were only observed


@dataclass(frozen=True)
class Corpus:
    """The clips, ratings and comparisons of one corpus.

    `clips` has `CLIP_COLUMNS`, sorted by clip.

    `ratings` has a row for each clip and rater: `clip`, `rater` (null if anonymous), and a numeric column for each
    attribute, in which null is a missing rating and higher means more.

    `comparisons` has `COMPARISON_COLUMNS`: the ratings that followed each other, or the A-or-B judgements of a corpus
    that `has_judgements`. There each clip has one anonymous rating, its Bradley–Terry score in the whole corpus. Within
    a part of a split, use `pairwise_scores.compute_ground_truth`.

    `exclusions` has `clip` and `reason` for each clip that was read and is not in `clips`.
    """

    clips: pl.DataFrame
    ratings: pl.DataFrame
    attributes: dict[str, AttributeInfo]
    notes: list[str] = field(default_factory=list)  # what was dropped, merged or decided, with counts
    sources: list[str] = field(default_factory=list)  # files and directories whose change triggers a new ingestion
    applied: set[str] = field(default_factory=set)  # the conditions of `where` that the importer has applied
    comparisons: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=COMPARISON_COLUMNS))
    exclusions: pl.DataFrame = field(default_factory=EXCLUSION_SCHEMA.to_frame)
    provenance: list[str] = field(
        default_factory=list
    )  # the columns read, and a few ratings with their cells; not stored

    @property
    def has_judgements(self) -> bool:
        """Whether the corpus consists of A-or-B judgements instead of ratings."""
        return any(info.kind == "comparison" for info in self.attributes.values())

    @property
    def size_description(self) -> str:
        """The number of ratings or judgements as text, such as `1,200 ratings`."""
        if self.has_judgements:
            return f"{round(self.comparisons['weight'].sum()):,} judgements"
        return f"{self.ratings.height:,} ratings"

    def select_available_attributes(self, attributes: Iterable[str]) -> list[str]:
        """Return those of `attributes` that this corpus has."""
        return [name for name in attributes if name in self.attributes]

    def filter_clips(self, keep: pl.Series, reason: str) -> Corpus:
        """Return the corpus with the rows of `clips` for which `keep` is false moved to `exclusions`."""
        if keep.all():
            return self
        excluded = self.clips["clip"].filter(~keep)
        return replace(
            self,
            clips=self.clips.filter(keep),
            ratings=self.ratings.filter(~pl.col("clip").is_in(excluded.implode())),
            exclusions=add_exclusions(self.exclusions, excluded, reason),
        )

    def write(self, directory: Path) -> None:
        """Write the tables as Parquet files, and the attributes, notes and sources as corpus.json, to `directory`."""
        directory.mkdir(parents=True, exist_ok=True)
        self.clips.write_parquet(directory / "clips.parquet")
        self.ratings.write_parquet(directory / "ratings.parquet", compression="lz4")
        self.comparisons.write_parquet(directory / "comparisons.parquet")
        self.exclusions.write_parquet(directory / "exclusions.parquet")
        attributes = {name: asdict(attribute) for name, attribute in self.attributes.items()}
        metadata = {"attributes": attributes, "notes": self.notes, "sources": self.sources}
        (directory / "corpus.json").write_text(json.dumps(metadata, indent=1), encoding="utf-8")

    @classmethod
    def read(cls, directory: Path) -> Corpus:
        """Read the corpus that `write` stored in `directory`."""
        metadata = json.loads((directory / "corpus.json").read_bytes())
        corpus = cls(
            clips=pl.read_parquet(directory / "clips.parquet", glob=False),
            ratings=pl.read_parquet(directory / "ratings.parquet", glob=False),
            attributes={name: AttributeInfo(**fields) for name, fields in metadata["attributes"].items()},
            notes=metadata["notes"],
            sources=metadata["sources"],
        )
        for name in ("comparisons", "exclusions"):  # earlier releases did not write these files
            if (path := directory / f"{name}.parquet").exists():
                table: Any = pl.read_parquet(path, glob=False)
                corpus = replace(corpus, **{name: table})
        return corpus


def build_mean_rating_expression(attribute: str) -> pl.Expr:
    """Return an aggregation expression for the mean of the column `attribute`.

    Values are summed as integer multiples of 1e-9, so the result does not depend on the row order.
    """
    value = pl.col(attribute)
    total = (value.cast(pl.Float64) * 1e9).round().cast(pl.Int64).sum()
    return pl.when(value.count() > 0).then(total / (value.count().cast(pl.Float64) * 1e9)).alias(attribute)


def describe_missing_attributes(corpora: dict[str, Corpus], attributes: Sequence[str]) -> list[str]:
    """Return a sentence for each of `corpora` that lacks some of `attributes`."""
    sentences = []
    for name, corpus in corpora.items():
        if missing := [attribute for attribute in attributes if attribute not in corpus.attributes]:
            available = corpus.select_available_attributes(attributes)
            sentences.append(f"Corpus {name} has no ratings of {', '.join(missing)}, only of {', '.join(available)}.")
    return sentences


def resolve_study_attributes(corpora: dict[str, Corpus], requested_attributes: Sequence[str] | None) -> list[str]:
    """Return a study's attributes: `requested_attributes` if given, or else those that all `corpora` share.

    If the shared ones include a dimension, class votes and MSP-IMPROV's naturalness are used only on request. Raise
    `QaprefError` if no corpus has a requested attribute, or if a corpus would have no attribute.
    """
    if requested_attributes:
        available_attributes = list(
            dict.fromkeys(attribute for corpus in corpora.values() for attribute in corpus.attributes)
        )
        for attribute in requested_attributes:
            if attribute not in available_attributes:
                suggestion = format_name_suggestion(attribute, available_attributes)
                raise QaprefError(f"Corpus {' or '.join(corpora)} has no ratings of {attribute!r}. {suggestion}")
        for name, corpus in corpora.items():
            if not corpus.select_available_attributes(requested_attributes):
                raise QaprefError(
                    f"Corpus {name} has none of the study's `attributes`, only {', '.join(corpus.attributes)}. "
                    "Add one, or remove it."
                )
        return list(requested_attributes)
    first_corpus, *other_corpora = corpora.values()
    shared = [name for name in first_corpus.attributes if all(name in other.attributes for other in other_corpora)]
    if not shared:
        attribute_lists = "; ".join(f"{name} has {', '.join(corpus.attributes)}" for name, corpus in corpora.items())
        raise QaprefError(
            f"The corpora share no attribute: {attribute_lists}. Give equal names under `columns`, "
            "or list under `attributes` those to learn from the corpora that have them."
        )
    dimensions = [name for name in DIMENSIONS if name in shared]
    scales = [name for name in shared if first_corpus.attributes[name].kind != "vote" and name != "naturalness"]
    return list(dict.fromkeys(dimensions + scales)) if dimensions else shared
