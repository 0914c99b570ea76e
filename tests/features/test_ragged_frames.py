import numpy as np
import polars as pl

from qapref.config.features import FeatureSet
from qapref.features.frame_store import FrameStore
from qapref.features.matrix import build_fold_inputs_and_standardizer
from qapref.features.ragged_frames import RaggedFrames, pack_frames_as_float16, unpack_frames

EGEMAPS = FeatureSet(opensmile="egemaps", frames=True)
RNG = np.random.default_rng(0)
CLIPS = [np.float32(RNG.normal(size=(length, 4)) * [1e-9, 1, 1e13, 0]) for length in (1, 30, 7, 12)]


def test_packing_keeps_three_digits_at_any_scale_in_half_the_bytes():
    for clip in CLIPS:
        np.testing.assert_allclose(unpack_frames(pack_frames_as_float16(clip)), clip, rtol=5e-4)
        assert (
            pack_frames_as_float16(clip).nbytes == clip.nbytes / 2 + 8
            and unpack_frames(pack_frames_as_float16(clip)).dtype == np.float32
        )


def test_feature_sets_are_concatenated_at_the_lower_rate_and_zero_padded():
    slow = [np.arange(length)[:, None] for length in (2, 3)]
    fast = [np.arange(length)[:, None] * 10 for length in (4, 7)]
    batch = RaggedFrames.from_arrays([fast, slow]).build_padded_batch(np.array([1, 0]))
    assert batch.tolist() == [[[10, 0], [30, 1], [50, 2]], [[10, 0], [30, 1], [0, 0]]]


def test_frames_are_standardised_by_the_train_clips_only(tmp_path):
    store = FrameStore(tmp_path, EGEMAPS)
    store.add(list("abcd"), CLIPS)
    clips = pl.DataFrame({"key": list("abcd"), "part": ["train", "train", "dev", "test"]})
    _, standardizer = build_fold_inputs_and_standardizer((EGEMAPS,), clips, tmp_path)
    train = np.vstack([unpack_frames(pack_frames_as_float16(clip)) for clip in CLIPS[:2]])
    np.testing.assert_allclose(standardizer.mean, train.mean(0, dtype=np.float64))
    batch = (
        RaggedFrames.from_packed([store.read("abcd")])
        .copy_with_standardizer(standardizer)
        .build_padded_batch(np.array([1, 3]))
    )
    np.testing.assert_allclose(batch[1, :12], standardizer.transform(CLIPS[3]), atol=2e-3)
    assert not batch[1, 12:].any()
