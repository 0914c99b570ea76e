"""Speaker-independent splits: a corpus's predefined partition, a random one, or cross-validation folds."""

from itertools import combinations
from typing import NamedTuple

import polars as pl

from qapref.audio.validation import MAX_UNUSABLE_FRACTION
from qapref.config.corpus import CorpusSettings
from qapref.config.study import SplitSettings, Study
from qapref.corpora.filters import check_condition_value_occurs, evaluate_condition, get_clip_column_for_condition
from qapref.errors import QaprefError
from qapref.rating_tables.batch_clips import build_recording_code_expression, has_hashed_batch_clip_names
from qapref.splits.audio_copies import detect_audio_copies_in_later_partitions
from qapref.splits.group_assignment import assign_partitions, compute_speaker_group_ids
from qapref.splits.shared_speakers import (
    describe_speaker_name_collisions,
    find_speaker_namespaces,
    normalize_speaker_ids_by_corpus,
)
from qapref.splits.split_unit import get_split_unit_name

PARTITIONS = ("train", "dev", "test")
SCORE_DEV_SUGGESTION = "score the dev part, with `use: test` and `where: {split: dev}` on the corpus in a study file"
_PARTITION_FRACTIONS = (0.60, 0.15, 0.25)
_MAX_DEV_FRACTION = 0.2  # of the clips, however few the folds
_SPEAKER_LEAK_REASON = "its speaker is also in a later part of the given partition"
_AUDIO_LEAK_REASON = "the same audio is in a later part of the split"
_AUDIT_SCHEMA = pl.Schema(
    dict.fromkeys(("source", "clip", "key", "problem", "audio"), pl.String)
    | {"start": pl.Float64, "end": pl.Float64, "signature": pl.Binary}
)
_PART_ORDER = pl.col("part").replace_strict(PARTITIONS, range(len(PARTITIONS)), default=None)


class Split(NamedTuple):
    """The clips assigned to each fold and partition, and the clips excluded from the split."""

    table: pl.DataFrame  # sorted by fold, part, source and clip: the row order of every matrix
    exclusions: pl.DataFrame  # source, clip, reason


def build_speaker_independent_split(
    corpora: dict[str, pl.DataFrame], study: Study, audio_audits: dict[str, pl.DataFrame], *, is_training: bool = True
) -> Split:
    """Assign the clips of `corpora` (tables by corpus name) to train, dev and test, in each fold of `study`.

    `audio_audits` has, by corpus name, each `clip`'s audio hash `key`, the `problem` of an unusable one, and optionally
    the other columns of `hash_and_validate_clips`. Speakers are assigned before unusable clips are removed,
    so that audio faults do not change the assignment. If `is_training` is false, only a test partition is required.
    """
    namespaces = find_speaker_namespaces(study.corpora, corpora)
    person_ids = normalize_speaker_ids_by_corpus(corpora, namespaces)
    clips = {
        corpus.name: _add_train_test_eligibility(corpora[corpus.name], corpus, study.split, is_training).with_columns(
            person=person_ids[corpus.name], people=pl.lit(namespaces[corpus.name])
        )
        for corpus in study.corpora
    }
    for name, condition in (*study.split.train.items(), *study.split.test.items()):
        check_condition_value_occurs(
            pl.concat(get_clip_column_for_condition(corpora[source], name, f"Corpus {source}") for source in corpora),
            name,
            condition,
            "split",
        )
    audits = (audit.with_columns(source=pl.lit(name)) for name, audit in audio_audits.items())
    audit = pl.concat([pl.DataFrame(schema=_AUDIT_SCHEMA), *audits], how="diagonal_relaxed").select(*_AUDIT_SCHEMA)
    rows = _assign_corpus_groups_to_partitions(_concatenate_corpora_sharing_speakers(clips), study, is_training)
    rows = rows.join(audit, ["source", "clip"], "left").with_columns(reason=pl.coalesce("problem", "reason"))
    rows = _flag_rows_repeated_in_later_partition(rows, ["people", "person"], _SPEAKER_LEAK_REASON)
    if is_training:
        _check_speaker_leakage(rows)
    rows = _flag_rows_repeated_in_later_partition(rows, ["key"], _AUDIO_LEAK_REASON)
    is_copied = detect_audio_copies_in_later_partitions(
        rows.with_columns(order=pl.when(pl.col("reason").is_null()).then(_PART_ORDER))
    )
    rows = rows.with_columns(reason=pl.when(is_copied).then(pl.lit(_AUDIO_LEAK_REASON)).otherwise("reason"))

    assigned_rows = rows.filter(pl.col("reason").is_null()).sort("fold", _PART_ORDER, "source", "clip")
    suggestion = "set `split: {folds: 3}` to split by speaker instead" if is_training else SCORE_DEV_SUGGESTION
    for fold in study.folds:
        for part in PARTITIONS if is_training else ["test"]:
            if (count := assigned_rows.filter(fold=fold, part=part).height) < 2:
                reasons = rows["reason"].drop_nulls().value_counts().sort("reason").rows()
                exclusion_summary = "".join(f"; {clip_count} left out: {reason}" for reason, clip_count in reasons)
                raise QaprefError(
                    f"The split leaves {count} {part} clip(s){exclusion_summary}. Add speakers, correct "
                    f"the `split` column or conditions, or {suggestion}."
                )
    corpus_label = pl.concat_str("source", pl.when(part="test").then("test_set"), separator="/", ignore_nulls=True)
    columns = ("clip", "speaker", "fold", "part", "source", "gender", "recording", "key", "origin", "people", "session")
    unused_rows = rows.join(assigned_rows, ["source", "clip"], "anti") if study.split.folds else rows
    exclusions = (
        pl.concat([unused_rows, rows.filter(pl.col("part").is_not_null())])
        .select("source", "clip", "reason")
        .drop_nulls()
        .sort(pl.all())
    )
    return Split(
        assigned_rows.select(corpus_label.alias("corpus"), *columns),
        exclusions.unique(["source", "clip"], keep="first", maintain_order=True),
    )


