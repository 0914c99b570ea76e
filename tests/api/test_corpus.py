import numpy as np
import polars as pl
import pytest
import torch
import yaml
from support import synthetic_corpora

import qapref
from qapref.config.loading import load_study
from qapref.importers.ingest import ingest_corpus
from qapref.splits.speaker_split import build_speaker_independent_split

UTTERANCES = synthetic_corpora.make_utterances()


@pytest.mark.parametrize(
    "write", [synthetic_corpora.write_msp_podcast, synthetic_corpora.write_crema_d, synthetic_corpora.write_iemocap]
)
def test_corpus_directory_is_read_and_split_as_in_a_study(tmp_path, write):
    corpus = qapref.read_corpus(write(tmp_path / "corpus", UTTERANCES))
    entry = {"name": "x", "format": corpus.settings.format, "path": "corpus"}
    (tmp_path / "s.yaml").write_text(yaml.safe_dump({"corpora": [entry], "split": {"folds": 3, "seed": 4}}))
    study = load_study(tmp_path / "s.yaml")
    expected = build_speaker_independent_split({"x": ingest_corpus(study.corpora[0]).clips}, study, {}).table.filter(
        fold=1
    )
    for partitions in (
        corpus.split(1, folds=3, seed=4, check_audio=False),
        qapref.read_corpus(tmp_path / "s.yaml").split(1, check_audio=False),
    ):
        for name, partition in zip(("train", "dev", "test"), partitions, strict=True):
            assert partition.clips["clip"].to_list() == expected.filter(part=name)["clip"].to_list()
            assert set(partition.ratings["clip"]) == set(partition.clips["clip"])


def test_truth_pairs_and_audio_share_row_indices(tmp_path):
    corpus = qapref.read_corpus(
        synthetic_corpora.write_listening_test(tmp_path, UTTERANCES), audio=tmp_path, fields=r"spk(?P<speaker>\d+)"
    )
    (tmp_path / "my sounds" / f"{corpus.clips['clip'][0]}.wav").write_bytes(b"")
    train, dev, test = corpus.split()
    assert len(train) + len(dev) + len(test) == len(corpus) - 1 and "1 clip was left out" in train.notes[-1]
    pairs = qapref.make_pairs(train, ["arousal", "valence"], rule="mean")
    for name, attribute_pairs in pairs.items():
        truth = train.truth(name)
        np.testing.assert_array_equal(attribute_pairs.block(torch.arange(len(train))), truth[:, None] > truth)
    row, audio = train[3]
    assert (row, audio.dtype, len(audio) > 1600) == (3, np.float32, True)
    with pytest.raises(qapref.QaprefError, match="no fold 2"):
        corpus.split(2)


def test_multi_attribute_pairs_equal_single_attribute_pairs():
    rng = np.random.default_rng(0)
    columns = {
        "file": torch.arange(60) // 3,
        "a": rng.integers(1, 8, 60),
        "b": [None] * 6 + rng.integers(1, 8, 54).tolist(),
    }
    joint_pairs = qapref.make_pairs(columns, ["a", "b"])
    table = pl.DataFrame(columns | {"file": columns["file"].tolist()})
    for name in "ab":
        single_pairs = qapref.make_pairs(table, name)
        assert joint_pairs[name].clips == single_pairs.clips == list(range(20))
        np.testing.assert_array_equal(joint_pairs[name].block(range(20)), single_pairs.block(np.arange(20)))
    assert (joint_pairs["a"].rated_clip_count, joint_pairs["b"].rated_clip_count) == (20, 18)
