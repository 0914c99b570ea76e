import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.peak_memory import measure_peak_growth_mb
from support.tiny_encoders import save_encoder

from qapref.config.features import FeatureSet
from qapref.features.extractor_factory import create_extractor
from qapref.features.onednn_prepacking import prepack_linear_layers

LAYERS, WIDTH = 30, 1024
PACKED_KERNEL = "mkldnn::_linear_pointwise"

pytestmark = pytest.mark.skipif(
    not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")),
    reason="needs oneDNN and AVX",
)


def count_packed_products(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function()
    return sum(event.name == PACKED_KERNEL for event in profile.events())


def get_resident_bytes(path):
    return sum(mapping.rss for mapping in psutil.Process().memory_maps() if mapping.path == str(path))


@pytest.mark.parametrize("mapped", [False, True], ids=["in memory", "mapped from a file"])
def test_packing_holds_the_weights_once(tmp_path, mapped):
    model = torch.nn.Sequential(*(torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH)) for _ in range(LAYERS)))
    if mapped:
        save_file(model.state_dict(), tmp_path / "weights")
        model.load_state_dict(load_file(tmp_path / "weights"), assign=True)
    inputs = torch.linspace(-1, 1, WIDTH)[None]
    expected = model.requires_grad_(False)(inputs)
    assert measure_peak_growth_mb(lambda: prepack_linear_layers(model)) < 0.4 * LAYERS * WIDTH**2 * 4e-6
    torch.testing.assert_close(model(inputs), expected)
    assert count_packed_products(lambda: model(inputs)) == LAYERS
    if mapped:  # the peak alone can miss these pages, since the packed weights may reuse memory that was freed earlier
        assert 0 < get_resident_bytes(tmp_path / "weights") < 0.4 * LAYERS * WIDTH**2 * 4


def test_an_encoder_on_the_cpu_runs_every_linear_layer_packed(tmp_path, voice):
    model = save_encoder(tmp_path)
    linear_count = sum(isinstance(module, torch.nn.Linear) for module in model.encoder.modules())
    extractor = create_extractor(FeatureSet(encoder=str(tmp_path)), "cpu")
    assert count_packed_products(lambda: extractor(voice(1))) == linear_count > 0
