import gc
import weakref

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support.gpu import needs_gpu
from support.tiny_encoders import ARCHITECTURES, save_encoder

from qapref.audio.loading import MIN_CLIP_SECONDS, SAMPLE_RATE
from qapref.config.features import FeatureSet
from qapref.errors import QaprefError
from qapref.features.extractor_factory import create_extractor, extract_features

ENCODER_CASES = [(kind, {}) for kind in ARCHITECTURES] + [
    ("whisper", {"halve_after": 1, "silence": True}),
    ("whisper", {"halve_after": 1, "frames": True, "tuned": 2}),
]


def create_test_extractor(directory, device="cpu", **settings):
    return create_extractor(FeatureSet(encoder=str(directory), **settings), device)


def compute_reference_states(model, signal, normalise=True):
    """Return hidden states [layers, frames, width] from transformers, with Whisper configured for the input length."""
    if model.config.model_type == "whisper":
        log_mel = transformers.WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
        inputs = log_mel(signal, sampling_rate=SAMPLE_RATE, padding="do_not_pad", return_tensors="pt").input_features
        model = model.encoder
        positions, frames = model.embed_positions, inputs.shape[-1] // 2
        model.config.max_source_positions = frames
        model.embed_positions = torch.nn.Embedding.from_pretrained(positions.weight[:frames])
        model.layer_norm = torch.nn.Identity()
    else:
        inputs = torch.from_numpy((signal - signal.mean()) / np.sqrt(signal.var() + 1e-7) if normalise else signal)[
            None
        ]
        if model.config.do_stable_layer_norm:
            model.encoder.layer_norm = torch.nn.Identity()
    return torch.cat(model(inputs, output_hidden_states=True).hidden_states).double().numpy()


