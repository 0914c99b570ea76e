"""Locates an encoder's files, downloads them once, and pins their revision.

Remote code is never fetched. Encoders are loaded from safetensors only, so pickled weights are converted first.
"""

import hashlib
import json
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from qapref.config.features import FeatureSet
from qapref.errors import QaprefError
from qapref.features.hub_client import HubUnavailableError, download_file, list_hub_repository_files
from qapref.features.safetensors_conversion import convert_to_safetensors
from qapref.progress import log_message
from qapref.result_paths import make_safe_file_name
from qapref.storage.atomic_write import write_atomically

ARCHITECTURES = {"whisper": "Whisper", "wav2vec2": "wav2vec 2.0", "hubert": "HuBERT", "wavlm": "WavLM"}
PREPROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")

_WHISPER_ONLY_KEYS = ("halve_after", "precision")
_CONFIG_FILES = ("config.json", *PREPROCESSOR_FILES)
_SAFETENSORS_FILE = "model.safetensors"
_WEIGHT_FILES = (_SAFETENSORS_FILE, "pytorch_model.bin")  # in order of preference


def download_encoder(feature_set: FeatureSet, root: Path) -> FeatureSet:
    """Download the encoder unless it is cached, so that its jobs need no network. Return `pin_revision`'s result."""
    feature_set = pin_revision(feature_set, root)
    for warning in _list_normalization_warnings(locate_or_download_encoder(feature_set)[0], feature_set):
        log_message(warning)
    return feature_set


def check_encoder_and_list_warnings(feature_set: FeatureSet) -> list[str]:
    """Raise the errors that `download_encoder` would, without downloading weights, and return its warnings."""
    if feature_set.encoder_directory or _find_cached_snapshot(feature_set):
        return _list_normalization_warnings(locate_or_download_encoder(feature_set)[0], feature_set)
    return _list_normalization_warnings(_download_config_files(feature_set)[0], feature_set)


def pin_revision(feature_set: FeatureSet, root: Path) -> FeatureSet:
    """Return `feature_set` with its exact revision: a commit on the hub, or the hash of a local model's files.

    The commit that a branch or tag pointed to when first used is recorded under the feature store `root`. So a later
    commit, on the hub or in this machine's cache, changes no study, and stored vectors can be read without the model.
    """
    if feature_set.encoder_directory:
        return feature_set.model_copy(update={"revision": locate_or_download_encoder(feature_set)[1]})
    pin_path = root / "revisions" / make_safe_file_name(f"{feature_set.encoder}={feature_set.revision or 'main'}")
    if not pin_path.exists():
        with write_atomically(pin_path) as temporary_path:
            temporary_path.write_text(locate_or_download_encoder(feature_set)[1])
    return feature_set.model_copy(update={"revision": pin_path.read_text().strip()})


def locate_or_download_encoder(feature_set: FeatureSet) -> tuple[Path, str]:
    """Return the directory of an encoder's files and their exact revision. Download the files that are not cached."""
    source_directory = (
        feature_set.encoder_directory or _find_cached_snapshot(feature_set) or _download_model(feature_set)
    )
    _check_model_config(source_directory, feature_set)
    if not (weight_paths := _list_weight_files(source_directory)):
        raise _create_missing_weights_error(feature_set)
    directory = source_directory
    if weight_paths[0].suffix != ".safetensors":
        directory = _ensure_safetensors_copy(source_directory, weight_paths)
    if not feature_set.encoder_directory:
        return directory, source_directory.name
    revision = _hash_model_directory(directory)
    if feature_set.revision not in (None, revision):
        raise QaprefError(
            f"{source_directory} is at revision {revision}, not {feature_set.revision}. Restore that model, or rerun "
            "the study."
        )
    return directory, revision


def list_model_files(directory: Path) -> list[Path]:
    """Return the files in `directory` that an encoder is loaded from."""
    return [*_list_config_files(directory), *_list_weight_files(directory), *sorted(directory.glob("*.index.json"))]


def _find_cached_snapshot(feature_set: FeatureSet, *, require_preprocessor: bool = True) -> Path | None:
    """Return the snapshot directory of a hub model whose weights are all in this machine's cache."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # an invalid name, which the request to the hub then reports
        config_path = try_to_load_from_cache(str(feature_set.encoder), "config.json", revision=feature_set.revision)
        if isinstance(config_path, str):
            snapshot = Path(config_path).parent
            has_preprocessor = any((snapshot / name).is_file() for name in PREPROCESSOR_FILES)
            if _list_weight_files(snapshot) and (has_preprocessor or not require_preprocessor):
                return snapshot
    return None


def _download_config_files(feature_set: FeatureSet) -> tuple[Path, list[str]]:
    """Download and check a hub model's config files. Return their directory, and the weight files left to download."""
    model_name = str(feature_set.encoder)
    try:
        file_names = list_hub_repository_files(model_name, feature_set.revision)
    except HubUnavailableError:
        # Some models are published without a preprocessor config.
        if snapshot := _find_cached_snapshot(feature_set, require_preprocessor=False):
            return snapshot, []
        raise
    if "config.json" not in file_names:
        raise _create_unreadable_config_error(feature_set)
    snapshot = download_file(model_name, feature_set.revision, "config.json").parent
    _check_model_config(snapshot, feature_set)
    for name in PREPROCESSOR_FILES:
        if name in file_names:
            download_file(model_name, snapshot.name, name)
    if _list_weight_files(snapshot):
        return snapshot, []
    for file_name in _WEIGHT_FILES:
        patterns = _list_weight_patterns(file_name)
        if weight_files := [name for name in file_names if any(fnmatch(name, pattern) for pattern in patterns)]:
            return snapshot, weight_files
    raise _create_missing_weights_error(feature_set)


