"""`qapref diagnose`."""

import json
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import typer

from qapref.cli.corpus_options import BinOption, FormatOption, LagOption, RatingsArgument, load_corpus_and_settings


def print_agreement_diagnostics(
    ratings: RatingsArgument,
    format_: FormatOption = None,
    threshold: Annotated[float | None, typer.Option(help="QA's threshold, for the pair yield.")] = None,
    attribute: Annotated[list[str] | None, typer.Option(help="Repeat for several. Default: as in a study.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
    bin_: BinOption = None,
    lag: LagOption = None,
) -> None:
    """Report inter-rater agreement, outlier raters and QA's pair yield. Needs no audio or speakers."""
    from qapref.agreement import diagnostics
    from qapref.config.label_rules import LabelSettings
    from qapref.config.loading import validate_settings

    labels = validate_settings(LabelSettings, {"threshold": threshold}, source="options")
    corpus, settings, attributes = load_corpus_and_settings(
        ratings, attribute, format=format_, threshold=threshold, bin=bin_, lag=lag
    )
    diagnosis = diagnostics.compute_label_diagnostics(corpus, attributes, labels, settings)
    print(
        json.dumps(diagnosis, indent=1, ensure_ascii=False) if as_json else "\n".join(_iter_diagnosis_lines(diagnosis))
    )
    if diagnosis.get("flagged") and not as_json:
        print("\nTo leave out the raters who are flagged for disagreeing, give the corpus this line in a study file:")
        print(f"  {diagnostics.format_rater_exclusion_yaml(diagnosis['flagged'], settings)}")


def _iter_diagnosis_lines(diagnosis: dict[str, Any]) -> Iterator[str]:
    """Yield the text lines for `diagnosis`, the result of `compute_label_diagnostics`."""
    anonymous = f", {diagnosis['anonymous']:,} of them anonymous" if diagnosis["anonymous"] else ""
    is_pairwise = any(stats["kind"] == "comparison" for stats in diagnosis["attributes"].values())
    total = f"{diagnosis['ratings']:,} {'judgements' if is_pairwise else 'ratings'}"
    yield f"{diagnosis['clips']:,} clips, {diagnosis['raters']:,} named raters, {total}{anonymous}"
    for name, stats in diagnosis["attributes"].items():
        if is_pairwise:
            scale, rows = "A or B", _iter_judgement_summary_rows(stats)
        else:
            scale = f"{stats['kind']} from {stats['low']:g} to {stats['high']:g}"
            rows = _iter_rating_summary_rows(stats)
        yield f"\n{name}: {scale}, {stats['clips']:,} clips"
        yield from (f"  {title:<18}{text}" for title, text in rows)


def _iter_judgement_summary_rows(stats: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield (title, text) rows for `stats`, the diagnosis of one attribute with pairwise judgements."""
    from qapref.agreement.pairwise_statistics import describe_position_bias

    range_template = "{min:g} to {max:g}, median {median:g}"
    pair_yield = stats["pair_yield"]
    yield "judgements", f"{stats['judgements']:,} of {stats['pairs']:,} pairs, {stats['draws']:,} of them draws"
    yield "for each pair", range_template.format(**stats["judgements_per_pair"])
    yield "opponents a clip", range_template.format(**stats["opponents_per_clip"])
    if stats["within_speakers"] is not None:
        yield "within a speaker", f"{stats['within_speakers']:.1%} of the judgements"
    if stats["agreement"] is not None:
        yield "agreement", f"{stats['agreement']:.1%} between two judgements of one pair"
    yield "Krippendorff's α", _format_coefficient(stats, "alpha")
    if (first_fraction := stats["first_chosen"]) is None:
        yield "position", "unknown: no choice says which clip came first"
    else:
        fractions = f"first {first_fraction:.1%}, second {1 - first_fraction:.1%}"
        yield "position", f"{fractions}: {describe_position_bias(stats)} (p = {stats['first_chosen_p']:.2g})"
    components = (
        f"not connected: {stats['components']:,} groups of clips, the largest of {stats['largest_component']:,}"
    )
    yield "graph", "connected" if stats["connected"] else components
    yield "QA keeps", f"of {pair_yield['pairs_possible']:,} pairs, by consensus"
    yield "", _format_percentages(pair_yield["consensus"], pair_yield["pairs_kept"], pair_yield["pairs_possible"])
    if stats["raters"]:
        yield "standing out", f"{stats['standing_out_count']:,} of the {stats['raters']:,} raters"
    for rater in stats["standing_out"]:
        yield "", f"{rater['rater']!r} {rater['why']} ({rater['judgements']:,} judgements)"


def _iter_rating_summary_rows(stats: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield (title, text) rows for `stats`, the diagnosis of one attribute with ratings on a scale."""
    yield "raters per clip", "{min} to {max}, median {median:g}".format(**stats["raters_per_clip"])
    yield "ratings", f"{stats['ratings']:,}, mean {stats['mean']:.3g}, standard deviation {stats['sd']:.3g}"
    distribution = stats["distribution"]
    bin_note = f"  (centres of bins {distribution['width']:.3g} wide)" if distribution["width"] else ""
    yield (
        "distribution",
        _format_percentages(distribution["values"], distribution["counts"], stats["ratings"]) + bin_note,
    )
    yield "Krippendorff's α", _format_coefficient(stats, "alpha")
    yield "one rater's τ", _format_coefficient(stats, "rater_tau")
    if stats["reliability"] is not None:
        rater_note = f"; 0.8 takes about {stats['raters_enough']:,} a clip" if stats["raters_enough"] else ""
        yield "reliability", f"{stats['reliability']:.3f} for the mean of the raters{rater_note}"

    pair_yield = stats["pair_yield"]
    threshold = f"threshold {pair_yield['threshold']:g}"
    if pair_yield["assumed"]:
        threshold += " (assumed; set it with --threshold)"
    sample = f" of a sample of {pair_yield['clips']:,} clips" if pair_yield["clips"] < stats["clips"] else ""
    yield "QA keeps", f"of {pair_yield['pairs_possible']:,} pairs{sample}, at {threshold}, by consensus"
    yield "", _format_percentages(pair_yield["consensus"], pair_yield["pairs_kept"], pair_yield["pairs_possible"])

    outliers = f"{stats['standing_out_count']:,} of the {stats['raters_judged']:,} raters with enough ratings to judge"
    yield "standing out", outliers if stats["raters_judged"] else "no named rater has enough ratings to judge"
    for rater in stats["standing_out"]:
        tau = "" if rater["tau"] is None else f"τ {rater['tau']:.2f}, "
        yield "", f"{rater['rater']!r} {rater['why']} ({tau}bias {rater['bias']:+.2f}, {rater['ratings']:,} ratings)"
    without_flagged = stats.get("without_flagged")
    if without_flagged and None not in (without_flagged["alpha"], without_flagged["reliability"]):
        yield "without flagged", f"α {without_flagged['alpha']:.3f}, reliability {without_flagged['reliability']:.3f}"


def _format_coefficient(stats: dict[str, Any], key: str) -> str:
    """Return `stats[key]` to three decimals, or the reason why it is undefined."""
    return f"undefined: {stats[f'{key}_reason']}" if stats[key] is None else f"{stats[key]:.3f}"


def _format_percentages(values: Iterable[float], counts: Iterable[int], total: int) -> str:
    """Return `value: percentage` for each of `values`, with its entry in `counts` as a percentage of `total`."""
    return "  ".join(f"{value:.4g}: {count / max(total, 1):.1%}" for value, count in zip(values, counts, strict=True))
