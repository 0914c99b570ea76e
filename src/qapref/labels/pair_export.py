"""Pairs as tables of clip names, for export to a spreadsheet or another program."""

from collections.abc import Iterator

import polars as pl

from qapref.labels.pairs import Pairs
from qapref.tables.csv_writer import escape_formulas


def iter_pair_tables(
    pairs: dict[str, Pairs], sample_size: int | None, seed: int, *, weighted: bool
) -> Iterator[pl.DataFrame]:
    """Yield `pairs` in chunks with the columns `attribute`, `winner`, `loser` and, if `weighted`, `weight`.

    The first chunk is empty and carries the schema. With `sample_size`, that many pairs per attribute are sampled
    without replacement, using `seed`.
    """
    schema = dict.fromkeys(("attribute", "winner", "loser"), pl.String) | ({"weight": pl.Float32} if weighted else {})
    yield pl.DataFrame(schema=schema)
    for attribute, attribute_pairs in pairs.items():
        clips = escape_formulas(pl.Series(attribute_pairs.clips))
        escaped_attribute = escape_formulas(pl.Series([attribute]))[0]
        chunks = (
            [attribute_pairs.sample(sample_size, seed, replace=False)] if sample_size else attribute_pairs.iter_chunks()
        )
        for winners, losers, weights in chunks:
            table = pl.DataFrame({"winner": clips.gather(winners), "loser": clips.gather(losers), "weight": weights})
            yield table.with_columns(attribute=pl.lit(escaped_attribute)).select(*schema)