def _download_model(feature_set: FeatureSet) -> Path:
    """Download a hub model's config and weight files, and return their snapshot directory."""
    snapshot, weight_files = _download_config_files(feature_set)
    if weight_files:
        log_message(f"Downloading {feature_set.encoder} from the Hugging Face hub, once.")
    for name in weight_files:
        download_file(str(feature_set.encoder), snapshot.name, name, show_progress=True)
    return snapshot


def _ensure_safetensors_copy(source_directory: Path, pickle_paths: list[Path]) -> Path:
    """Return the directory of a safetensors copy of a pickled model, converting `pickle_paths` on first use.

    The copy is in the Hugging Face cache, which a cluster's nodes share.
    """
    from huggingface_hub import cached_assets_path

    directory = cached_assets_path("qapref", "converted", _hash_model_directory(source_directory))
    if not (directory / _SAFETENSORS_FILE).is_file():
        convert_to_safetensors(_list_config_files(source_directory), pickle_paths, directory / _SAFETENSORS_FILE)
    return directory


def _create_unreadable_config_error(feature_set: FeatureSet) -> QaprefError:
    return QaprefError(
        f"{feature_set.encoder} has no readable config.json. Give a hub name, or a directory written by "
        "`save_pretrained`."
    )


def _create_missing_weights_error(feature_set: FeatureSet) -> QaprefError:
    return QaprefError(
        f"{feature_set.encoder} has no complete weights ({' or '.join(_WEIGHT_FILES)}). Give a PyTorch model on the "
        "hub, or a directory written by `save_pretrained`."
    )


def _list_normalization_warnings(directory: Path, feature_set: FeatureSet) -> list[str]:
    """Return a warning if the waveform model in `directory` does not state `do_normalize`.

    Some were trained on normalised audio and some were not, which only their preprocessor config records.
    """
    config_path, *preprocessor_paths = _list_config_files(directory)
    is_whisper = json.loads(config_path.read_bytes())["model_type"] == "whisper"
    if is_whisper or any(b'"do_normalize"' in path.read_bytes() for path in preprocessor_paths):
        return []
    return [
        f"The encoder {feature_set.label} does not state whether it takes normalised audio, so each clip is scaled to "
        f"mean 0 and variance 1. To choose, give a directory whose {PREPROCESSOR_FILES[0]} sets `do_normalize`."
    ]


def _check_model_config(directory: Path, feature_set: FeatureSet) -> None:
    """Raise `QaprefError` unless config.json in `directory` is a supported model that allows `feature_set`'s keys."""
    try:
        config = json.loads((directory / "config.json").read_bytes())
        architecture = config["model_type"]
    except OSError, ValueError, KeyError, TypeError:
        raise _create_unreadable_config_error(feature_set) from None
    if architecture not in ARCHITECTURES:
        raise QaprefError(
            f"{feature_set.encoder} is a {architecture} model. Give one of these: {', '.join(ARCHITECTURES.values())}."
        )
    whisper_keys = [key for key in _WHISPER_ONLY_KEYS if getattr(feature_set, key)]
    if architecture != "whisper" and whisper_keys:
        raise QaprefError(
            f"{feature_set.encoder} is not a Whisper model, and only those take `{whisper_keys[0]}`. Remove it."
        )
    depth = config.get("encoder_layers") or config.get("num_hidden_layers")
    if depth and (feature_set.layers or 0) > depth:
        raise QaprefError(f"{feature_set.encoder} has {depth} layers, not {feature_set.layers}. Lower `layers`.")
    if problem := feature_set.find_halve_after_error(depth):
        raise QaprefError(f"{feature_set.encoder}: {problem}")


def _list_config_files(directory: Path) -> list[Path]:
    return [directory / name for name in _CONFIG_FILES if (directory / name).is_file()]


def _list_weight_patterns(file_name: str) -> list[str]:
    """Return glob patterns for the weight file `file_name`, its shard index and its shards.

    >>> _list_weight_patterns("model.safetensors")
    ['model.safetensors', 'model.safetensors.index.json', 'model-*-of-*.safetensors']
    """
    return [file_name, f"{file_name}.index.json", file_name.replace(".", "-*-of-*.")]


def _list_weight_files(directory: Path) -> list[Path]:
    """Return the weight files of the first complete format in `directory`: one file, or all shards in its index."""
    for file_name in _WEIGHT_FILES:
        if (directory / file_name).is_file():
            return [directory / file_name]
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            index = json.loads((directory / f"{file_name}.index.json").read_bytes())
            shards = sorted({directory / name for name in index["weight_map"].values()})
            if shards and all(path.is_file() and path.suffix == Path(file_name).suffix for path in shards):
                return shards
    return []


def _hash_model_directory(directory: Path) -> str:
    files = [*_list_config_files(directory), *_list_weight_files(directory)]
    return _hash_file_contents(*((path, path.stat().st_ctime_ns, path.stat().st_size) for path in files))


@cache
def _hash_file_contents(*file_signatures: tuple[Path, int, int]) -> str:
    """Hash the files' contents. A signature is (path, change time, size), so that a rewritten file misses the cache."""
    digest = hashlib.sha256()
    for path, _, _ in file_signatures:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]
