import numpy as np
import pytest
from support.gpu import parametrize_devices
from support.synthetic_frames import flatten_weights, make_ordered_clips, train_on_frames

from qapref.features.ragged_frames import RaggedFrames
from qapref.models.mlp import Mlp

CLIPS, RATINGS = make_ordered_clips()
FRAMES, VECTORS = RaggedFrames.from_arrays([CLIPS]), np.float32([clip[:8].ravel() for clip in CLIPS])
RECURRENT = {"model": "recurrent", "hidden": 4, "epochs": 5}


def interrupt_in_epoch_4(state):
    if state.startswith("epoch 4, step 2"):
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("inputs", "method"),
    [
        (FRAMES, RECURRENT),
        (FRAMES, RECURRENT | {"sampling": "pairs", "pairs": 64, "fixed_pairs": True}),
        (VECTORS, {"loss": "ccc", "hidden": 8, "epochs": 9, "patience": 4, "learning_rate": 0.3}),
    ],
    ids=["recurrent", "pairs", "mlp"],
)
@parametrize_devices
def test_a_killed_job_resumes_from_its_last_epoch_with_the_same_result(inputs, method, device, tmp_path, monkeypatch):
    method = method | {"device": device}
    monkeypatch.setattr(Mlp, "checkpoint_seconds", 0)
    with pytest.raises(KeyboardInterrupt):
        train_on_frames(inputs, RATINGS, method, interrupt_in_epoch_4, checkpoint_directory=tmp_path)
    notes = []
    resumed = train_on_frames(
        inputs, RATINGS, method, notes.append, log_note=notes.append, checkpoint_directory=tmp_path
    )
    assert notes[0] == "resuming after epoch 3" and notes[1].startswith("epoch 4, step 1")
    finished = train_on_frames(inputs, RATINGS, method, checkpoint_directory=tmp_path)
    uninterrupted = train_on_frames(inputs, RATINGS, method)
    for result in (resumed, finished):
        assert (flatten_weights(result) == flatten_weights(uninterrupted)).all()
        assert result.curves.equals(uninterrupted.curves) and result.scores.equals(uninterrupted.scores)


def test_a_damaged_checkpoint_is_ignored(tmp_path):
    uninterrupted = train_on_frames(FRAMES, RATINGS, RECURRENT, checkpoint_directory=tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert train_on_frames(FRAMES, RATINGS, RECURRENT, checkpoint_directory=tmp_path).curves.equals(
        uninterrupted.curves
    )