def format_split_summary(split: pl.DataFrame) -> str:
    """Return a line such as `Split by recording: 60 train, 15 dev, 25 test clips`."""
    sizes = split.filter(fold=0).group_by("part", maintain_order=True).len().rows()
    unit = get_split_unit_name(split)
    unit_note = "" if unit == "speaker" else f" by {unit}"
    fold_note = " (first fold)" if split["fold"].gt(0).any() else ""
    return f"Split{unit_note}{fold_note}: {', '.join(f'{count:,} {part}' for part, count in sizes)} clips"


def describe_speaker_leakage_risks(split: pl.DataFrame) -> list[str]:
    """Return warnings for speaker names in two parts of `split`, and for corpora that are split by recording."""
    return describe_speaker_name_collisions(split) + [
        f"Corpus {name} is split by {unit}, so a voice that is in several recordings may be in both train and test, "
        "which inflates the scores. To prevent that, give it `speakers` or `speaker_pattern`, and a batch its "
        "`batch_key`."
        for (name,), clips in split.group_by("source", maintain_order=True)
        if (unit := get_split_unit_name(clips)) != "speaker"
    ]


def _check_speaker_leakage(rows: pl.DataFrame) -> None:
    """Raise `QaprefError` if over `MAX_UNUSABLE_FRACTION` of a corpus's `rows` are flagged for speaker leakage."""
    is_leaked = pl.col("reason") == _SPEAKER_LEAK_REASON
    counts = rows.filter(fold=0).group_by("source", maintain_order=True).agg(is_leaked.sum(), pl.len())
    for name, leaked_count, clip_count in counts.rows():
        if leaked_count > MAX_UNUSABLE_FRACTION * clip_count:
            raise QaprefError(
                f"Corpus {name}: {leaked_count:,} of {clip_count:,} clips have a speaker who is also in a later part "
                f"of the given partition, and only {MAX_UNUSABLE_FRACTION:.0%} may be left out for that. To split by "
                "speaker instead, add `columns: {split: null}` to a table's entry, or `split: {folds: 5}` to the study "
                "file."
            )


def _add_train_test_eligibility(
    clips: pl.DataFrame, corpus: CorpusSettings, split: SplitSettings, is_training: bool
) -> pl.DataFrame:
    """Return `clips` with `may_train` and `may_test`, from `corpus.use` and the conditions in `split`.

    `part` is null unless the corpus's predefined partition is used.
    """
    if not is_training and not clips["speaker"].count() and not clips["part"].count():
        corpus = corpus.model_copy(update={"use": "test"})
    if is_training and corpus.use != "test" and clips["speaker"].null_count() == clips.height:
        has_sides = corpus.format in ("comparisons", "best-worst")
        column = "`speaker_a` and `speaker_b` columns" if has_sides else "a `speaker` column"
        batch_note = (
            " For a batch, add `batch_key` (its key.csv) too, so that these refer to its source files."
            if has_hashed_batch_clip_names(clips["clip"])
            else ""
        )
        raise QaprefError(
            f"Corpus {corpus.name} names no speakers, so it cannot be split by speaker. Add {column} to the "
            "ratings, or give the corpus `speakers` (a second table) or `speaker_pattern` (a pattern in the path)."
            f"{batch_note}"
        )
    eligibility = {
        f"may_{part}": pl.all_horizontal(
            corpus.use in (part, "all"),
            *(
                evaluate_condition(get_clip_column_for_condition(clips, name, f"Corpus {corpus.name}"), condition)
                for name, condition in conditions.items()
            ),
        )
        for part, conditions in (("train", split.train), ("test", split.test))
    }
    for part, other_part in (("train", "test"), ("test", "train")):
        if getattr(split, part) and not getattr(split, other_part) and corpus.use == "all":
            matches = clips.with_columns(matches=eligibility[f"may_{part}"])
            is_reserved = matches.select(pl.col("matches").all().over("speaker")).to_series()
            # Speakers whose clips all match the conditions are reserved for `part`, unless all speakers are.
            eligibility[f"may_{other_part}"] &= ~is_reserved | is_reserved.all()
    predefined_part = pl.col("part") if corpus.use != "test" and not split.folds else pl.lit(None, pl.String)
    test_set = pl.col("test_set") if corpus.use == "test" else pl.when(predefined_part.is_not_null()).then("test_set")
    return clips.select(
        *("clip", "speaker", "gender", "session", "recording"),
        **eligibility,
        test_set=test_set,
        part=predefined_part,
        source=pl.lit(corpus.name),
        trains_unknown_speakers=(corpus.unknown_speakers or split.unknown_speakers) == "train",
    )


