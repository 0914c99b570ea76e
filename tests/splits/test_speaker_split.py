import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.corpus_factories import make_corpus, make_study

from qapref.errors import QaprefError
from qapref.importers.ingest import ingest_corpus
from qapref.splits.shared_speakers import describe_speaker_name_collisions
from qapref.splits.speaker_split import build_speaker_independent_split


def make_clips(speakers, **columns):
    return make_corpus([[1]] * len(speakers), speaker=list(speakers), **columns).clips


def split_clips(clips, audit=None, corpus=None, **split):
    return build_speaker_independent_split(
        {"a": clips}, make_study(corpus or {}, split=split), {} if audit is None else {"a": audit}
    )


@settings(max_examples=20)
@given(st.lists(st.integers(2, 30), min_size=4, max_size=20), st.integers(0, 99), st.sampled_from([None, 3, 4]))
def test_no_speaker_is_in_two_parts_and_row_order_does_not_matter(sizes, seed, folds):
    clips = make_clips([f"s{speaker}" for speaker, size in enumerate(sizes) for _ in range(size)])
    table = split_clips(clips, seed=seed, folds=folds).table
    assert table.group_by("fold", "speaker").agg(pl.col("part").n_unique())["part"].max() == 1
    assert table.height == clips.height * (folds or 1)
    assert table.equals(split_clips(clips.sample(fraction=1, shuffle=True, seed=seed), seed=seed, folds=folds).table)
    if folds:
        assert sorted(table.filter(part="test")["clip"]) == sorted(clips["clip"])
        assert set(table.filter(part="dev", fold=0)["clip"]) <= set(table.filter(part="test", fold=1)["clip"])


def test_partition_fractions_are_approximated_and_stratified_by_gender():
    speakers = np.repeat(np.arange(80), np.random.default_rng(0).integers(5, 40, 80))
    clips = make_clips(speakers.astype(str).tolist(), gender=np.where(speakers < 30, "f", "m"))
    table = split_clips(clips).table
    parts = table.group_by("part", maintain_order=True).agg(pl.len(), female=(pl.col("gender") == "female").mean())
    np.testing.assert_allclose(parts["len"] / table.height, [0.6, 0.15, 0.25], atol=0.02)
    np.testing.assert_allclose(parts["female"], np.mean(speakers < 30), atol=0.06)
    assert not table.equals(split_clips(clips, seed=1).table)


def test_speakers_linked_by_sessions_stay_together():
    table = split_clips(make_clips("abbcddeeffgg", session=list("112233334455"))).table
    part = dict(table.select("speaker", "part").rows())
    assert part["a"] == part["b"] == part["c"] and part["d"] == part["e"]


def test_leaked_clips_of_a_predefined_partition_are_removed_from_the_earlier_part():
    parts = ["train"] * 6 + ["dev"] * 3 + ["test"] * 3 + ["train"] * 50
    clips = make_clips(["a", "a", "b", "x", None, "a", "b", "b", "y", "x", "y", None, *"z" * 50], part=parts)
    audit = clips.select(
        "clip", key=pl.Series([*"012349678ab9", *map(str, range(100, 150))]), problem=pl.lit(None, pl.String)
    )
    table, left_out = split_clips(clips, audit)
    assert left_out["clip"].to_list() == ["c0002", "c0003", "c0005", "c0008"]
    assert "same audio" in left_out["reason"][2]
    assert table.filter(pl.col("speaker").is_null())["part"].to_list() == ["train", "test"]


def test_unusable_audio_does_not_change_the_assignment():
    clips = make_clips([str(row % 9) for row in range(90)])
    audit = clips.select("clip", key="clip", problem=pl.when(speaker="3").then(pl.lit("missing")))
    full_table, (table, left_out) = split_clips(clips).table, split_clips(clips, audit)
    assert table.select("clip", "part").equals(full_table.filter(pl.col("speaker") != "3").select("clip", "part"))
    assert left_out["reason"].to_list() == ["missing"] * 10


def test_unknown_speakers_are_excluded_or_trained_on():
    clips = make_clips([*"aabbccdd", "Unknown", None])
    assert split_clips(clips).exclusions.height == 2
    assert (
        split_clips(clips, unknown_speakers="train").table.filter(pl.col("speaker").is_null())["part"].eq("train").all()
    )
    with pytest.raises(QaprefError, match="names no speakers"):
        split_clips(make_clips(["Unknown"] * 9))
    with pytest.raises(QaprefError, match="2 speaker"):
        split_clips(make_clips("aabb"))


@pytest.mark.parametrize("folds", [None, 3])
def test_corpora_used_for_train_or_test_only(folds):
    clips = make_clips("aabbccddee")
    study = make_study({"use": "train"}, {"name": "b", "use": "test", "speakers_of": "b"}, split={"folds": folds})
    table = build_speaker_independent_split({"a": clips, "b": clips}, study, {}).table
    assert set(table.select("corpus", "part").rows()) == {("a", "train"), ("a", "dev"), ("b", "test")}
    assert table.height == 20 * (folds or 1)


def test_a_partition_that_marks_only_its_test_clips_is_kept():
    table = split_clips(make_clips("aabbccddee", part=[None] * 8 + ["test"] * 2)).table
    assert table.filter(part="test")["speaker"].to_list() == ["e", "e"] and table.height == 10


@pytest.mark.parametrize("folds", [3, 4, 5])
def test_dev_is_at_most_about_a_fifth(folds):
    table = split_clips(make_clips([str(row % 30) for row in range(600)]), folds=folds).table
    assert table.group_by("fold").agg(dev=(pl.col("part") == "dev").mean())["dev"].is_between(0.15, 0.21).all()


