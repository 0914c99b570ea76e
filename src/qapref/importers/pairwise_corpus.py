"""Build a corpus from a table of comparative judgements, whatever its design."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import polars as pl

from qapref.config.corpus import JudgementSettings
from qapref.corpora.corpus import COMPARISON_COLUMNS, DIMENSIONS, AttributeInfo, Corpus
from qapref.corpora.exclusions import add_exclusions, describe_exclusions, format_where_exclusion_reason
from qapref.corpora.filters import compute_where_mask_and_note, get_clip_column_for_condition
from qapref.corpora.id_normalization import map_unique_values, normalize_id, unify_id_spellings
from qapref.corpora.pairwise_scores import select_ratings_or_fit_scores
from qapref.errors import QaprefError, format_name_suggestion
from qapref.importers.filtered_rows import build_exclusions_for_filtered_clips
from qapref.importers.pairwise_clips import build_clip_table_from_judgements
from qapref.rating_tables.column_aliases import normalize_attribute_name
from qapref.rating_tables.column_mapping import format_name_list, resolve_column_reference_to_cells
from qapref.rating_tables.concatenation import list_rating_table_paths
from qapref.rating_tables.judgement_schema import DEFAULT_PAIRWISE_ATTRIBUTE, JudgementSchema
from qapref.rating_tables.pairwise_ambiguity_checks import reject_ambiguous_columns
from qapref.rating_tables.stimulus_names import extract_file_names
from qapref.rating_tables.table_schema import MAX_ATTRIBUTES
from qapref.tables.csv_writer import unescape_formulas
from qapref.tables.reader import drop_footer_rows
from qapref.tables.table import escape_column_name

_SIDE_COLUMNS = ("first", "second")


def build_judgement_corpus_without_scores(
    schema: JudgementSchema,
    settings: JudgementSettings,
    notes: list[str],
    parse_judgements: Callable[[], Iterable[pl.DataFrame]],
) -> Corpus:
    """Return the corpus in `schema.table` with its clips and comparisons, but no ratings yet.

    `parse_judgements` is called once `schema.table` is filtered, and yields the results of `build_judgements`.
    """
    table = schema.table
    clip_conditions, filtered_clips = _drop_footer_and_where_filtered_rows(schema, settings, notes)
    reject_ambiguous_columns(schema, settings)
    judgements = pl.concat(parse_judgements())
    files = schema.get_clip_names()
    if unanswered_count := len(schema.table.row_numbers) - judgements["row"].n_unique():
        notes.append(f"{unanswered_count:,} rows hold no judgement.")
    for index, cells in enumerate(files):
        if cells.null_count():
            judged_rows = judgements.filter(pl.any_horizontal(pl.col(_SIDE_COLUMNS) == index))["row"]
            is_unnamed = cells.is_null() & pl.int_range(len(cells), eager=True).is_in(judged_rows.implode())
            schema.table.raise_if_any_row_invalid(
                is_unnamed, f"{cells.name} is empty. Name both clips of every judgement."
            )

    retained_names = pl.concat(cells.unique() for cells in files)
    exclusions = build_exclusions_for_filtered_clips(
        filtered_clips, extract_file_names(unescape_formulas(retained_names))
    )
    clips, files, audio_notes, audio_sources = build_clip_table_from_judgements(schema, files, settings)
    raters, spelling_notes = (
        unify_id_spellings(schema.get_cells_for_role("rater"), "rater") if "rater" in schema.roles else (None, [])
    )
    stacked_names = pl.concat(files, rechunk=True)
    judgements = judgements.with_columns(
        *(stacked_names[judgements[side] * len(files[0]) + judgements["row"]].alias(side) for side in _SIDE_COLUMNS),
        rater=pl.lit(None, pl.String) if raters is None else raters[judgements["row"]],
        positioned=schema.has_positions,
    )
    notes += [*audio_notes, *spelling_notes, *schema.describe_spellings()]
    for name in clip_conditions:
        keep, _ = compute_where_mask_and_note(
            get_clip_column_for_condition(clips, name, table.path), name, settings.where[name], "clips", table.path
        )
        exclusions = add_exclusions(exclusions, clips["clip"].filter(~keep), format_where_exclusion_reason(name))
        clips = clips.filter(keep)
        judgements = judgements.filter(pl.all_horizontal(pl.col(_SIDE_COLUMNS).is_in(clips["clip"].implode())))
    if self_comparison_count := judgements.filter(pl.col("first") == pl.col("second"))["weight"].sum():
        judgements = judgements.filter(pl.col("first") != pl.col("second"))
        notes.append(f"{self_comparison_count:,.0f} judgements set a clip against itself, and were left out.")
    if judgements.is_empty():
        notes += describe_exclusions(exclusions)
        raise QaprefError(f"{table.path} holds no judgement between two clips. {' '.join(notes)} Add some.")
    if unused_columns := schema.unused_columns:
        notes.append(f"Not used: {format_name_list(unused_columns, 20)}. To use a column, name it under `columns`.")

    table_paths = [path for path in list_rating_table_paths(settings) if path != settings.location]
    directories = {path.parent for path in table_paths}
    sources = sorted(str(path) for path in {*table_paths, *directories, settings.location, settings.speakers} if path)
    corpus = Corpus(
        clips, pl.DataFrame(), {}, notes, sources + audio_sources, set(settings.where), exclusions=exclusions
    )
    judgements = _swap_clips_for_reversed_attributes(judgements, settings, notes)
    corpus.provenance.extend(_trace_judgements(schema, judgements))
    return _set_corpus_comparisons(corpus, judgements, table.path)


def _trace_judgements(schema: JudgementSchema, judgements: pl.DataFrame) -> Iterator[str]:
    """Yield a line for the first, middle and last of `judgements`, with the used cells of the row that it came from."""
    table = schema.table
    columns = [name for name in table.cells.columns if name not in schema.unused_columns]
    for index in sorted({0, judgements.height // 2, judgements.height - 1}):
        judgement = judgements.row(index, named=True)
        relation = {1: "above", 0: "level with", -1: "below"}[round(judgement["lead"])]
        count = "" if judgement["weight"] == 1 else f", {judgement['weight']:g} times"
        cells = format_name_list([f"{name!r} holds {table.cells[name][judgement['row']]!r}" for name in columns], 8)
        location = f"{table.path.name}, {table.format_row_location(judgement['row'])}"
        yield (
            f"{judgement['rater'] or 'A listener'} put {judgement['first']} {relation} {judgement['second']} in "
            f"{judgement['attribute']}{count}: {location}, {cells}."
        )


def build_judgements(
    schema: JudgementSchema,
    attribute: str | None,
    lead: pl.Series | float,
    weight: pl.Series | float,
    sides: tuple[pl.Series | int, pl.Series | int] = (0, 1),
) -> pl.DataFrame:
    """Return a judgement for each row of `schema.table` that has a `lead` and a positive `weight`.

    The columns are `row`, `attribute` (each row's own, if that argument is None), `lead`, `weight`, and `first` and
    `second`, which are `sides`: the indices in `schema.clip_roles` of the two clips.
    """
    rows = pl.DataFrame({"row": pl.int_range(len(schema.table.row_numbers), eager=True)})
    judgements = rows.with_columns(
        attribute=_get_row_attributes(schema) if attribute is None else pl.lit(attribute),
        lead=lead,
        weight=weight,
        first=pl.lit(sides[0], pl.Int64),
        second=pl.lit(sides[1], pl.Int64),
    )
    is_answered = judgements.select(pl.col("lead").is_not_null() & (pl.col("weight") > 0)).to_series()
    schema.table.raise_if_any_row_invalid(
        is_answered & judgements["attribute"].is_null(), "the attribute is empty. Name it in every row."
    )
    return judgements.filter(is_answered)


def _drop_footer_and_where_filtered_rows(
    schema: JudgementSchema, settings: JudgementSettings, notes: list[str]
) -> tuple[list[str], list[tuple[str, pl.Series]]]:
    """Drop from `schema.table` the footer rows and those that fail `settings.where`, appending to `notes`.

    Return the names of the remaining conditions, which apply to clips, and the clip names that each row condition
    removed.
    """
    if key := schema.table.find_column(schema.roles[schema.clip_roles[0]]):
        schema.table, footer_notes = drop_footer_rows(schema.table, key)
        notes += footer_notes
    clip_conditions, filtered_clips = [], []
    for name, condition in settings.where.items():
        if column := schema.roles.get(name) or schema.declared_columns.get(name) or schema.table.find_column(name):
            keep, note = compute_where_mask_and_note(
                resolve_column_reference_to_cells(schema.table, column), name, condition, "rows", schema.table.path
            )
            names = pl.concat(schema.get_clip_names(schema.table.filter(~keep), skip_invalid=True))
            filtered_clips.append((name, extract_file_names(unescape_formulas(names))))
            schema.table = schema.table.filter(keep)
            schema.used_columns.add(column)
            notes.append(note)
        else:
            clip_conditions.append(name)
    if schema.table.cells.is_empty():
        suggestion = "Loosen `where`." if settings.where else "Add a row for each."
        raise QaprefError(f"{schema.table.path} has a header but no judgements. {suggestion}")
    return clip_conditions, filtered_clips


def _get_row_attributes(schema: JudgementSchema) -> pl.Series | pl.Expr:
    """Return the attribute of each row of `schema.table`.

    An entry of `columns` renames a value of the `attribute` column or, without that column, the only attribute.
    """
    declared = schema.declared_attributes
    if "attribute" not in schema.roles:
        if len(declared) > 1 or (declared and schema.table.find_column(*declared.values()) not in schema.used_columns):
            raise QaprefError(
                f"{schema.table.path}: `columns` has {', '.join(declared)}. Its keys are "
                f"{', '.join(schema.role_aliases)}, those of the speakers and segments, and an attribute's name for "
                "the column of answers, such as `arousal: winner`."
            )
        return pl.lit(next(iter(declared), DEFAULT_PAIRWISE_ATTRIBUTE))
    renames = {normalize_id(name): attribute for attribute, name in declared.items()}

    def resolve_attribute(name: str) -> str:
        if attribute := renames.get(normalize_id(name)):
            return attribute
        return escape_column_name(normalize_attribute_name(unescape_formulas(pl.Series([name]))[0]))

    names, _ = unify_id_spellings(schema.get_cells_for_role("attribute"), "attribute")
    return map_unique_values(names, resolve_attribute)


def _swap_clips_for_reversed_attributes(
    judgements: pl.DataFrame, settings: JudgementSettings, notes: list[str]
) -> pl.DataFrame:
    """Swap the clips in the `judgements` of each reversed attribute, which preserves the chosen position."""
    names = [normalize_attribute_name(name) for name in settings.reversed]
    attributes = judgements["attribute"].unique().sort()
    for name in names:
        if name not in attributes:
            raise QaprefError(
                f"{settings.path} has no attribute {name!r} to reverse. {format_name_suggestion(name, attributes)}"
            )
        notes.append(f"{name} was reversed, as the study file says.")
    is_reversed = pl.col("attribute").is_in(names)
    return judgements.with_columns(
        first=pl.when(is_reversed).then("second").otherwise("first"),
        second=pl.when(is_reversed).then("first").otherwise("second"),
    )


def _set_corpus_comparisons(corpus: Corpus, judgements: pl.DataFrame, source: object) -> Corpus:
    """Return `corpus` with `judgements` as its comparisons, in a canonical order. `source` is for errors."""
    names = sorted(judgements["attribute"].unique(), key=lambda name: ((*DIMENSIONS, name).index(name), name))
    if len(names) > MAX_ATTRIBUTES or {"clip", "rater"} & set(names):
        raise QaprefError(
            f"{source} cannot have the attributes {format_name_list(names, 5)}. Give at most {MAX_ATTRIBUTES}, "
            "and call none `clip` or `rater`."
        )
    clips = corpus.clips["clip"].sort()
    judgements = judgements.select(*COMPARISON_COLUMNS).cast(dict.fromkeys(("first", "second"), pl.Enum(clips)))
    attribute = pl.col("attribute").cast(pl.Enum(sorted(names)))
    sort_key = pl.lit(0, pl.Int64)  # one number is far quicker to sort by than three columns
    for column in (attribute, pl.col("first"), pl.col("second")):
        sort_key = sort_key * len(clips) + column.to_physical()
    return replace(
        corpus,
        attributes=dict.fromkeys(names, AttributeInfo(0, 0, "comparison")),
        comparisons=judgements.sort(sort_key, pl.exclude("attribute", "first", "second")).cast(
            pl.Schema(COMPARISON_COLUMNS)
        ),
    )


def add_bradley_terry_scores(corpus: Corpus) -> Corpus:
    """Return `corpus` with each clip's Bradley–Terry score among all its judgements as the clip's rating."""
    names = list(corpus.attributes)
    ratings = select_ratings_or_fit_scores(corpus, names, corpus.clips["clip"].sort())
    scores_by_attribute = {name: ratings[name].drop_nulls().to_numpy() for name in names}
    attributes = {
        name: AttributeInfo(float(scores.min()), float(scores.max()), "comparison", False)
        for name, scores in scores_by_attribute.items()
    }
    return replace(corpus, ratings=ratings, attributes=attributes)
