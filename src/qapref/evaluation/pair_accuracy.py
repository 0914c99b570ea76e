"""Pair accuracy, the main metric on a corpus of A-or-B judgements."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from qapref.corpora.corpus import Corpus
from qapref.labels.dispatch import build_edge_list
from qapref.labels.equivalence_classes import ResolvedRule

_POOLING_RULE = ResolvedRule("soft", 0, scope="edges")


def collect_majority_winner_test_pairs(
    corpora: dict[str, Corpus], split: pl.DataFrame
) -> dict[tuple[str, str], pl.DataFrame]:
    """Return by (attribute, test corpus) the `winner` and `loser` of each pair of test clips with a majority winner."""
    judged_pairs = {}
    for (source, name), rows in split.filter(part="test").partition_by("source", "corpus", as_dict=True).items():
        corpus = corpora[source]
        if not corpus.has_judgements:
            continue
        clips = rows["clip"].unique().sort()
        for attribute in corpus.attributes:
            edges = build_edge_list(corpus, attribute, _POOLING_RULE, clips)
            winners_and_losers = np.where(
                edges.win_counts > edges.loss_counts, [edges.low, edges.high], [edges.high, edges.low]
            )
            winner, loser = edges.rows[winners_and_losers[:, edges.win_counts != edges.loss_counts]]
            judged_pairs[attribute, name] = pl.DataFrame({"winner": clips[winner], "loser": clips[loser]})
    return judged_pairs


def pair_accuracy(pairs: NDArray, clips: dict[str, NDArray], speaker_count: int) -> tuple[float, NDArray[np.float64]]:
    """Return the fraction of `pairs` whose winner has the higher score, and that fraction without each speaker.

    `clips` has the arrays `number`, `score` and `speaker`. `pairs` is [pairs, 2] of clip numbers, winner first; only
    pairs with both clips in `clips` count. Tied scores count as half. Without a pair the fraction is NaN.

    >>> clips = {"number": np.arange(3), "score": np.array([2.0, 1, 1]), "speaker": np.arange(3)}
    >>> accuracy, replicates = pair_accuracy(np.array([[0, 1], [1, 2], [0, 9]]), clips, 3)
    >>> accuracy, replicates.tolist()
    (0.75, [0.5, nan, 1.0])
    """
    row_by_number = np.full(max(pairs.max(initial=0), clips["number"].max()) + 1, -1)
    row_by_number[clips["number"]] = np.arange(len(clips["number"]))
    winner, loser = row_by_number[pairs][(row_by_number[pairs] >= 0).all(axis=1)].T
    credit = (np.sign(clips["score"][winner] - clips["score"][loser]).astype(np.float64) + 1) / 2
    winner_speaker, loser_speaker = clips["speaker"][winner], clips["speaker"][loser]

    def sum_excluding_each_speaker(values: NDArray) -> NDArray:
        return (
            values.sum()
            - np.bincount(winner_speaker, values, speaker_count)
            - np.bincount(loser_speaker, values * (winner_speaker != loser_speaker), speaker_count)
        )

    with np.errstate(invalid="ignore"):
        return float(credit.sum() / len(credit)), sum_excluding_each_speaker(credit) / sum_excluding_each_speaker(
            np.ones(len(credit))
        )
