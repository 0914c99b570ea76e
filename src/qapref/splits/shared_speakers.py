"""Speaker namespaces: which corpora of a study have the same speakers under the same ids."""

import os
import re
from collections.abc import Sequence
from itertools import combinations

import polars as pl

from qapref.config.corpus import CorpusSettings, UserTableSettings
from qapref.corpora.id_normalization import map_unique_values, normalize_id
from qapref.rating_tables.batch_clips import build_recording_code_expression, has_hashed_batch_clip_names

_BATCH_SOURCE = "batch"  # shared by all rounds of ratings; it cannot collide with an absolute path


def find_speaker_namespaces(corpora: Sequence[CorpusSettings], clips: dict[str, pl.DataFrame]) -> dict[str, str]:
    """Map each corpus name to its namespace: the first of `corpora` whose speakers it shares, possibly itself.

    Two corpora share speakers if `speakers_of` says so, if their `clips` have a recording code in common, or if they
    have a source path in common and neither names itself in `speakers_of`.
    """
    corpus_names = [corpus.name for corpus in corpora]
    namespaces = {name: name for name in corpus_names}
    source_paths = (
        {corpus.name: _collect_corpus_source_paths(corpus, clips[corpus.name]) for corpus in corpora}
        if len(corpora) > 1
        else {}
    )
    recording_codes = {name: _get_recording_codes(clips[name]) for name in source_paths}
    for first, second in combinations(corpora, 2):
        is_declared_shared = first.speakers_of == second.name or second.speakers_of == first.name
        is_declared_separate = first.speakers_of == first.name or second.speakers_of == second.name
        shares_source = not is_declared_separate and source_paths[first.name] & source_paths[second.name]
        if is_declared_shared or recording_codes[first.name] & recording_codes[second.name] or shares_source:
            earlier, later = sorted((namespaces[first.name], namespaces[second.name]), key=corpus_names.index)
            namespaces = {name: earlier if namespace == later else namespace for name, namespace in namespaces.items()}
    return namespaces


def normalize_speaker_ids_by_corpus(clips: dict[str, pl.DataFrame], namespaces: dict[str, str]) -> dict[str, pl.Series]:
    """Return each corpus's speakers, normalized so that ids are equal within one of `namespaces` only for one person.

    Raters' spreadsheets save a batch's speaker 03 as 3, so leading zeros are ignored in a namespace that has a batch.
    """
    batch_namespaces = {
        namespace
        for name, namespace in namespaces.items()
        if len(clips) > 1 and has_hashed_batch_clip_names(clips[name]["clip"])
    }
    return {
        name: map_unique_values(
            clips[name]["speaker"],
            _normalize_id_without_leading_zeros if namespace in batch_namespaces else normalize_id,
        )
        for name, namespace in namespaces.items()
    }


def _normalize_id_without_leading_zeros(speaker: str) -> str:
    return re.sub(r"^0+(?=\d+$)", "", normalize_id(speaker))


def _get_recording_codes(clips: pl.DataFrame) -> set[str]:
    """Return the recording codes that `qapref batch` wrote into the `speaker` and `session` columns of `clips`."""
    return {
        code
        for name in ("speaker", "session")
        for code in clips.select(build_recording_code_expression(name)).unique().drop_nulls()[name]
    }


def describe_speaker_name_collisions(split: pl.DataFrame) -> list[str]:
    """Return a warning for corpora in different namespaces with equal speaker names in two parts of `split`."""
    speakers = split.select("source", "people", "speaker", "fold", "part").drop_nulls().unique().sort(pl.all())
    speakers = speakers.with_columns(person=map_unique_values(speakers["speaker"], normalize_id))
    collisions = speakers.join(speakers, on=["person", "fold"], suffix=" 2", maintain_order="left").filter(
        pl.col("people") < pl.col("people 2"), pl.col("part") != pl.col("part 2")
    )
    names_by_corpora = collisions.group_by("source", "source 2", maintain_order=True).agg(
        pl.col("speaker").unique(maintain_order=True)
    )
    return [
        f"Corpora {first} and {second} have {len(names):,} speakers' names in common that are in different parts of "
        f"the split, such as {names[0]!r}. If they are the same people, give {second} the line `speakers_of: {first}`."
        for first, second, names in names_by_corpora.rows()
    ]


def _collect_corpus_source_paths(corpus: CorpusSettings, clips: pl.DataFrame) -> set[str]:
    """Return the real paths of the ratings file, speakers table and audio directories of `corpus`.

    If `clips` come from a batch, the result also holds `_BATCH_SOURCE`.
    """
    if corpus.format == "synthetic":
        return set()
    files = clips.select("audio").drop_nulls().group_by(directory=pl.col("audio").str.replace(r"/[^/]*$", "")).head(20)
    directories = {directory for directory, file in files.rows() if os.path.isfile(file)}  # noqa: PTH113
    speakers = corpus.speakers if isinstance(corpus, UserTableSettings) else None
    paths = {os.path.realpath(path) for path in (*directories, corpus.path, speakers, corpus.audio) if path}
    return paths | {_BATCH_SOURCE} if has_hashed_batch_clip_names(clips["clip"]) else paths
