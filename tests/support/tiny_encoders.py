"""Encoders with seeded random weights, small enough to save in a test."""

import json
import re

import numpy as np

_WAVEFORM_CONFIG = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "conv_dim": [8] * 7,
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
_WHISPER_CONFIG = {"d_model": 16, "encoder_layers": 3, "decoder_layers": 1, "vocab_size": 8, "max_target_positions": 8}
_WHISPER_CONFIG |= dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 2)
_WHISPER_CONFIG |= dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), 32)
_WHISPER_CONFIG |= dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)

# With and without a task head, as published models are.
ARCHITECTURES = {
    "whisper": ("WhisperForConditionalGeneration", _WHISPER_CONFIG),
    "whisper-128": ("WhisperModel", _WHISPER_CONFIG | {"num_mel_bins": 128}),
    "wav2vec2": ("Wav2Vec2ForCTC", _WAVEFORM_CONFIG),
    "hubert": ("HubertModel", _WAVEFORM_CONFIG | {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}),
    "wavlm": ("WavLMModel", _WAVEFORM_CONFIG),
}


def save_encoder(directory, kind="whisper", seed=0, **save_options):
    """Save a tiny model of the architecture `kind` to `directory`, and return it without its task head."""
    import torch
    import transformers

    name, settings = ARCHITECTURES[kind]
    architecture, rng = getattr(transformers, name), np.random.default_rng(seed)
    model = architecture(architecture.config_class(**settings)).eval().requires_grad_(False)
    for _, weight in sorted(model.named_parameters()):
        weight.copy_(torch.from_numpy(rng.normal(0, 0.3, weight.shape)))
    model.save_pretrained(directory, **save_options)
    return model.base_model


def convert_to_legacy_wavlm(directory, shard_count=1):
    """Replace the safetensors in `directory` with pickled shards, with the weight names of older PyTorch releases."""
    import torch
    from safetensors.torch import load_file

    legacy_names = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
    weights = {
        re.sub("|".join(legacy_names), lambda match: legacy_names[match[0]], name): tensor.clone()
        for name, tensor in load_file(directory / "model.safetensors").items()
    }
    (directory / "model.safetensors").unlink()
    weight_map = {
        name: f"pytorch_model-{index % shard_count}-of-{shard_count}.bin" for index, name in enumerate(weights)
    }
    for file_name in set(weight_map.values()):
        shard_weights = {name: tensor for name, tensor in weights.items() if weight_map[name] == file_name}
        torch.save(shard_weights, directory / (file_name if shard_count > 1 else "pytorch_model.bin"))
    if shard_count > 1:
        (directory / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
