import os

import numpy as np
import pytest

from qapref.config.features import FeatureSet
from qapref.features.frame_store import FrameStore
from qapref.features.ragged_frames import pack_frames_as_float16
from qapref.features.vector_store import MissingVectorsError

EGEMAPS = FeatureSet(opensmile="egemaps", frames=True)
RNG = np.random.default_rng(0)
CLIPS = [np.float32(RNG.normal(size=(length, 4)) * [1e-9, 1, 1e13, 0]) for length in (1, 30, 7, 12)]


def test_frames_are_mapped_without_holding_files_open(tmp_path):
    for key, clip in zip("abcd", CLIPS, strict=True):
        FrameStore(tmp_path, EGEMAPS).add([key, key * 2], [clip, -clip])
    FrameStore(tmp_path, EGEMAPS).read("a")
    descriptor_count = len(os.listdir("/dev/fd"))  # noqa: PTH208
    packed_clips = FrameStore(tmp_path, EGEMAPS).read(["d", "bb", "a", "d"])
    assert len(os.listdir("/dev/fd")) == descriptor_count  # noqa: PTH208
    assert not any(packed.flags.writeable for packed in packed_clips)
    for packed, clip in zip(packed_clips, [CLIPS[3], -CLIPS[1], CLIPS[0], CLIPS[3]], strict=True):
        assert (packed == pack_frames_as_float16(clip)).all()


@pytest.mark.parametrize("corrupt", [lambda content: None, lambda content: b"", lambda content: content[::-1]])
def test_frames_that_are_lost_or_damaged_count_as_missing(tmp_path, corrupt):
    FrameStore(tmp_path, EGEMAPS).add(["a", "b"], CLIPS[:2])
    (path,) = tmp_path.glob("*/*.float16")
    FrameStore(tmp_path, EGEMAPS).add(["c"], CLIPS[2:3])
    content = corrupt(path.read_bytes())
    if content is None:
        path.unlink()
    else:
        path.write_bytes(content)
    with pytest.raises(MissingVectorsError, match="the frames of 2 clips"):
        FrameStore(tmp_path, EGEMAPS).read("abc")
    store = FrameStore(tmp_path, EGEMAPS)
    assert store.find_missing_keys("abc") == ["a", "b"]
    store.add(["a", "b"], CLIPS[:2])
    assert list(map(len, store.read("abc"))) == [2, 31, 8]