def _concatenate_corpora_sharing_speakers(clips: dict[str, pl.DataFrame]) -> list[pl.DataFrame]:
    """Return the tables to partition independently, from `clips` by corpus name.

    Corpora that share a speaker or a batch's recording are concatenated, unless they have a predefined partition.
    """
    unpartitioned = [table for table in clips.values() if not table["part"].count()]
    groups = [table for table in clips.values() if table["part"].count()]
    for namespace_clips in pl.concat(unpartitioned).partition_by("people") if unpartitioned else ():
        links = (
            namespace_clips.select("source", id=link) for link in ("person", build_recording_code_expression("session"))
        )
        is_linked = any(ids.drop_nulls().unique()["id"].is_duplicated().any() for ids in links)
        groups += [namespace_clips] if is_linked else namespace_clips.partition_by("source")
    return groups


def _assign_corpus_groups_to_partitions(groups: list[pl.DataFrame], study: Study, is_training: bool) -> pl.DataFrame:
    """Return the partition assignments for all `groups`, with equal speaker names in one partition where possible.

    Equal names in two namespaces may be one person. If they end up in different partitions, the groups that have them
    and no constraint are partitioned together, unless that leaves a corpus without one of its partitions.
    """
    assignments = [_assign_clips_to_partitions_per_fold(group, study, is_training) for group in groups]
    separate_corpora = [corpus.name for corpus in study.corpora if corpus.speakers_of == corpus.name]
    is_unconstrained = (
        pl.col("part").is_null() & pl.col("may_train") & pl.col("may_test") & ~pl.col("source").is_in(separate_corpora)
    )
    names = {
        index: set(group["person"].drop_nulls())
        for index, group in enumerate(groups)
        if group.select(is_unconstrained.all()).item()
    }
    linked_indices = sorted(
        {index for pair in combinations(names, 2) if names[pair[0]] & names[pair[1]] for index in pair}
    )
    if not linked_indices:
        return pl.concat(assignments)
    separate_rows = pl.concat(assignments[index] for index in linked_indices)
    if not describe_speaker_name_collisions(separate_rows):
        return pl.concat(assignments)
    try:
        joint_rows = _assign_clips_to_partitions_per_fold(
            pl.concat(groups[index] for index in linked_indices), study, is_training
        )
    except QaprefError:  # sessions and equal names leave fewer speaker groups than partitions
        return pl.concat(assignments)
    if joint_rows.n_unique(["source", "fold", "part"]) < separate_rows.n_unique(["source", "fold", "part"]):
        return pl.concat(assignments)
    return pl.concat([joint_rows, *(rows for index, rows in enumerate(assignments) if index not in linked_indices)])


def _assign_clips_to_partitions_per_fold(clips: pl.DataFrame, study: Study, is_training: bool) -> pl.DataFrame:
    """Return `clips` once per fold of `study`, each with its `part`, or else the `reason` why it has none."""
    fold_count, seed = study.split.folds, study.split.seed
    is_predefined = clips["part"].count() > 0
    if is_predefined:
        parts_by_fold = [_complete_predefined_partition(clips, seed, is_training)]
    elif not clips["may_train"].any():
        parts_by_fold = [pl.repeat("test", clips.height, eager=True) for _ in study.folds]
    else:
        clips = clips.with_columns(speaker_group=compute_speaker_group_ids(clips))
        parts_by_fold = (
            _make_cross_validation_folds(clips, fold_count, seed)
            if fold_count
            else [_make_random_partition(clips, seed)]
        )
    may_train_unknown = pl.col("trains_unknown_speakers") & pl.col("may_train") & (not is_predefined)
    part = pl.col("part").fill_null(pl.when(may_train_unknown).then(pl.lit("train")))
    is_allowed = pl.when(part == "test").then("may_test").otherwise("may_train")
    unassigned_reason = "the given partition has no part for it" if is_predefined else "its speaker is unknown"
    reason = (
        pl.when(part.is_null())
        .then(pl.lit(unassigned_reason))
        .when(~is_allowed)
        .then(pl.lit("it may not be used in its speaker's part"))
    )
    return pl.concat(
        clips.with_columns(part=fold_parts).select(
            *("clip", "speaker", "gender", "session", "recording", "test_set", "source", "people", "person"),
            fold=pl.lit(fold, pl.Int64),
            part=pl.when(is_allowed).then(part),
            origin=pl.lit("given" if is_predefined else "made"),
            reason=reason,
        )
        for fold, fold_parts in enumerate(parts_by_fold)
    )


