import warnings

import pytest
import torch
from support.tiny_encoders import save_encoder

from qapref.config.features import FeatureSet
from qapref.config.methods import Training
from qapref.devices import select_device
from qapref.errors import QaprefError
from qapref.features.extractor_factory import create_extractor
from qapref.training.hyperparameters import Hyperparameters

NO_KERNEL_MESSAGE = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def mock_gpu(monkeypatch):
    """Hide any GPU, and return a function that installs a mock one, whose kernels raise `error` if it is set."""
    original_ones = torch.ones

    def install_gpu(error=None):
        def create_ones(*shape, device=None, **options):
            if device == "cuda" and error:
                raise RuntimeError(f"{error}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")
            return original_ones(*shape, **options)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch, "ones", create_ones)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    select_device.cache_clear()
    yield install_gpu
    select_device.cache_clear()


def test_a_working_gpu_is_selected_unless_cpu_is_requested(mock_gpu):
    mock_gpu()
    assert [select_device(requested_device) for requested_device in ("auto", "cuda", "cpu")] == ["cuda", "cuda", "cpu"]


def test_without_a_gpu_auto_is_silent_and_cuda_raises(mock_gpu, capsys):
    assert (select_device("auto"), capsys.readouterr().err) == ("cpu", "")
    with pytest.raises(QaprefError, match="no GPU"):
        select_device("cuda")
    with pytest.raises(QaprefError, match="'gpu' is not known"):
        select_device("gpu")


def test_a_gpu_without_kernels_falls_back_to_cpu_and_logs_once(mock_gpu, capsys, tmp_path):
    save_encoder(tmp_path)
    capsys.readouterr()
    mock_gpu(NO_KERNEL_MESSAGE)
    assert Hyperparameters.resolve(Training().model_dump(), 100, 10).device.type == "cpu"
    assert create_extractor(FeatureSet(encoder=str(tmp_path)), "auto").names
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Using the CPU") and NO_KERNEL_MESSAGE in line
    with pytest.raises(QaprefError, match=NO_KERNEL_MESSAGE):
        select_device("cuda")


def test_an_outdated_driver_is_reported(mock_gpu, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn("The driver is too old", stacklevel=1))
    assert select_device("auto") == "cpu" and "driver is too old" in capsys.readouterr().err
