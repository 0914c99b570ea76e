"""One ranker, trained to its best dev epoch, against the papers' recipe in plain PyTorch. Takes about 20 minutes."""

import copy
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import torch
import yaml
from scipy.stats import kendalltau

from benchmarks.measure import CREMA_D, Row, measure_call, measure_command
from benchmarks.synthetic_matrix import TrainingProblem, make_synthetic_problem
from qapref.config.label_rules import LabelSettings
from qapref.corpora.corpus import Corpus

EARLY_STOPPING_EPOCHS = 10


def train_reference_ranknet(problem: TrainingProblem, rule: str) -> np.ndarray:
    """Train the papers' two-branch RankNet on `problem` in plain PyTorch, and return its test scores.

    It samples pairs under the label `rule` with qapref's sampler, whose cost is negligible.
    """
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as qapref does; without it the baseline is slower still
    ((attribute, pairs),) = problem.build_train_pairs(LabelSettings(rule=rule)).items()
    part, truth = problem.clips["part"].to_numpy(), problem.clips["truth"].struct.field(attribute).to_numpy()
    train, dev, test = (torch.from_numpy(problem.matrix[part == name]) for name in ("train", "dev", "test"))
    nn = torch.nn
    network = nn.Sequential(
        nn.Linear(train.shape[1], 256), nn.ReLU(), nn.Dropout(0.5), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1)
    )
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-4)
    best_network, best_tau, best_epoch = network, -1.0, 0
    for epoch in range(100):
        network.train()
        sampled_pairs = pairs.sample(200_000, epoch)
        for winners, losers in zip(*(torch.from_numpy(rows).split(128) for rows in sampled_pairs[:2]), strict=True):
            optimizer.zero_grad()
            nn.functional.softplus(network(train[losers]) - network(train[winners])).mean().backward()
            optimizer.step()
        with torch.no_grad():
            tau = kendalltau(network.eval()(dev)[:, 0], truth[part == "dev"]).statistic
        if tau > best_tau:
            best_network, best_tau, best_epoch = copy.deepcopy(network), tau, epoch
        if epoch - best_epoch == EARLY_STOPPING_EPOCHS:
            break
    with torch.no_grad():
        return best_network(test)[:, 0].numpy()


def prepare_crema_d_problem(work_directory: Path, attribute: str) -> TrainingProblem:
    """Extract CREMA-D's IS13 features in `work_directory`, and return the training problem for `attribute`."""
    corpus = {"name": "crema-d", "format": "crema-d", "path": str(CREMA_D)}
    (work_directory / "one.yaml").write_text(yaml.safe_dump({"corpora": [corpus], "attributes": [attribute]}))
    measure_command([sys.executable, "-m", "qapref", "run", "one.yaml", "--until", "prepare"], cwd=work_directory)
    work = work_directory / "results/studies/one/work"
    matrix, clips = np.load(work / "matrices/is13-fold0.npy"), pl.read_parquet(work / "truth.parquet")
    return TrainingProblem(matrix, clips, Corpus.read(work_directory / "results/corpora/crema-d"))


def compare_training(name: str, problem: TrainingProblem, rule: str = "qa") -> Row:
    """Compare the CPU time and test τ of qapref and the reference RankNet on `problem`."""
    usage, training_result = measure_call(
        lambda: problem.train(rule=rule, patience=EARLY_STOPPING_EPOCHS, device="cpu")
    )
    baseline, scores = measure_call(lambda: train_reference_ranknet(problem, rule))
    test_scores = training_result.scores.filter(part="test")
    qapref_tau, baseline_tau = (
        kendalltau(candidate, test_scores["truth"]).statistic for candidate in (test_scores["score"], scores)
    )
    ratio = baseline.cpu / usage.cpu
    return Row(
        f"Train a QA ranker to its best dev epoch, {name}",
        f"{baseline.cpu:.0f} s, test τ {baseline_tau:.4f}",
        f"{usage.cpu:.1f} s, test τ {qapref_tau:.4f}",
        f"{ratio:.0f}×",
        "20×, τ no lower",
        ratio >= 20 and qapref_tau >= baseline_tau,
    )


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    if CREMA_D.is_dir():
        yield compare_training("CREMA-D anger", prepare_crema_d_problem(work_directory, "anger"))
    yield compare_training("2018 size (synthetic)", make_synthetic_problem(attribute_count=1))
