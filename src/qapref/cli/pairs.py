"""`qapref pairs`."""

import sys
from pathlib import Path
from pkgutil import iter_modules
from typing import Annotated

import typer

from qapref.cli.corpus_options import BinOption, FormatOption, LagOption, RatingsArgument, load_corpus_and_settings
from qapref.errors import QaprefError
from qapref.labels import rules
from qapref.progress import log_message

# Importing the schema's registry would slow down --help.
_RULE_NAMES = [module.name.replace("_", "-") for module in iter_modules(rules.__path__)]

MAX_EXPORTED_PAIRS = 50_000_000


def count_and_export_pairs(
    ratings: RatingsArgument,
    format_: FormatOption = None,
    rule: Annotated[str, typer.Option(help=f"One of {', '.join(_RULE_NAMES)}.")] = "qa",
    consensus: Annotated[
        float | None, typer.Option(help="The fraction of comparisons to exceed. Default: 0.6.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The rating difference that wins a comparison. Default: 1 on a Likert scale.")
    ] = None,
    margin: Annotated[
        str | None, typer.Option(help="Rules mean and relevance: the minimum difference, or `match`. Default: 0.")
    ] = None,
    inclusive: Annotated[bool, typer.Option("--inclusive", help="Keep pairs exactly at the consensus.")] = False,
    attribute: Annotated[list[str] | None, typer.Option(help="Repeat for several. Default: as in a study.")] = None,
    out: Annotated[
        Path | None, typer.Option(help=f"Write attribute,winner,loser: up to {MAX_EXPORTED_PAIRS:,} rows.")
    ] = None,
    sample: Annotated[int | None, typer.Option(min=1, help="Write this many random pairs of each attribute.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the sample.")] = 0,
    bin_: BinOption = None,
    lag: LagOption = None,
) -> None:
    """Count the preference pairs that a label rule keeps, and optionally write them. Needs no audio or speakers."""
    import polars as pl

    from qapref.config.label_rules import LabelSettings
    from qapref.config.loading import validate_settings
    from qapref.labels.dispatch import build_pairs
    from qapref.labels.pair_export import iter_pair_tables
    from qapref.labels.thresholds import list_default_threshold_notes
    from qapref.storage.output_manifest import stage_output_file
    from qapref.tables.csv_writer import write_spreadsheet_safe_csv

    if sample and not out:
        raise QaprefError("--sample sets the number of pairs to write, so it requires --out. Add --out FILE.")
    label_options = {
        "rule": rule,
        "consensus": consensus,
        "threshold": threshold,
        "margin": margin,
        "inclusive": inclusive,
    }
    labels = validate_settings(
        LabelSettings, {key: value for key, value in label_options.items() if value is not None}, source="options"
    )
    # These options take precedence over a study file's values for the corpus.
    corpus_overrides = {"threshold": threshold, "margin": None if margin == "match" else margin}
    corpus, settings, attributes = load_corpus_and_settings(
        ratings, attribute, format=format_, bin=bin_, lag=lag, **corpus_overrides
    )
    for note in list_default_threshold_notes(corpus, attributes, [labels], settings):
        log_message(note)
    pairs_by_attribute = {name: build_pairs(corpus, name, labels, settings=settings) for name in attributes}
    counts = [
        (name, pairs.rated_clip_count, pairs.possible, pairs.count()) for name, pairs in pairs_by_attribute.items()
    ]
    columns = ["attribute", "clips", "pairs_possible", "pairs_kept"]
    write_spreadsheet_safe_csv(pl.DataFrame(counts, schema=columns, orient="row"), sys.stdout.buffer)
    if out is None:
        return
    row_count = sum(min(pair_count, sample or pair_count) for *_, pair_count in counts)
    if row_count > MAX_EXPORTED_PAIRS:
        raise QaprefError(
            f"That is {row_count:,} pairs, and --out writes at most {MAX_EXPORTED_PAIRS:,}. Add --sample 100000."
        )
    written_count = 0
    with stage_output_file(out, inputs=[ratings, *corpus.sources]) as temporary_path, temporary_path.open("wb") as file:
        for index, table in enumerate(iter_pair_tables(pairs_by_attribute, sample, seed, weighted=rule == "soft")):
            table.write_csv(file, include_header=index == 0)
            written_count += table.height
    log_message(f"Wrote {written_count:,} pairs to {out}")
