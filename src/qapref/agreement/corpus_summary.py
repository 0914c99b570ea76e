"""A summary of how a corpus was read, in which a person sees a wrong reading at once."""

import polars as pl

from qapref.agreement.pairwise_statistics import compute_judgement_statistics
from qapref.agreement.rater_statistics import compute_interval_alpha
from qapref.agreement.reliability import get_individual_ratings
from qapref.corpora.corpus import Corpus

_MAX_ATTRIBUTES = 12


def summarize_corpus(corpus: Corpus) -> str:
    """Return a line of counts, then indented lines for each attribute and for `corpus.provenance`."""
    raters = (corpus.comparisons if corpus.has_judgements else corpus.ratings)["rater"].drop_nulls()
    listeners = f"{raters.n_unique():,} listeners" if len(raters) else "anonymous listeners"
    attributes = list(corpus.attributes)
    heading = f"{corpus.clips.height:,} clips, {corpus.size_description} of {', '.join(attributes)}, by {listeners}."
    describe_attribute = _describe_judged_attribute if corpus.has_judgements else _describe_rated_attribute
    lines = [f"{name}: {describe_attribute(corpus, name)}." for name in attributes[:_MAX_ATTRIBUTES]]
    return "\n  ".join([heading, *(" ".join(line.splitlines()) for line in (*lines, *corpus.provenance))])


def _describe_rated_attribute(corpus: Corpus, attribute: str) -> str:
    """Return the range of the ratings of `attribute`, their number per clip and Krippendorff's interval α."""
    ratings = get_individual_ratings(corpus, attribute)
    if ratings.is_empty():
        return "no ratings"
    values, counts = ratings["value"].to_numpy(), ratings["clip"].unique_counts().to_numpy()
    shared_ratings = ratings.filter(pl.col("clip").is_duplicated())
    alpha = None
    if shared_ratings["value"].n_unique() > 1:
        clip_indices = shared_ratings["clip"].rle_id().to_numpy()  # the ratings are sorted by clip
        alpha = compute_interval_alpha(shared_ratings["value"].to_numpy(), clip_indices)
    count_range = _format_range(counts.min(), counts.max())
    return f"from {values.min():g} to {values.max():g}, {count_range} ratings a clip, {_format_agreement(alpha)}"


def _describe_judged_attribute(corpus: Corpus, attribute: str) -> str:
    """Return the numbers of judged pairs, judgements per pair and draws of `attribute`, and Krippendorff's α."""
    statistics = compute_judgement_statistics(corpus, [attribute])["attributes"][attribute]
    counts = statistics["judgements_per_pair"]
    return (
        f"{statistics['pairs']:,} pairs, {_format_range(counts['min'], counts['max'])} judgements a pair, "
        f"{statistics['draws']:,} draws, {_format_agreement(statistics['alpha'])}"
    )


def _format_range(low: float, high: float) -> str:
    return f"{low:,g}" if low == high else f"{low:,g} to {high:,g}"


def _format_agreement(alpha: float | None) -> str:
    return "inter-rater agreement undefined" if alpha is None else f"inter-rater agreement (α) {alpha:.2f}"
