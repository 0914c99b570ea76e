"""τ on an unseen corpus under each distortion, for `builtin`'s settings with and without data augmentation.

It trains on CREMA-D in ./results, where the vectors stay for another run: the first takes half an hour.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml
from scipy.stats import kendalltau

import qapref
from benchmarks.measure import CREMA_D, Row, measure_command
from qapref.audio.augmentation import AUGMENTATIONS
from qapref.audio.loading import clip_to_full_scale
from qapref.features.extractor_factory import create_extractor, extract_features

STUDY = Path(__file__).resolve().parents[1] / "config/builtin-checks/from-crema-d.yaml"
ATTRIBUTES = ("arousal", "valence")


def run_benchmark(work_directory: Path) -> Iterator[Row]:
    if not CREMA_D.is_dir():
        yield Row("τ under alterations", "", "", "needs ../shared/data", "", None)
        return
    rankers = [_train_ranker("from-clean-crema-d", 0), _train_ranker(STUDY.stem, 1)]
    corpus, extractor = qapref.read_corpus(STUDY, name="emodb"), create_extractor(rankers[0].features[0])
    waveforms, rng = [corpus.audio(row) for row in range(len(corpus))], np.random.default_rng(0)
    for name, augment in {"nothing": lambda waveform, _: waveform, **AUGMENTATIONS}.items():
        augmented = (clip_to_full_scale(augment(waveform, rng)) for waveform in waveforms)
        vectors = np.stack(list(extract_features(extractor, augmented)))
        baseline_taus, augmented_taus = (_compute_taus(ranker, vectors, corpus) for ranker in rankers)
        yield Row(
            f"EmoDB with {name}, τ of arousal / valence",
            "trained on clean audio: " + " / ".join(f"{tau:.3f}" for tau in baseline_taus),
            " / ".join(f"{tau:.3f}" for tau in augmented_taus),
            f"{(augmented_taus - baseline_taus).mean():+.3f}",
            "no lower",
            augmented_taus.mean() >= baseline_taus.mean(),
        )


def _compute_taus(ranker: qapref.Ranker, vectors: np.ndarray, corpus: qapref.RatedCorpus) -> np.ndarray:
    """Return Kendall's τ of each of `ATTRIBUTES`, between the scores of `vectors` and the truth of `corpus`."""
    scores = ranker.score_vectors(vectors)
    return np.array([kendalltau(scores[f"{name}_score"], corpus.truth(name)).statistic for name in ATTRIBUTES])


def _train_ranker(name: str, copy_count: int) -> qapref.Ranker:
    """Run `STUDY` as the study `name` with `copy_count` augmented copies, and return its ranker."""
    training = yaml.safe_load(STUDY.read_text())["training"] | {"altered_copies": copy_count}
    overrides = [f"study={name}", f"training={training}"]
    measure_command([sys.executable, "-m", "qapref", "run", STUDY, "--config", *overrides])
    return qapref.Ranker.load(f"results/studies/{name}/ranker")