def test_a_partition_drawn_for_each_clip_is_rejected():
    parts = np.random.default_rng(0).choice(["train", "dev", "test"], 400, p=[0.6, 0.15, 0.25]).tolist()
    clips = make_clips([str(row % 20) for row in range(400)], part=parts)
    with pytest.raises(QaprefError, match=r"of 400 clips have a speaker who is also in a later part.*folds: 5"):
        split_clips(clips)
    assert split_clips(clips, folds=5).exclusions.is_empty()


def split_language_corpora(tmp_path, link, folds=None):
    """Split an English corpus of 18 speakers and a Danish one of the first 14. `link` is what the two share."""
    entries, corpora = [], {}
    for name, speakers, use in (("en", 18, "train"), ("dk", 14, "test")):
        directory = tmp_path / ("audio" if link == "audio" else name)
        directory.mkdir(exist_ok=True)
        files = [directory / f"{name}{row}.wav" for row in range(5 * speakers)]
        files[0].touch()
        names = [f"{'S' if name == 'en' else 's'}{row % speakers}" for row in range(len(files))]
        corpora[name] = make_clips(names, audio=list(map(str, files)))
        entries.append({"name": name, "use": use, "path": str(tmp_path / f"{'one' if link == 'path' else name}.csv")})
        entries[-1] |= {"speakers": {"speakers": "who.csv"}, "declared": {"speakers_of": "en"}}.get(link, {})
    return build_speaker_independent_split(corpora, make_study(*entries, split={"folds": folds}), {})


@pytest.mark.parametrize("folds", [None, 3, 6])
@pytest.mark.parametrize("link", ["audio", "path", "speakers", "declared"])
def test_one_corpus_entered_as_two_shares_its_speakers(tmp_path, link, folds):
    table, left_out = split_language_corpora(tmp_path, link, folds)
    parts = table.group_by("fold", pl.col("speaker").str.to_lowercase()).agg(pl.col("part").n_unique())
    assert parts["part"].max() == 1 and describe_speaker_name_collisions(table) == []
    assert set(table.select("source", "part").rows()) == {("en", "train"), ("en", "dev"), ("dk", "test")}
    assert table.select("source", "clip").n_unique() + left_out.height == 5 * (18 + 14)
    if folds:
        assert table.filter(part="test").height == 5 * 14


def test_equal_names_that_count_as_different_people_give_a_warning(tmp_path):
    (warning,) = describe_speaker_name_collisions(split_language_corpora(tmp_path, "apart").table)
    assert "14 speakers' names in common" in warning and "`speakers_of: dk`" in warning


def split_numbered_corpora(speaker_counts, second_entry=None, **split):
    """Split unrelated entries whose speakers, each in a session of their own, are both numbered from 0."""
    corpora = {}
    for name, count in zip("ab", speaker_counts, strict=True):
        numbers = [row % count for row in range(4 * count)]
        sessions = [str(number + (name == "b")) for number in numbers]
        corpora[name] = make_clips(list(map(str, numbers)), session=sessions)
    study = make_study({}, {"name": "b", "path": "b.csv"} | (second_entry or {}), split=split)
    return build_speaker_independent_split(corpora, study, {})


@pytest.mark.parametrize("folds", [None, 5])
@pytest.mark.parametrize("seed", range(3))
def test_equal_names_in_unrelated_corpora_share_a_part_and_no_clip_is_excluded(seed, folds):
    table, exclusions = split_numbered_corpora([100, 12], seed=seed, folds=folds)
    assert table.group_by("fold", "speaker").agg(pl.col("part").n_unique())["part"].max() == 1
    assert exclusions.is_empty() and describe_speaker_name_collisions(table) == []
    test_fractions = table.group_by("source", "fold").agg((pl.col("part") == "test").mean())["part"]
    np.testing.assert_allclose(test_fractions, 0.2 if folds else 0.25, atol=0.07)


def test_a_corpus_that_is_declared_separate_is_split_as_if_alone():
    table = split_numbered_corpora([100, 12], {"speakers_of": "b"}).table
    expected = split_clips(make_clips([str(row % 12) for row in range(48)])).table
    assert table.filter(source="b").select("clip", "part").equals(expected.select("clip", "part"))


@pytest.mark.parametrize("seed", range(5))
def test_a_small_corpus_with_equal_names_retains_every_part(seed):
    assert split_numbered_corpora([40, 3], seed=seed).table.n_unique(["source", "part"]) == 6


@pytest.mark.parametrize("folds", [None, 3])
def test_parts_follow_a_column(tmp_path, folds):
    sites = ["north"] * 5 + ["south"] * 2 + ["west"] * 3 + ["east"]
    rows = [f"{speaker}_{i}.wav,{speaker},{site},{i + 1}" for speaker, site in enumerate(sites) for i in range(4)]
    (tmp_path / "r.csv").write_text("\n".join(["file,speaker,Site,arousal", *rows]))
    conditions = {"train": {"site": ["north", "south"]}, "test": {"site": "West"}, "folds": folds}
    study = make_study({"path": str(tmp_path / "r.csv")}, split=conditions)
    table, left_out = build_speaker_independent_split(
        {"a": ingest_corpus(study.get_import_settings(study.corpora[0])).clips}, study, {}
    )
    assert sorted(table.filter(part="test")["speaker"]) == sorted("789" * 4)
    assert set(table.filter(pl.col("part") != "test")["speaker"]) == set("0123456")
    assert left_out["clip"].str.starts_with("10_").to_list() == [True] * 4


def test_speakers_who_are_named_for_testing_are_all_tested():
    table = split_clips(make_clips("aabbccddeeffgg"), test={"speaker": ["a", "b", "c"]}).table
    assert table.filter(part="test")["speaker"].to_list() == list("aabbcc") and table.height == 14
