"""The raters' hotspots among a study's test clips, against which the models are scored."""

from collections.abc import Sequence

import polars as pl

from qapref.agreement.diagnostics import resolve_qa_rule
from qapref.agreement.trace_consensus import label_clip_hotspots
from qapref.config.corpus import CorpusSettings
from qapref.config.methods import LabelSettings
from qapref.corpora.corpus import Corpus


def label_reference_hotspots(
    corpora: dict[str, Corpus],
    settings: Sequence[CorpusSettings],
    attributes: Sequence[str],
    labels: LabelSettings,
    split: pl.DataFrame,
) -> pl.DataFrame:
    """Return `corpus`, `attribute`, `clip` and `mark` (a `TrendLabel`) for the test bins of each trace corpus.

    The threshold and consensus are those of the QA rule in `labels`, with each corpus's overrides in `settings`.
    """
    tables = [pl.DataFrame(schema=dict.fromkeys(("corpus", "attribute", "clip"), pl.String) | {"mark": pl.Int8})]
    for corpus_settings in settings:
        corpus = corpora[corpus_settings.name]
        test_rows = split.filter(source=corpus_settings.name, part="test").unique("clip")
        for attribute in corpus.select_available_attributes(attributes):
            if corpus.attributes[attribute].kind == "trace":
                rule, _ = resolve_qa_rule(corpus, attribute, labels, corpus_settings)
                hotspots = label_clip_hotspots(corpus, attribute, rule.min_difference, rule.consensus)
                test_hotspots = test_rows.join(hotspots, on="clip")
                tables.append(test_hotspots.select("corpus", pl.lit(attribute).alias("attribute"), "clip", "mark"))
    return pl.concat(tables)
