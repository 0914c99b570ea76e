"""`Ranker`, which loads an exported ranker and scores clips with it."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby, islice, tee
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from safetensors.numpy import load_file

from qapref.audio.downmix import downmix_to_mono
from qapref.audio.loading import MAX_CLIP_SECONDS, MIN_CLIP_SECONDS, load_waveform, resample_and_limit_waveform
from qapref.config.features import FeatureSet
from qapref.config.pretrained_ranker import get_ranker_directory
from qapref.errors import QaprefError
from qapref.features.extractor_factory import Extractor, create_extractor, extract_features
from qapref.features.ragged_frames import RaggedFrames
from qapref.features.standardization import Standardizer
from qapref.models.fitted_model import FittedModel, load_models
from qapref.models.inference import Scorer
from qapref.ranker.manifest import REFERENCE_FILE, ModelEntry, RankerManifest, TrainingAudioProfile
from qapref.ranker.percentiles import scores_to_percentiles
from qapref.ranker.training_set_hashes import TRAINING_SET_FILE, TrainingSetHashes

Clip = str | os.PathLike[str] | np.ndarray

_RESERVED_COLUMNS = ("rank", "file", "start", "end", "match", "track", "gain_db")  # of ranking.csv
_BATCH_SIZE = 256  # clips
_FRAME_MODEL_BATCH_SIZE = 32
_MAX_CHANNELS = 64


class Ranker:
    """Scores clips on each of `attributes`. Loading one reads JSON and safetensors, and runs no code from them."""

    def __init__(self, directory: Path, manifest: RankerManifest, device: str) -> None:
        self.directory, self.manifest, self.device = directory, manifest, device
        self.attributes = list(manifest.attributes)
        self.features = tuple(
            FeatureSet.model_validate(entry.settings, context={"base_directory": directory})
            for entry in manifest.features
        )
        self.reads_frames = any(feature_set.frames for feature_set in self.features)
        self.reference = load_file(directory / REFERENCE_FILE)

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "auto") -> Self:
        """Load "builtin" or a study's `ranker` directory. Encoders and models of frames run on `device`."""
        directory = get_ranker_directory(path)
        return cls(directory.absolute(), RankerManifest.read(directory), device)

    def score(self, clips: Clip | Iterable[Clip], rate: int | None = None) -> pl.DataFrame:
        """Score each clip without segmentation. Return `<attribute>` as a percentile, and `<attribute>_score`.

        A clip is a file, or an array at `rate` Hz: [samples] or [samples, channels], of floats or signed integers.
        Its score does not depend on the other clips.
        """
        self.require_training_audio_profile()
        remaining = iter([clips] if isinstance(clips, str | os.PathLike | np.ndarray) else clips)
        scores = [np.empty((0, len(self.attributes)), np.float32)]
        batch_size = _FRAME_MODEL_BATCH_SIZE if self.reads_frames else _BATCH_SIZE
        while batch := list(islice(remaining, batch_size)):
            waveforms = tee((_load_clip_waveform(clip, rate) for clip in batch), len(self._extractors))
            # The extractors advance together, clip by clip, so that `tee` buffers few waveforms.
            features_by_clip = zip(*map(extract_features, self._extractors, waveforms, strict=True), strict=True)
            scores.append(self.compute_ensemble_scores(list(zip(*features_by_clip, strict=True))))
        return self.build_score_table(np.concatenate(scores))

    def score_vectors(self, *matrices: np.ndarray) -> pl.DataFrame:
        """Like `score`, from unscaled features: one matrix of [clips, features] for each of `features`."""
        if self.reads_frames:
            raise QaprefError(f"The ranker {self.directory} reads frames, not vectors. Give it audio with `score`.")
        matrices = tuple(np.atleast_2d(np.asarray(matrix, np.float32)) for matrix in matrices)
        if len(matrices) != len(self.features) or len({len(matrix) for matrix in matrices}) != 1:
            labels = ", ".join(feature_set.label for feature_set in self.features)
            raise QaprefError(f"Give one matrix, with a row for each clip, for each of: {labels}.")
        return self.build_score_table(self.compute_ensemble_scores(matrices))

    def compute_ensemble_scores(self, features: Sequence[Sequence[np.ndarray] | np.ndarray]) -> np.ndarray:
        """Return the weighted sum of the models' scores, as float32 of shape [clips, attributes].

        `features` has an item for each feature set, which holds each clip's unstandardized vector or frames.
        """
        scores = np.zeros((len(features[0]), len(self.attributes)))
        groups = groupby(self.models, lambda model: (model[0].features, model[0].scaling))
        for (feature_indices, standardizer_file), models in groups:
            inputs = self._concatenate_and_standardize(
                [features[index] for index in feature_indices], self.features[feature_indices[0]], standardizer_file
            )
            for entry, fitted_models in models:
                model_scores = self._scorers[tuple(feature_indices)](fitted_models, inputs)
                for attribute, weight in entry.weights.items():
                    scores[:, self.attributes.index(attribute)] += weight * model_scores[attribute]
        return scores.astype(np.float32)

    def _concatenate_and_standardize(
        self, features: list, first_feature_set: FeatureSet, standardizer_file: str | None
    ) -> np.ndarray | RaggedFrames:
        """Concatenate the feature sets in `features`, and apply `standardizer_file` if there is one."""
        standardizer = Standardizer.load(self.directory / standardizer_file) if standardizer_file else None
        inputs = RaggedFrames.from_arrays(features) if first_feature_set.frames else np.hstack(features)
        if standardizer and inputs.shape[1] != len(standardizer.mean):
            raise QaprefError(f"The ranker takes {len(standardizer.mean):,} features, not {inputs.shape[1]:,}.")
        if isinstance(inputs, RaggedFrames):
            return inputs.copy_with_standardizer(standardizer)
        return standardizer.transform(inputs) if standardizer else inputs

    def compute_percentiles(self, scores: np.ndarray) -> np.ndarray:
        """Convert `scores`, of shape [clips, attributes], to percentiles of each attribute's reference scores."""
        references = (self.reference[f"scores/{name}"] for name in self.attributes)
        return np.column_stack(
            [scores_to_percentiles(column, reference) for column, reference in zip(scores.T, references, strict=True)]
        )

    def build_score_table(self, scores: np.ndarray) -> pl.DataFrame:
        """Return the columns `<attribute>`, a percentile, and `<attribute>_score` for `scores` [clips, attributes].

        The percentile column is `<attribute>_percentile` if another column has the attribute's name.
        """
        reserved_names = {*_RESERVED_COLUMNS, *(f"{name}_score" for name in self.attributes)}
        columns: dict[str, np.ndarray] = {}
        for name, percentile, score in zip(self.attributes, self.compute_percentiles(scores).T, scores.T, strict=True):
            percentile_column = f"{name}_percentile" if name in reserved_names else name
            columns |= {percentile_column: percentile, f"{name}_score": score}
        return pl.DataFrame(columns)

    def require_training_audio_profile(self) -> TrainingAudioProfile:
        """Return the statistics of the training audio. Raise `QaprefError` if the ranker cannot score audio."""
        if self.manifest.sound is None:
            tables = ", ".join(feature_set.label for feature_set in self.features if feature_set.table)
            raise QaprefError(
                f"The ranker {self.directory} was trained on precomputed vectors ({tables}), which qapref cannot "
                "compute from audio. Add a method with `features: is13` or an encoder to the study, or score such "
                "vectors in Python with `Ranker.score_vectors`."
            )
        return self.manifest.sound

    @cached_property
    def training_set(self) -> TrainingSetHashes:
        """The hashes of the train and dev clips. Early rankers have only fingerprints, of all their study's clips."""
        if TRAINING_SET_FILE in self.manifest.sha256:
            return TrainingSetHashes.load(self.directory / TRAINING_SET_FILE).copy_with_missing_signatures_computed(
                self.directory
            )
        return TrainingSetHashes.from_fingerprints(self.reference.get("clips", np.empty(0, np.uint64)))

    @cached_property
    def models(self) -> list[tuple[ModelEntry, list[FittedModel]]]:
        """Each model file's manifest entry, with the models that the file holds."""
        return [(entry, load_models(self.directory / entry.file)) for entry in self.manifest.models]

    @cached_property
    def _scorers(self) -> dict[tuple[int, ...], Scorer]:
        index_tuples = {tuple(entry.features) for entry in self.manifest.models}
        return {
            feature_indices: Scorer([self.features[index] for index in feature_indices], self.device)
            for feature_indices in index_tuples
        }

    @cached_property
    def _extractors(self) -> list[Extractor]:
        return [create_extractor(feature_set, self.device) for feature_set in self.features]