def _complete_predefined_partition(clips: pl.DataFrame, seed: int, is_training: bool) -> pl.Series:
    """Return each clip's partition from the column `part`. If `is_training`, a missing dev set comes from train."""
    parts = clips["part"]
    if not (parts == "train").any():  # only the held-out clips are marked
        parts = parts.fill_null("train")
    if not clips["may_test"].any():
        parts = parts.replace("test", "train")
    if (parts == "dev").any() or not is_training:
        return parts
    clips = clips.with_columns(person=pl.when(parts == "train").then("person"))
    clips = clips.with_columns(speaker_group=compute_speaker_group_ids(clips))
    is_dev = assign_partitions(clips, _PARTITION_FRACTIONS[:2], seed).eq_missing(1)
    return parts.set(is_dev, "dev")


def _make_random_partition(clips: pl.DataFrame, seed: int) -> pl.Series:
    """Return each clip's partition name in a random speaker-independent split of `clips`, drawn with `seed`.

    Speakers who are eligible only for test go to test, with a fraction of those who are eligible for both.
    """
    is_trainable, is_testable = (
        clips.select(pl.col(column).any().over("speaker_group")).to_series() for column in ("may_train", "may_test")
    )
    has_speaker = clips["speaker_group"].is_not_null()
    if (is_trainable & is_testable).filter(has_speaker).all():
        return assign_partitions(clips, _PARTITION_FRACTIONS, seed).replace_strict(range(3), PARTITIONS, default=None)
    is_test = ~is_trainable | (~has_speaker & ~clips["may_train"])
    is_unrestricted = is_trainable & is_testable & has_speaker
    if clips["speaker_group"].filter(is_unrestricted).n_unique() > 1:
        test_fraction = _PARTITION_FRACTIONS[2]
        is_test |= assign_partitions(clips, (1 - test_fraction, test_fraction), seed, is_unrestricted).eq_missing(1)
    elif not (is_test & is_testable).any():
        is_test |= is_unrestricted
    return (
        assign_partitions(clips, _PARTITION_FRACTIONS[:2], seed, ~is_test)
        .replace_strict(range(2), PARTITIONS[:2], default=None)
        .set(is_test, "test")
    )


def _make_cross_validation_folds(clips: pl.DataFrame, fold_count: int, seed: int) -> list[pl.Series]:
    """Return each clip's partition name in each of `fold_count` speaker-independent folds of `clips`.

    Fold k takes its dev set from the test speakers of fold k + 1, up to about `_MAX_DEV_FRACTION` of all clips.
    """
    test_fold = assign_partitions(clips, [1.0] * fold_count, seed)
    is_testable = clips.select(pl.col("may_test").any().over("speaker_group")).to_series()
    parts_by_fold = []
    for fold in range(fold_count):
        is_dev = test_fold.eq_missing((fold + 1) % fold_count)
        dev_fraction = _MAX_DEV_FRACTION * fold_count
        if dev_fraction < 1 and clips["speaker_group"].filter(is_dev & clips["may_train"]).n_unique() > 1:
            is_dev = assign_partitions(clips, (dev_fraction, 1 - dev_fraction), seed, is_dev).eq_missing(0)
        part = pl.repeat("train", clips.height, eager=True).set(test_fold.is_null(), None)
        parts_by_fold.append(part.set(is_dev, "dev").set(test_fold.eq_missing(fold) & is_testable, "test"))
    return parts_by_fold


def _flag_rows_repeated_in_later_partition(rows: pl.DataFrame, key_columns: list[str], reason: str) -> pl.DataFrame:
    """Set `reason` on the `rows` whose `key_columns` also occur in a later partition (train, dev, test) of the fold."""
    order = pl.when(pl.col("reason").is_null() & pl.col(key_columns[-1]).is_not_null()).then(_PART_ORDER)
    rows = rows.with_columns(order=order)
    is_leaked = pl.col("order") < pl.col("order").max().over("fold", *key_columns)
    return rows.with_columns(reason=pl.when(is_leaked).then(pl.lit(reason)).otherwise("reason"))
