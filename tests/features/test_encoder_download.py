import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import yaml
from support.mock_hub import serve_mock_hub
from support.study_runner import TINY_STUDY
from support.tiny_encoders import convert_to_legacy_wavlm, save_encoder

from qapref.cli.study_checks import collect_study_check_results
from qapref.config.features import FeatureSet
from qapref.config.loading import validate_settings
from qapref.errors import QaprefError
from qapref.features import hub_client
from qapref.features.encoder_download import download_encoder, list_model_files, locate_or_download_encoder
from qapref.features.extractor_factory import create_extractor
from qapref.features.vector_store import VectorStore


@pytest.fixture(autouse=True)
def conversion_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *names: tmp_path.joinpath("assets", *names))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_mock_hub(tmp_path, monkeypatch) as mock_hub:
        save_encoder(mock_hub.model)
        for name in ("preprocessor_config.json", "pytorch_model.bin", "modeling_custom.py"):
            (mock_hub.model / name).write_text("{}")
        yield mock_hub


HUB_FEATURE_SET = FeatureSet(encoder="lab/model")


def test_after_one_download_jobs_need_no_network(tmp_path, hub, voice):
    assert download_encoder(HUB_FEATURE_SET, tmp_path).revision == "a" * 40
    assert hub.list_cached_files() == ["config.json", "model.safetensors", "preprocessor_config.json"]
    hub.fault = "disconnect"
    hub.request_count = 0
    assert len(create_extractor(VectorStore(tmp_path, HUB_FEATURE_SET).feature_set)(voice(0.2))) == 128
    assert hub.request_count == 0


def test_the_pinned_revision_survives_a_new_commit_and_a_cleared_cache(tmp_path, hub):
    directory = VectorStore(tmp_path, HUB_FEATURE_SET).directory
    hub.main_commit = "b" * 40
    shutil.rmtree(hub.cache)
    assert VectorStore(tmp_path, HUB_FEATURE_SET).directory == directory
    assert hub.list_cached_files() == []
    assert download_encoder(HUB_FEATURE_SET, tmp_path).revision == "a" * 40
    assert VectorStore(tmp_path, FeatureSet(encoder="lab/model", revision="b" * 40)).directory != directory


@pytest.mark.parametrize("route", ["api", "HEAD", "GET"])
@pytest.mark.parametrize(
    ("fault", "reason"), [("stall", "timed out"), ("disconnect", ""), (429, "HTTP 429"), (503, "HTTP 503")]
)
def test_an_unavailable_hub_says_try_again_later(hub, monkeypatch, route, fault, reason):
    if fault == "stall":
        timeout_name = "LISTING_TIMEOUT_SECONDS" if route == "api" else "MAX_FILE_TIMEOUT_SECONDS"
        monkeypatch.setattr(hub_client, timeout_name, 0.05)
        monkeypatch.setattr("huggingface_hub.file_download._ETAG_RETRY_TIMEOUT", 0.05)
    hub.fault, hub.fault_route = fault, route
    with pytest.raises(QaprefError, match=rf"^The encoder lab/model .* unavailable \(.*{reason}\).* try again later"):
        locate_or_download_encoder(HUB_FEATURE_SET)


def test_a_rate_limited_lookup_is_retried(hub, capsys):
    hub.fault, hub.remaining_faults = 429, 2
    assert locate_or_download_encoder(HUB_FEATURE_SET)[1] == "a" * 40
    assert capsys.readouterr().err.count("HTTP 429. Retrying") == 2


@pytest.mark.parametrize(
    ("fault", "error_code", "expected"),
    [
        (404, "RepoNotFound", "neither a directory nor a model"),
        (401, None, "neither a directory nor a model"),
        (404, "RevisionNotFound", "no such revision"),
        (401, "GatedRepo", r"is gated.*hf auth login.*Refused by the mock"),
    ],
)
def test_a_permanent_refusal_is_not_retried(hub, fault, error_code, expected):
    hub.fault, hub.error_code = fault, error_code
    with pytest.raises(QaprefError, match=expected) as caught:
        locate_or_download_encoder(HUB_FEATURE_SET)
    assert "later" not in str(caught.value)
    assert hub.request_count == 1


