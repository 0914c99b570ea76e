"""The transfers that a training step would make to a GPU, recorded on torch's `meta` device, which has no values."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.corpus_factories import make_corpus
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from qapref.config.methods import LabelSettings, Training
from qapref.labels.dispatch import build_pairs
from qapref.models import batching
from qapref.training import loop
from qapref.training.eta import EtaReporter
from qapref.training.hyperparameters import Hyperparameters, create_loss_function
from qapref.training.partition import Partition
from qapref.training.train_method import _iter_attribute_samplers

RNG, META = np.random.default_rng(0), torch.device("meta")
RATINGS, MATRIX = RNG.integers(1, 8, (200, 3)).astype(float), RNG.standard_normal((200, 10), np.float32)
CORPUS = make_corpus(RATINGS)


class TransferRecorder(TorchDispatchMode):
    """Records the operations that would block the CPU, and the size of each asynchronous copy."""

    def __init__(self):
        super().__init__()
        self.blocking_operations = []
        self.async_copy_sizes = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        devices = {leaf.device.type for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor) and leaf.ndim}
        if function is torch.ops.aten._to_copy.default and devices == {"cpu"} and kwargs.get("device") == META:
            if kwargs.get("non_blocking"):
                self.async_copy_sizes.append(args[0].numel())
            else:
                self.blocking_operations.append(function)
        elif len(devices) > 1:
            self.blocking_operations.append(function)
        return function(*args, **kwargs)  # reading a value back raises


@pytest.mark.parametrize(
    ("loss", "training", "fits_on_device", "expected_max_copy_size"),
    [
        ("ranknet", {}, True, 50),
        ("ranknet", {"altered_copies": 1}, True, 50),
        ("ranknet", {"sampling": "pairs", "pairs": 100}, True, 100),
        ("ccc", {}, True, 50),
        ("ranknet", {}, False, 500),
    ],
)
def test_a_step_never_blocks_on_the_device_and_copies_only_its_rows(
    monkeypatch, loss, training, fits_on_device, expected_max_copy_size
):
    monkeypatch.setattr(batching, "get_available_device_bytes", lambda _: MATRIX.nbytes - (not fits_on_device))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # `meta` has no autocast
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _: False)
    monkeypatch.setattr(loop.Optimizer, "step", lambda *_: None)  # nor its fused kernel
    settings = Training(hidden=4, batch=50, device="cpu", precision="float32", **training).model_dump()
    hyperparameters = replace(Hyperparameters.resolve(settings, 200, 10), device=META)
    groups = [np.arange(200)]
    partition = Partition(MATRIX, {"arousal": RATINGS.mean(1)}, groups, groups, [MATRIX] * settings["altered_copies"])
    pairs = {"arousal": build_pairs(CORPUS, "arousal", LabelSettings(), CORPUS.clips["clip"])}
    ((attributes, sampler),) = _iter_attribute_samplers(
        partition, pairs if loss == "ranknet" else None, hyperparameters, 0
    )
    trainer = loop.Trainer(
        attributes, sampler, create_loss_function(loss, settings), partition, partition, hyperparameters, 0
    )
    with TransferRecorder() as recorder:
        trainer._train_epoch([0], EtaReporter(1, 1, 1, print), lambda _: None)
    assert not recorder.blocking_operations and max(recorder.async_copy_sizes) == expected_max_copy_size
