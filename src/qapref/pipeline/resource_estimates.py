"""Memory and run time estimates from the size of the data, for cluster requests and for the limits of one machine.

Times assume a processor about four times slower than the one in docs/benchmarks.md. Each retry doubles a request.
"""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from qapref.config.corpus import SyntheticSettings
from qapref.config.features import Features, FeatureSet
from qapref.config.methods import Method
from qapref.config.model_sizes import ACTIVATIONS_MB, EncoderShape, ModelInput, ModelSize
from qapref.config.registry import MODELS
from qapref.features.limits import MAX_SUBSPACE_CLIPS
from qapref.features.waveform import SAMPLES_PER_FRAME
from qapref.pipeline.host_resources import get_host_resources
from qapref.pipeline.job_plan import JobPlan
from qapref.pipeline.slurm import ONE_GPU
from qapref.pipeline.study_loading import is_cluster_run
from qapref.training.defaults import (
    DISTILLATION_MIXUPS,
    DISTILLATION_VECTORS,
    PAIRS_PER_EPOCH,
    RANKSVM_PAIRS,
    resolve_training_schedule,
)

MACHINE_CAPACITY = 1_000_000  # the total of the `machine` resource
_VECTOR_WIDTHS = {"is13": 6373, "compare2016": 6373, "egemaps": 88}
_FRAME_WIDTHS = {"is13": 130, "compare2016": 130, "egemaps": 25}
_DEFAULT_VECTOR_WIDTH = 20_000  # of encoders and tables, until their matrix exists
_DEFAULT_ENCODER_SHAPE = EncoderShape(1024, 4096, 24)  # until its config.json is downloaded
_MIN_GPU_MB = 3500  # CUDA itself, and a network with a small matrix or an encoder's activations
_CUDA_HOST_MB = 2000  # of main memory, for CUDA's libraries
_ENCODER_SHAPE_KEYS = (  # in the config.json of Whisper, and of other encoders
    ("d_model", "hidden_size"),
    ("encoder_ffn_dim", "intermediate_size"),
    ("encoder_layers", "num_hidden_layers"),
)
_FRAME_READ_FLOP = 2e5  # the time to read a frame, as equivalent operations
_FLOP_PER_MINUTE = 20e9 * 60


class ResourceEstimate(NamedTuple):
    mem_mb: float
    minutes: float
    device: str = "cpu"  # `auto` uses a GPU if there is one, and `cuda` requests one from a cluster
    gpu_mb: float = _MIN_GPU_MB
    shared_mb: float = 0  # the part of `mem_mb` that jobs on one machine share


class DatasetSize(NamedTuple):
    """The content of the split's sizes.json. The defaults apply until that exists, as in a dry run."""

    clips: int = 1000
    attributes: int = 3
    seconds: float = 5000.0  # the total duration of the clips
    longest: float = 10.0  # the maximum duration of a clip, in seconds


def build_resource_callbacks(
    estimate_job: Callable[[Any], ResourceEstimate],
) -> dict[str, Callable[..., int | str | None]]:
    """Return a rule's `resources`, as one callback for each resource. `estimate_job` maps wildcards to an estimate."""

    def get_mem_mb(wildcards: Any, attempt: int) -> int:
        estimate = estimate_job(wildcards)
        return math.ceil(estimate.mem_mb + (_CUDA_HOST_MB if estimate.device == "cuda" else 0)) * 2 ** (attempt - 1)

    def get_runtime_minutes(wildcards: Any, attempt: int) -> int:
        return math.ceil(10 + estimate_job(wildcards).minutes) * 2 ** (attempt - 1)

    def get_shared_mb(wildcards: Any, attempt: int) -> int | None:
        return int(estimate_job(wildcards).shared_mb) * 2 ** (attempt - 1) or None

    def get_gpu_mb(wildcards: Any) -> int | None:
        estimate = estimate_job(wildcards)
        return None if estimate.device == "cpu" else math.ceil(estimate.gpu_mb)

    def get_gpu_gres_request(wildcards: Any) -> str | None:
        return ONE_GPU if estimate_job(wildcards).device == "cuda" else None

    def compute_machine_usage(wildcards: Any, threads: int) -> int:
        """Return the job's largest fraction of this host's cores, memory or GPU slots, times `MACHINE_CAPACITY`."""
        estimate, host = estimate_job(wildcards), get_host_resources()
        uses_gpu = estimate.device != "cpu" and host.available_mb_by_gpu
        gpu_fraction = 1 / host.count_gpu_slots(estimate.gpu_mb) if uses_gpu else 0
        private_mb = estimate.mem_mb - estimate.shared_mb + (_CUDA_HOST_MB if uses_gpu else 0)
        # A cluster has granted the memory, but the size of its GPU is known only on the node.
        memory_fraction = 0 if is_cluster_run() else private_mb / max(host.available_mb - estimate.shared_mb, 1)
        return int(MACHINE_CAPACITY * min(1, max(threads / host.core_count, memory_fraction, gpu_fraction)))

    return {
        "mem_mb": get_mem_mb,
        "runtime": get_runtime_minutes,
        "shared_mb": get_shared_mb,
        "gpu_mb": get_gpu_mb,
        "gres": get_gpu_gres_request,
        "machine": compute_machine_usage,
    }


