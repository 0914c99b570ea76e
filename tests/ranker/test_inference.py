import doctest
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support.synthetic_rankers import STORED_RANKER, make_phrase

from qapref.errors import QaprefError
from qapref.ranker.inference import Ranker


@pytest.fixture(scope="module")
def ranker():
    return Ranker.load(STORED_RANKER)


def test_format_1_still_loads_and_gives_the_scores_it_gave_when_stored(ranker):
    """The fixture has a ReLU, a sigmoid and a linear model. Never regenerate it: add another for a new format."""
    scored = ranker.score_vectors(np.cos(np.arange(2 * 88)).reshape(2, 88))
    assert scored.columns == ["arousal", "arousal_score", "valence", "valence_score"]
    expected = [97.3761, 1.7557, 21.877, -0.8349, 97.3144, 1.7462, 21.6131, -0.8648]
    assert scored.to_numpy().ravel() == pytest.approx(expected, abs=1e-3)


def test_arrays_score_as_their_files_do(ranker, tmp_path):
    samples = (np.column_stack([make_phrase(seed=1), make_phrase(seed=2)]) * 32768).astype(np.int16)
    soundfile.write(tmp_path / "a.wav", samples, 22_050)
    scored = ranker.score([tmp_path / "a.wav", samples, samples / 32768, samples.mean(axis=1) / 32768], rate=22_050)
    assert scored.to_numpy() == pytest.approx(np.tile(ranker.score(str(tmp_path / "a.wav")).to_numpy(), (4, 1)), 1e-4)
    assert ranker.score([]).shape == (0, 4)


def test_the_manuals_example(tmp_path):
    soundfile.write(tmp_path / "clip.wav", make_phrase(), 16_000)
    manual = Path(__file__).parents[2] / "docs" / "retrieval.md"
    variables = {"folder": STORED_RANKER, "clip": tmp_path / "clip.wav"}
    results = doctest.testfile(str(manual), module_relative=False, globs=variables, encoding="utf-8")
    assert results.attempted and not results.failed


@pytest.mark.parametrize(
    ("samples", "rate", "message"),
    [
        (make_phrase(), None, "needs its sampling rate"),
        (np.stack([make_phrase(), make_phrase()]), 16_000, r"\[samples, channels\]"),
        (make_phrase()[:100], 16_000, "Give one of 0.1 to 600 s"),
        (np.zeros(16_000), 16_000, "digital silence"),
        (np.concatenate([make_phrase(), [np.nan]]), 16_000, "not numbers"),
    ],
)
def test_unusable_arrays_are_refused(ranker, samples, rate, message):
    with pytest.raises(QaprefError, match=message):
        ranker.score(samples, rate)


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def make_json_editor(**changes):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("models/scaling0.safetensors", flip_last_byte, "damaged: models/scaling0.safetensors differs"),
        ("reference.safetensors", lambda path: path.unlink(), "damaged: reference.safetensors is missing"),
        ("ranker.json", lambda path: path.write_text(path.read_text()[:99]), "damaged: ranker.json cannot be read"),
        ("ranker.json", make_json_editor(study="other"), "damaged: ranker.json was changed"),
        ("ranker.json", make_json_editor(format=3, models="anything"), "format 3, which is newer"),
        ("ranker.json", lambda path: path.unlink(), "is not a ranker"),
    ],
)
def test_a_damaged_or_newer_ranker_is_refused(tmp_path, name, corrupt, message):
    corrupt(shutil.copytree(STORED_RANKER, tmp_path / "ranker") / name)
    with pytest.raises(QaprefError, match=message):
        Ranker.load(tmp_path / "ranker")