def test_a_huge_timeout_variable_works_and_the_http_settings_are_restored(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    session = huggingface_hub.get_session()
    assert locate_or_download_encoder(HUB_FEATURE_SET)[1] == "a" * 40
    assert huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT == 1_500_000_000
    assert huggingface_hub.get_session() is session


def test_a_job_reports_the_downloaded_bytes(hub, monkeypatch):
    events = []
    monkeypatch.setattr("qapref.progress.listener", lambda *event: events.append(event))
    monkeypatch.setattr("qapref.progress._SECONDS_BETWEEN_STATES", 0)
    monkeypatch.setattr(huggingface_hub.constants, "DOWNLOAD_CHUNK_SIZE", 1_000_000)
    (hub.model / "model.safetensors").write_bytes(bytes(2_000_000))
    locate_or_download_encoder(HUB_FEATURE_SET)
    assert events[0][1].startswith("Looking up lab/model")
    assert [line for kind, line in events if kind == "state"] == [
        f"Downloading model.safetensors of lab/model: {megabytes} of 2 MB" for megabytes in range(3)
    ]


def test_a_cached_model_without_a_preprocessor_opens_offline(hub):
    (hub.model / "preprocessor_config.json").unlink()
    expected = locate_or_download_encoder(HUB_FEATURE_SET)
    hub.fault = "disconnect"
    assert locate_or_download_encoder(HUB_FEATURE_SET) == expected


def test_an_unsupported_architecture_is_rejected_before_downloading_weights(hub):
    (hub.model / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(QaprefError, match="is a bert model"):
        locate_or_download_encoder(HUB_FEATURE_SET)
    assert "model.safetensors" not in hub.list_cached_files()


@pytest.mark.parametrize("shard_count", [1, 2])
def test_pickled_weights_give_the_same_vectors_from_a_safetensors_copy(tmp_path, hub, voice, shard_count):
    (hub.model / "pytorch_model.bin").unlink()
    save_encoder(hub.model, "wavlm")
    local_feature_set = FeatureSet(encoder=str(hub.model))
    expected = create_extractor(local_feature_set)(voice(0.5))
    convert_to_legacy_wavlm(hub.model, shard_count)
    assert download_encoder(HUB_FEATURE_SET, tmp_path).revision == "a" * 40
    hub.fault = "disconnect"
    assert np.array_equal(create_extractor(HUB_FEATURE_SET)(voice(0.5)), expected)
    assert np.array_equal(create_extractor(local_feature_set)(voice(0.5)), expected)


@pytest.mark.parametrize("pickled", [True, False])
def test_exported_model_files_load_as_the_same_revision_without_a_pickle(tmp_path, pickled):
    save_encoder(tmp_path / "model", "wavlm", max_shard_size="1GB" if pickled else "10KB")
    if pickled:
        convert_to_legacy_wavlm(tmp_path / "model")
    directory, revision = locate_or_download_encoder(FeatureSet(encoder=str(tmp_path / "model")))
    (tmp_path / "copy").mkdir()
    assert {Path(shutil.copy(path, tmp_path / "copy")).suffix for path in list_model_files(directory)} == {
        ".json",
        ".safetensors",
    }
    assert create_extractor(FeatureSet(encoder=str(tmp_path / "copy"), revision=revision)).names


def test_a_pickle_with_other_objects_is_rejected_without_running_code(tmp_path, hub):
    class CodeOnLoad:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (hub.model / "model.safetensors").unlink()
    path, feature_set = hub.model / "pytorch_model.bin", FeatureSet(encoder=str(hub.model))
    for content in ({"weight": CodeOnLoad()}, {"weight": 3}, [torch.ones(1)]):
        torch.save(content, path)
        with pytest.raises(QaprefError, match="runs no code"):
            locate_or_download_encoder(feature_set)
    assert not (tmp_path / "ran").exists()
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(QaprefError, match="is damaged"):
        locate_or_download_encoder(feature_set)


def check_hub_study(tmp_path):
    (tmp_path / "study.yaml").write_text(
        yaml.safe_dump(TINY_STUDY | {"features": {"encoder": HUB_FEATURE_SET.encoder}})
    )
    return collect_study_check_results(tmp_path / "study.yaml")


def test_check_validates_the_name_without_downloading_weights(tmp_path, hub):
    assert check_hub_study(tmp_path).errors == []
    assert hub.list_cached_files() == ["config.json", "preprocessor_config.json"]
    for name in ("model.safetensors", "pytorch_model.bin"):
        (hub.model / name).unlink()
    assert "lab/model has no complete weights" in check_hub_study(tmp_path).errors[0]
    hub.fault = 404
    assert "lab/model is neither a directory nor" in check_hub_study(tmp_path).errors[0]


def test_a_missing_do_normalize_setting_gives_a_warning(tmp_path, hub, capsys):
    def collect_warning_flags():
        shutil.rmtree(hub.cache, ignore_errors=True)
        in_check = any("do_normalize" in line for line in check_hub_study(tmp_path).warnings)
        download_encoder(HUB_FEATURE_SET, tmp_path)
        return in_check, "do_normalize" in capsys.readouterr().err

    assert collect_warning_flags() == (False, False)  # Whisper takes a spectrogram
    save_encoder(hub.model, "hubert")
    assert collect_warning_flags() == (True, True)
    (hub.model / "preprocessor_config.json").write_text('{"do_normalize": false}')
    assert collect_warning_flags() == (False, False)


def test_a_local_revision_depends_on_content_and_not_on_the_path(tmp_path):
    original, relocated = (FeatureSet(encoder=str(tmp_path / parent / "model")) for parent in ("here", "there"))
    save_encoder(original.encoder)
    shutil.copytree(original.encoder, relocated.encoder)
    store = VectorStore(tmp_path, original)
    assert VectorStore(tmp_path, relocated).directory == store.directory
    assert VectorStore(tmp_path, original.model_copy(update={"layers": 2})).directory != store.directory
    save_encoder(original.encoder, seed=1)
    assert VectorStore(tmp_path, original).directory != store.directory
    with pytest.raises(QaprefError, match="Restore that model"):
        create_extractor(store.feature_set)


def test_an_invalid_directory_or_layer_count_is_rejected(tmp_path):
    save_encoder(tmp_path)
    with pytest.raises(QaprefError, match="has 3 layers, not 4"):
        locate_or_download_encoder(FeatureSet(encoder=str(tmp_path), layers=4))
    with pytest.raises(QaprefError, match="no readable config"):
        locate_or_download_encoder(FeatureSet(encoder=str(tmp_path / "absent")))


def test_encoder_directories_are_relative_to_the_study_file(tmp_path):
    def resolve_encoder(name):
        return validate_settings(FeatureSet, {"encoder": name}, source="study.yaml", base_directory=tmp_path).encoder

    (tmp_path / "models" / "mine").mkdir(parents=True)
    assert resolve_encoder("models/mine") == str(tmp_path / "models" / "mine")
    assert resolve_encoder("./absent") == str(tmp_path / "absent")
    assert resolve_encoder("openai/whisper-base") == "openai/whisper-base"
    with pytest.raises(QaprefError, match="only an encoder"):
        validate_settings(FeatureSet, {"opensmile": "is13", "layers": 2}, source="study.yaml")