class ResourceEstimator:
    """Estimates the jobs of `plan`. Each `estimate_*` method takes the wildcards of a job."""

    def __init__(self, plan: JobPlan) -> None:
        self._plan = plan
        self.sizes_file = plan.result_paths.work_directory / "sizes.json"
        self.hours_file = plan.result_paths.work_directory / "retrieval" / "hours.txt"

    def estimate_ingest(self, wildcards: Any) -> ResourceEstimate:
        corpus = self._plan.corpora_by_directory[wildcards.corpus]
        if isinstance(corpus, SyntheticSettings):
            return ResourceEstimate(1000, corpus.synthetic.clips / 2000)
        return ResourceEstimate(
            1000 + 12 * _get_file_size_mb(corpus.location) if corpus.location.is_file() else 3000, 10
        )

    def estimate_audit(self, wildcards: Any) -> ResourceEstimate:
        corpus = self._plan.corpora_by_directory[wildcards.corpus]
        corpus_directory = self._plan.result_paths.get_corpus_directory(corpus.name)
        clips_mb = _get_file_size_mb(corpus_directory / "clips.parquet")
        return ResourceEstimate(1500 + 200 * clips_mb, 20 + 100 * clips_mb)

    def estimate_ratings_job(self, _: Any) -> ResourceEstimate:
        """Estimate any job that holds the ratings in memory."""
        ratings_mb = sum(_get_file_size_mb(Path(path)) for path in self._plan.list_corpus_output_paths())
        return ResourceEstimate(800 + 150 * ratings_mb, 5 * ratings_mb)

    def estimate_extract(self, wildcards: Any) -> ResourceEstimate:
        dataset, feature_set = self._read_dataset_size(), self._plan.feature_sets[wildcards.feature_set]
        audio_minutes = dataset.seconds / 60 / self._plan.study.shards
        base_mb = 500 + (300 if feature_set.frames else 0) + dataset.longest + dataset.clips / 500
        return self._estimate_extraction_resources(
            [feature_set] if feature_set.runs_encoder else [], audio_minutes, base_mb
        )

    def estimate_prepare(self, wildcards: Any) -> ResourceEstimate:
        features, dataset = self._plan.feature_lists[wildcards.features], self._read_dataset_size()
        if features[0].frames:
            values_per_second = sum(
                _get_frame_rate(feature_set) * self._get_frame_width(feature_set) for feature_set in features
            )
            return ResourceEstimate(1500, 2e-6 * dataset.seconds * values_per_second / 2000)
        matrix_mb = dataset.clips * _estimate_vector_width(features) * 4e-6
        subspace_mb = 200 + 12e-6 * min(dataset.clips, MAX_SUBSPACE_CLIPS) * _estimate_vector_width(features)
        return ResourceEstimate(700 + 1.1 * matrix_mb + subspace_mb, matrix_mb / 500)

    def estimate_train(self, wildcards: Any, matrix_path: Path) -> ResourceEstimate:
        """Estimate a training job whose feature matrix is, or will be, at `matrix_path`."""
        method: Method = self._plan.methods[wildcards.method]
        dataset, training = self._read_dataset_size(), method.training
        if method.features[0].frames:
            return self._estimate_frame_training_resources(method, dataset)
        matrix_mb = _get_file_size_mb(matrix_path) or dataset.clips * _estimate_vector_width(method.features) * 4e-6
        width = matrix_mb / 4e-6 / dataset.clips
        if method.loss == "ridge":
            rank = min(width, dataset.clips)
            minutes = (2 * dataset.clips * width * rank + 8 * rank**3) / _FLOP_PER_MINUTE
            return ResourceEstimate(600 + matrix_mb + 16e-6 * rank * width, minutes, shared_mb=matrix_mb)
        if method.loss == "ranksvm":
            value_count = (training.pairs or RANKSVM_PAIRS) * width
            minutes = dataset.attributes * value_count / 1e6
            return ResourceEstimate(600 + matrix_mb + 36e-6 * value_count, minutes, shared_mb=matrix_mb)
        model = self._estimate_model_size(method, dataset, width)
        minutes = 4 * model.multiply_adds * _estimate_max_training_examples(method, dataset, width) / _FLOP_PER_MINUTE
        if method.or_scratch:
            minutes *= 2
        matrices_mb = matrix_mb * (1 + len(method.augmented_features))
        private_mb = 800 + model.memory_mb + (matrices_mb if method.augmented_features else 0)
        gpu_mb = max(_MIN_GPU_MB, 2500 + model.memory_mb + matrices_mb)
        return ResourceEstimate(private_mb + matrix_mb, minutes, training.device, gpu_mb, matrix_mb)

    def estimate_apply_ranker(self, wildcards: Any) -> ResourceEstimate:
        features, dataset = self._plan.zero_shot_methods[wildcards.method].features, self._read_dataset_size()
        if tuned_sets := [feature_set for feature_set in features if feature_set.is_tuned]:
            return self._estimate_extraction_resources(tuned_sets, dataset.seconds / 60, ACTIVATIONS_MB)._replace(
                device="cpu"
            )
        return ResourceEstimate(1500 + 12e-6 * dataset.clips * _estimate_vector_width(features), dataset.seconds / 6000)

    def estimate_scores_job(self, _: Any) -> ResourceEstimate:
        """Estimate any job that holds every model's scores in memory."""
        study, dataset = self._plan.study, self._read_dataset_size()
        scored_clips = dataset.clips * (2 if study.split.folds else 0.4)
        score_count = scored_clips * dataset.attributes * study.seeds * len(study.methods)
        return ResourceEstimate(1000 + 300e-6 * score_count, score_count / 2e6)

    def estimate_export_ranker(self, wildcards: Any) -> ResourceEstimate:
        """Estimate the export, whose distillation runs each network on a sample of the clips and on mixtures."""
        study, dataset, scores = self._plan.study, self._read_dataset_size(), self.estimate_scores_job(wildcards)
        width = max(_estimate_vector_width(method.features) for method in study.trained_methods)
        value_count = (min(2 * dataset.clips, DISTILLATION_VECTORS) + DISTILLATION_MIXUPS) * width
        network_count = len(study.folds) * study.seeds * dataset.attributes
        distillation_minutes = 512 * value_count * (network_count + 50) / _FLOP_PER_MINUTE
        return ResourceEstimate(scores.mem_mb + 500 + 12e-6 * value_count, scores.minutes + distillation_minutes)

    def estimate_list_recordings(self, _: Any) -> ResourceEstimate:
        return ResourceEstimate(1500, 60)

    def estimate_find_speech(self, _: Any) -> ResourceEstimate:
        study, hours = self._plan.study, self._read_archive_hours()
        return ResourceEstimate(700 + hours, 3 * hours / (study.retrieve.shards if study.retrieve else 1))

    def estimate_scan(self, _: Any) -> ResourceEstimate:
        study, hours = self._plan.study, self._read_archive_hours()
        models_mb = sum(map(_get_file_size_mb, (self._plan.result_paths.study_directory / "ranker").glob("models/*")))
        audio_minutes = 60 * hours / (study.retrieve.shards if study.retrieve else 1)
        frames_mb = 1500 if any(feature_set.frames for feature_set in study.feature_sets) else 0
        return self._estimate_extraction_resources(
            study.feature_sets, audio_minutes, 700 + 2 * models_mb + frames_mb + hours
        )

    def estimate_retrieve(self, _: Any) -> ResourceEstimate:
        hours = self._read_archive_hours()
        preview_minutes, table_minutes = min(5, hours / 2), hours / 100
        return ResourceEstimate(1000 + hours, preview_minutes + table_minutes)

    def get_encoder_config_path(self, key: str) -> Path:
        """Return where `download_encoder` copies the config.json of the feature set `key`."""
        return self._plan.result_paths.shard_directory / f"{key}.config.json"

    def _estimate_frame_training_resources(self, method: Method, dataset: DatasetSize) -> ResourceEstimate:
        """Estimate training `method`. Its frames are memory-mapped, so they need no memory of their own."""
        width = sum(map(self._get_frame_width, method.features))
        model = self._estimate_model_size(method, dataset, width)
        frames_per_clip = _get_frame_rate(method.features[0]) * dataset.seconds / max(dataset.clips, 1)
        frame_count = frames_per_clip * _estimate_max_training_examples(method, dataset, width)
        minutes = (6 * model.multiply_adds + _FRAME_READ_FLOP) * frame_count / _FLOP_PER_MINUTE
        gpu_mb = max(_MIN_GPU_MB, 2000 + model.memory_mb)
        return ResourceEstimate(1000 + model.memory_mb, minutes, method.training.device, gpu_mb)

    def _estimate_model_size(self, method: Method, dataset: DatasetSize, width: float) -> ModelSize:
        model_input = ModelInput(width, dataset.attributes, self._read_encoder_shape(method.features[0]))
        return MODELS[method.model].estimate_size(method.training, model_input)

    def _estimate_extraction_resources(
        self, feature_sets: list[FeatureSet], audio_minutes: float, base_mb: float
    ) -> ResourceEstimate:
        """Estimate extracting `feature_sets` from `audio_minutes` of audio. `base_mb` excludes the encoders."""
        weights_mb = sum(
            self._read_encoder_shape(feature_set).weights_mb for feature_set in feature_sets if feature_set.encoder
        )
        if not weights_mb:
            return ResourceEstimate(base_mb, 0.1 * audio_minutes)
        minutes = audio_minutes * max(0.5, weights_mb / 600)
        device = self._plan.study.training.device
        return ResourceEstimate(base_mb + 1000 + 1.3 * weights_mb, minutes, device, gpu_mb=2000 + 1.3 * weights_mb)

    def _read_encoder_shape(self, feature_set: FeatureSet) -> EncoderShape:
        if not feature_set.encoder:
            return _DEFAULT_ENCODER_SHAPE
        directory = feature_set.encoder_directory
        config_path = directory / "config.json" if directory else self.get_encoder_config_path(feature_set.key)
        try:
            config = json.loads(config_path.read_bytes())
            shape = EncoderShape(*(int(config.get(key) or config[other_key]) for key, other_key in _ENCODER_SHAPE_KEYS))
        except OSError, ValueError, KeyError, TypeError, AttributeError:
            shape = _DEFAULT_ENCODER_SHAPE
        return shape._replace(layer_count=min(shape.layer_count, feature_set.layers or shape.layer_count))

    def _get_frame_width(self, feature_set: FeatureSet) -> int:
        if feature_set.waveform and not feature_set.encoder:
            return SAMPLES_PER_FRAME
        if feature_set.opensmile:
            return _FRAME_WIDTHS[feature_set.opensmile]
        return self._read_encoder_shape(feature_set).width

    def _read_archive_hours(self) -> float:
        """Return the hours of audio to rank, or 1.0 until the rule `list_recordings` has written `hours_file`."""
        try:
            return float(self.hours_file.read_text())
        except FileNotFoundError, ValueError:
            return 1.0

    def _read_dataset_size(self) -> DatasetSize:
        try:
            return DatasetSize(**json.loads(self.sizes_file.read_bytes()))
        except FileNotFoundError, ValueError:
            return DatasetSize()


def _estimate_max_training_examples(method: Method, dataset: DatasetSize, width: float) -> int:
    """Return the maximum number of clips that pass through the model of `method`, over all epochs."""
    training = method.training
    samples_pairs = training.sampling == "pairs" and method.labels
    clips_per_epoch = 2 * (training.pairs or PAIRS_PER_EPOCH) if samples_pairs else dataset.clips
    return (
        clips_per_epoch
        * resolve_training_schedule(training.model_dump(), max(dataset.clips // 2, 1), max(width, 1)).epochs
    )


def _estimate_vector_width(features: Features) -> int:
    return sum(_VECTOR_WIDTHS.get(str(feature_set.opensmile), _DEFAULT_VECTOR_WIDTH) for feature_set in features)


def _get_frame_rate(feature_set: FeatureSet) -> int:
    return 100 if feature_set.opensmile else 50


def _get_file_size_mb(path: Path) -> float:
    return path.stat().st_size / 1e6 if path.exists() else 0
