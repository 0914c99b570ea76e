import numpy as np
import pytest
from support.corpus_factories import make_corpus, make_study

from qapref.errors import QaprefError
from qapref.labels.pair_counts import compute_study_pair_count_table
from qapref.splits.speaker_split import build_speaker_independent_split


def count_mean_pairs(margin, /, **corpora_settings):
    ratings, speakers = np.random.default_rng(0).integers(1, 6, (60, 3)), [str(row % 10) for row in range(60)]
    corpora = dict.fromkeys("ab", make_corpus(ratings, speaker=speakers))
    methods = [{"name": "m", "loss": "ranknet", "labels": {"rule": "mean", "margin": margin}}]
    study = make_study({"name": "a"}, {"name": "b"} | corpora_settings, methods=methods)
    return compute_study_pair_count_table(
        study,
        corpora,
        build_speaker_independent_split({name: corpus.clips for name, corpus in corpora.items()}, study, {}).table,
    )


def test_pairs_do_not_cross_corpora_and_a_corpus_may_set_its_margin():
    both_corpora, one_corpus = (
        count_mean_pairs(1, **overrides).filter(part="train").row(0, named=True) for overrides in ({}, {"margin": 9})
    )
    clips_per_corpus = both_corpora["clips"] // 2
    assert both_corpora["pairs_possible"] == clips_per_corpus * (clips_per_corpus - 1)
    assert both_corpora["pairs_kept"] == 2 * one_corpus["pairs_kept"] > 0


def test_zero_train_pairs_are_an_error_for_a_method_but_not_for_one_value_of_a_sweep():
    with pytest.raises(QaprefError, match="m leave no pair"):
        count_mean_pairs(9)
    assert count_mean_pairs([1, 9]).filter(part="train")["pairs_kept"].gt(0).to_list() == [True, False]