def assert_statistics_match(states, vector):
    np.testing.assert_allclose(vector, np.stack([states.mean(1), states.std(1)], 1).ravel(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_vectors_match_the_statistics_of_transformers_hidden_states(tmp_path, voice, kind):
    model, signal = save_encoder(tmp_path, kind), voice(1.5)
    extractor = create_test_extractor(tmp_path)
    vector = extractor(signal)
    assert_statistics_match(compute_reference_states(model, signal), vector)
    assert (vector.dtype, len(extractor.names), extractor.names[-1]) == (np.float32, len(vector), "layer3_std_15")

    assert np.isfinite(extractor(voice(MIN_CLIP_SECONDS, seed=1))).all()
    assert np.array_equal(extractor(signal), vector)
    assert np.array_equal(create_test_extractor(tmp_path, layers=1)(signal), vector[: 2 * 2 * 16])


@pytest.mark.parametrize("kind", ["whisper", "wavlm"])
def test_a_long_clip_pools_the_frames_of_equal_windows(tmp_path, voice, kind):
    model, signal = save_encoder(tmp_path, kind), np.concatenate([voice(20), voice(12, seed=1) / 4])
    states = np.concatenate([compute_reference_states(model, half) for half in np.split(signal, 2)], axis=1)
    assert_statistics_match(states, create_test_extractor(tmp_path)(signal))


@pytest.mark.parametrize("kind", ["whisper", "hubert", "wavlm"])
def test_frames_are_one_layer_of_every_window(tmp_path, voice, kind):
    from qapref.features.encoder import EncoderFrameExtractor

    model, signal = save_encoder(tmp_path, kind), np.concatenate([voice(20), voice(12, seed=1) / 4])
    states = np.concatenate([compute_reference_states(model, half) for half in np.split(signal, 2)], axis=1)
    for layers in (None, 2):
        frames = EncoderFrameExtractor(FeatureSet(encoder=str(tmp_path), layers=layers), "cpu")
        np.testing.assert_allclose(frames(signal), states[layers or 3], rtol=1e-3, atol=1e-3)
    assert frames.names[-1] == "layer2_15"


def test_halving_averages_frame_pairs_before_the_upper_layers(tmp_path, voice):
    model, signal = save_encoder(tmp_path), voice(1.5)
    lower_states = compute_reference_states(model, signal)[:2]
    state = torch.from_numpy(np.stack([lower_states[1, n : n + 2].mean(0) for n in range(0, 75, 2)])).float()[None]
    upper_states = torch.cat([state := layer(state, None) for layer in model.encoder.layers[1:]]).numpy()
    vector = create_test_extractor(tmp_path, halve_after=1)(signal)
    assert_statistics_match(lower_states, vector[:64])
    assert_statistics_match(upper_states, vector[64:])


@pytest.mark.parametrize(("kind", "settings"), ENCODER_CASES, ids=str)
def test_batched_extraction_matches_unbatched_extraction(tmp_path, voice, kind, settings):
    save_encoder(tmp_path, kind)
    signals = [voice(seconds, seed=seed) for seed, seconds in enumerate([1.5, 0.9, 2, 31, 1.22, 0.2, 1.5])]
    extractor = create_test_extractor(tmp_path, **settings)
    unbatched = list(map(extractor, signals))
    forward = extractor._encoder._forward
    batch_sizes = []
    extractor._encoder.is_batched = True
    extractor._encoder._forward = lambda batch: batch_sizes.append(len(batch)) or forward(batch)
    for batched, expected in zip(extract_features(extractor, signals), unbatched, strict=True):
        np.testing.assert_allclose(batched, expected, rtol=1e-3, atol=1e-3)
    assert batch_sizes == [2, 1, 1, 1, 2, 1]


@pytest.mark.parametrize("kind", ["whisper", "wavlm"])
def test_an_encoder_is_freed_without_the_garbage_collector_which_workers_freeze(tmp_path, voice, kind):
    save_encoder(tmp_path, kind)
    extractor = create_test_extractor(tmp_path)
    extractor(voice(1))
    encoder = weakref.ref(extractor._encoder)
    gc.collect()
    del extractor
    assert encoder() is None


def test_bfloat16_error_is_far_below_the_distance_between_clips(tmp_path, voice):
    save_encoder(tmp_path)
    exact, rounded = create_test_extractor(tmp_path), create_test_extractor(tmp_path, precision="auto")
    reference = exact(voice(2))
    rounding_error = np.linalg.norm(reference - rounded(voice(2)))
    clip_distance = np.linalg.norm(reference - exact(voice(1, seed=1)))
    assert 0 < rounding_error < clip_distance / 4


@pytest.mark.parametrize("setting", [{"halve_after": 1}, {"precision": "auto"}], ids=str)
def test_whisper_settings_are_rejected_for_other_encoders(tmp_path, setting):
    save_encoder(tmp_path, "hubert")
    with pytest.raises(QaprefError, match=next(iter(setting))):
        create_test_extractor(tmp_path, **setting)


@pytest.mark.slow
def test_padding_attention_approximates_padded_whisper(voice):
    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder.requires_grad_(False)
    encoder.layer_norm = torch.nn.Identity()
    signal = voice(2)
    padded = transformers.WhisperFeatureExtractor()(
        signal, sampling_rate=SAMPLE_RATE, return_tensors="pt"
    ).input_features
    expected = encoder(padded).last_hidden_state[0, :100].mean(0).numpy()
    unpadded_error, approximation_error = (
        np.linalg.norm(
            create_test_extractor("openai/whisper-tiny", silence=silence)(signal).reshape(5, 2, -1)[-1, 0] - expected
        )
        for silence in (False, True)
    )
    assert approximation_error < 0.6 * unpadded_error


def test_whisper_takes_exactly_thirty_seconds_and_one_sample_more(tmp_path, voice):
    model, signal = save_encoder(tmp_path), voice(31)
    extractor = create_test_extractor(tmp_path)
    assert np.isfinite(extractor(signal[: 30 * SAMPLE_RATE + 1])).all()
    assert_statistics_match(
        compute_reference_states(model, signal[: 30 * SAMPLE_RATE]), extractor(signal[: 30 * SAMPLE_RATE])
    )


def test_the_preprocessor_config_is_applied(tmp_path, voice):
    model = save_encoder(tmp_path, "hubert")
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(tmp_path)
    assert_statistics_match(
        compute_reference_states(model, voice(1), normalise=False), create_test_extractor(tmp_path)(voice(1))
    )
    transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000).save_pretrained(tmp_path)
    with pytest.raises(QaprefError, match="8000 Hz"):
        create_test_extractor(tmp_path)


def test_sharded_weights_give_the_same_vector(tmp_path, voice):
    save_encoder(tmp_path / "one")
    save_encoder(tmp_path / "many", max_shard_size="50KB")
    assert len(list((tmp_path / "many").glob("*.safetensors"))) > 1
    assert np.array_equal(
        create_test_extractor(tmp_path / "many")(voice(1)), create_test_extractor(tmp_path / "one")(voice(1))
    )


def test_corrupt_weights_are_rejected(tmp_path, voice):
    save_encoder(tmp_path)
    path, name = tmp_path / "model.safetensors", "model.encoder.layers.1.fc1.weight"
    weights = {key: tensor.clone() for key, tensor in load_file(path).items()}
    save_file(weights | {name: weights[name] * torch.nan}, path)
    with pytest.raises(QaprefError, match="NaN or infinite"):
        create_test_extractor(tmp_path)(voice(1))
    save_file({key: tensor for key, tensor in weights.items() if key != name}, path)
    with pytest.raises(QaprefError, match=r"missing, such as encoder\.layers\.1\.fc1"):
        create_test_extractor(tmp_path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(QaprefError, match="cannot be loaded"):
        create_test_extractor(tmp_path)


@needs_gpu
@pytest.mark.parametrize(("kind", "settings"), ENCODER_CASES, ids=str)
def test_a_gpu_batch_gives_the_features_of_the_cpu(tmp_path, voice, kind, settings):
    save_encoder(tmp_path, kind)
    signals = [voice(seconds, seed=seed) for seed, seconds in enumerate([1.5, 0.9, 2, 31, 1.22, 0.2, 1.5])]
    on_gpu, on_cpu = (
        extract_features(create_test_extractor(tmp_path, device, **settings), signals) for device in ("cuda", "cpu")
    )
    for actual, expected in zip(on_gpu, on_cpu, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_cuda_without_a_gpu_is_an_error(tmp_path):
    if torch.cuda.is_available():
        pytest.skip("needs a machine without a GPU")
    save_encoder(tmp_path)
    with pytest.raises(QaprefError, match="no GPU"):
        create_test_extractor(tmp_path, "cuda")


@pytest.mark.slow
def test_a_hub_model_matches_transformers(voice):
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").requires_grad_(False)
    assert_statistics_match(
        compute_reference_states(model, voice(2)), create_test_extractor("openai/whisper-tiny")(voice(2))
    )