def _load_clip_waveform(clip: Clip, rate: int | None) -> np.ndarray:
    """Return `clip`, a path or an array at `rate` Hz, as a validated mono waveform at 16 kHz."""
    if isinstance(clip, str | os.PathLike):
        return load_waveform(Path(clip))
    samples = np.asarray(clip)
    if rate is None or rate <= 0:
        raise QaprefError("An array needs its sampling rate: score(samples, rate=16000).")
    if samples.dtype.kind not in "fi" or samples.ndim not in (1, 2) or samples[:1].size > _MAX_CHANNELS:
        raise QaprefError(
            f"Give a clip as floats or signed integers of [samples] or [samples, channels], not {samples.dtype} of "
            f"{list(samples.shape)}. Put several clips in a list."
        )
    if not MIN_CLIP_SECONDS <= len(samples) / rate <= MAX_CLIP_SECONDS:
        raise QaprefError(
            f"A clip lasts {len(samples) / rate:g} s. Give one of {MIN_CLIP_SECONDS:g} to {MAX_CLIP_SECONDS:g} s."
        )
    full_scale = -np.iinfo(samples.dtype).min if samples.dtype.kind == "i" else 1
    mono = downmix_to_mono((samples / float(full_scale)).astype(np.float32).reshape(len(samples), -1).T.copy())
    if not np.isfinite(mono).all() or mono.min() == mono.max():
        raise QaprefError("A clip is digital silence, or has samples that are not numbers. Remove it from `clips`.")
    return resample_and_limit_waveform(mono, rate)
