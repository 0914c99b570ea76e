"""Uses an exported ranker in another study: the data leakage check, zero-shot scores and warm starts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from qapref.config.features import Features
from qapref.config.pretrained_ranker import NETWORK_KEYS, get_ranker_label, has_feature_prefix
from qapref.errors import QaprefError
from qapref.features.ragged_frames import unpack_frames
from qapref.features.store_factory import open_feature_store
from qapref.models.fitted_model import FittedModel
from qapref.ranker.inference import Ranker

_FRAME_MODEL_BATCH_SIZE = 256


def find_leaked_clips(ranker: Ranker, split: pl.DataFrame, audits: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Return the rows of `split` whose clips are in the train or dev set of `ranker`, with `has_same_audio`.

    `audits` maps each corpus name to its audit table. An audit of headers, without decoding, is sufficient.
    """
    schema: dict[str, Any] = dict.fromkeys(("source", "clip", "audio"), pl.String) | {"signature": pl.Binary}
    schema |= dict.fromkeys(("start", "end", "seconds"), pl.Float64)
    audit_tables = (audit.with_columns(source=pl.lit(name)) for name, audit in audits.items())
    files = pl.concat([pl.DataFrame(schema=schema), *audit_tables], how="diagonal_relaxed").select(*schema)
    rows = split.select("source", "clip", "key").join(files, ["source", "clip"], "left", maintain_order="left")
    clips = rows.select(
        *("start", "end", "signature"),
        file=pl.coalesce("audio", "clip"),
        seconds=pl.when(pl.col("start").is_null(), pl.col("end").is_null()).then("seconds"),
        fingerprint=pl.col("key").cast(pl.String),
    )
    is_leaked = ranker.training_set.contains(clips)
    return split.filter(is_leaked).with_columns(
        has_same_audio=ranker.training_set.contains_audio(clips.filter(is_leaked))
    )


def check_leakage_and_describe_fallback(
    ranker_name: str,
    truth: pl.DataFrame,
    audits: dict[str, pl.DataFrame],
    applying: Sequence[str],
    starting: Sequence[str],
) -> str | None:
    """Check the ranker `ranker_name` against a study whose split and targets are `truth`.

    `applying` names the zero-shot methods: raise `QaprefError` if test clips leak, or if no attribute is shared.
    `starting` names the warm-started methods: if any clip leaks, return the note that they train from scratch.
    A test clip also leaks if it was cut from a recording of the ranker's train or dev set.
    """
    ranker, label = Ranker.load(ranker_name), get_ranker_label(ranker_name)
    leaked_clips, attributes = find_leaked_clips(ranker, truth, audits), truth["truth"].struct.fields
    test_clips = truth.filter(part="test")
    sibling_clips = test_clips.filter(ranker.training_set.contains_recordings(test_clips["session"]))
    recording_leak = sibling_clips.height and (
        f"{label} was trained on other segments of the recordings of {_describe_clips(sibling_clips)} in this "
        "study's test set. To use both rounds of ratings, list each under `corpora` in place of that ranker."
    )
    for method in applying:
        if not set(attributes) & set(ranker.attributes):
            raise QaprefError(
                f"methods: {method}: {label} scores {', '.join(ranker.attributes)}, and the study has only "
                f"{', '.join(attributes)}. Remove the method, or give an attribute the ranker's name for it."
            )
        if len(leaked_test_clips := leaked_clips.filter(part="test")):
            evidence = (
                "Their audio matches. Remove the method, or those clips."
                if leaked_test_clips["has_same_audio"].any()
                else "Their file names and durations match. Remove the method or, if they are other recordings, rename "
                "those files."
            )
            raise QaprefError(
                f"methods: {method}: {label} was trained on {_describe_clips(leaked_test_clips)} that this study "
                f"tests on, so its τ would be too high. {evidence}"
            )
        if recording_leak:
            raise QaprefError(f"methods: {method}: its τ would be too high, because {recording_leak}")
    if not starting:
        return None
    if leaked_clips.is_empty():
        return f"{', '.join(starting)}: trained from scratch, because {recording_leak}" if recording_leak else None
    return (
        f"{', '.join(starting)}: trained from scratch, because {label} was trained on "
        f"{_describe_clips(leaked_clips)} of this study, judging by their audio, or their names and durations."
    )


def _describe_clips(rows: pl.DataFrame) -> str:
    """Return the number of distinct clips in `rows` as a phrase, with an example."""
    count = rows.select("source", "clip").n_unique()
    return f"{count:,} clips (such as {rows['clip'][0]})" if count > 1 else f"a clip ({rows['clip'][0]})"


def score_zero_shot(ranker: Ranker, features: Features, truth: pl.DataFrame, store_directory: Path) -> pl.DataFrame:
    """Score every fold's rated dev and test clips in `truth` with `ranker`, in the columns of a training job.

    The clips' `features` are read from the stores in `store_directory`.
    """
    rows = truth.filter(pl.col("part") != "train")
    keys = rows["key"].unique(maintain_order=True)
    stores = [open_feature_store(store_directory, feature_set) for feature_set in features]
    batch_size = _FRAME_MODEL_BATCH_SIZE if ranker.reads_frames else len(keys)
    scores = []
    for offset in range(0, len(keys), batch_size):
        inputs = []
        for store in stores:
            stored = store.read(keys[offset : offset + batch_size])
            inputs.append(list(map(unpack_frames, stored)) if store.feature_set.frames else stored)
        scores.append(ranker.compute_ensemble_scores(inputs))
    key_indices = rows["key"].replace_strict(keys, range(len(keys))).to_numpy()
    return pl.concat(
        rows.select(
            *("fold", "part", "corpus", "clip"),
            attribute=pl.lit(attribute),
            score=attribute_scores[key_indices],
            truth=pl.col("truth").struct.field(attribute),
        )
        for attribute, attribute_scores in zip(ranker.attributes, np.concatenate(scores).T, strict=True)
        if attribute in rows["truth"].struct.fields
    ).drop_nulls("truth")


def select_warm_start_networks(ranker_name: str, features: Features, training: Mapping[str, Any]) -> list[FittedModel]:
    """Return the ranker's networks whose inputs are a prefix of `features`, and whose layers match `training`."""

    def has_same_architecture(network: FittedModel) -> bool:
        hidden_layer_count = len(network.layers) - 1
        values: list[Any] = [hidden_layer_count]
        if hidden_layer_count:
            values += [len(network.tensors["weight0"]), network.settings.get("activation")]
        return all(value == training[key] for key, value in zip(NETWORK_KEYS, values, strict=False))

    ranker = Ranker.load(ranker_name)
    return [
        network
        for entry, models in ranker.models
        if entry.kind == "mlp"
        and has_feature_prefix(features, tuple(ranker.features[index] for index in entry.features))
        for network in filter(has_same_architecture, models)
    ]
