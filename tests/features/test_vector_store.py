import errno
import json
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qapref.config.features import FeatureSet
from qapref.errors import QaprefError
from qapref.features.vector_store import VectorStore

IS13 = FeatureSet(opensmile="is13")


def make_vectors(keys):
    return np.array([[int(key), -int(key)] for key in keys], np.float32).reshape(-1, 2)


def add_vectors(store, keys):
    store.add(keys, make_vectors(keys))


@given(st.lists(st.lists(st.integers(0, 20).map(str), max_size=6), min_size=1, max_size=4), st.randoms())
def test_reads_back_what_was_added_in_any_order(tmp_path_factory, batches, random):
    store = VectorStore(tmp_path_factory.mktemp("a [store]"), IS13)
    stored_keys = ["99"]
    for batch in [["99"], *batches]:
        add_vectors(store, batch)
        stored_keys += batch
        requested_keys = random.choices(stored_keys, k=5)
        assert np.array_equal(store.read(requested_keys), make_vectors(requested_keys))
    all_keys = [str(index) for index in range(21)]
    assert store.find_missing_keys(all_keys * 2) == [key for key in all_keys if key not in stored_keys]


def test_the_store_is_plain_parquet_with_the_feature_set_as_metadata(tmp_path):
    store = VectorStore(tmp_path, IS13)
    store.initialize(["up", "down"])
    add_vectors(store, ["1"])
    add_vectors(store, ["2"])
    assert pl.read_parquet(store.directory / "*.parquet").sort("key").rows() == [("1", [1, -1]), ("2", [2, -2])]
    assert json.loads((store.directory / "about.json").read_text()) == {"opensmile": "is13", "names": ["up", "down"]}
    assert VectorStore(tmp_path, FeatureSet(opensmile="compare2016")).find_missing_keys(["1"]) == ["1"]


def test_writers_need_no_lock(tmp_path):
    batches = [[str(start + offset) for offset in range(5)] for start in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda keys: add_vectors(VectorStore(tmp_path, IS13), keys), batches))
    keys = [str(index) for index in range(44)]
    assert np.array_equal(VectorStore(tmp_path, IS13).read(keys), make_vectors(keys))


def test_a_killed_writer_leaves_no_result_and_its_partial_file_is_removed(tmp_path):
    script = """
import os, signal, sys, pathlib, numpy
from qapref.config.features import FeatureSet
from qapref.features.vector_store import VectorStore
store = VectorStore(pathlib.Path(sys.argv[1]), FeatureSet(opensmile="is13"))
store.add(["1"], numpy.ones((1, 2)))
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
store.add(["2"], numpy.ones((1, 2)))
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -9
    store = VectorStore(tmp_path, IS13)
    assert store.find_missing_keys(["1", "2"]) == ["2"]
    [partial_file] = store.directory.glob(".*")
    store.initialize(["up", "down"])
    assert partial_file.exists()  # its writer may still be running
    os.utime(partial_file, (0, 0))
    store.initialize(["up", "down"])
    assert not partial_file.exists()


def test_a_full_disk_raises_a_user_error_and_keeps_earlier_vectors(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store = VectorStore(tmp_path, IS13)
    add_vectors(store, ["1"])
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(QaprefError, match="No space left"):
        add_vectors(store, ["2"])
    assert store.find_missing_keys(["1", "2"]) == ["2"]
    assert len(list(store.directory.iterdir())) == 1


@pytest.mark.parametrize("byte_count", [0, 100])
def test_the_clips_of_a_damaged_file_count_as_missing(tmp_path, capsys, byte_count):
    add_vectors(VectorStore(tmp_path, IS13), ["1"])
    [path] = tmp_path.glob("*/*.parquet")
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(QaprefError, match="lacks the vectors of 1 clips"):
        VectorStore(tmp_path, IS13).read(["1"])
    assert "is damaged" in capsys.readouterr().err
    add_vectors(VectorStore(tmp_path, IS13), ["1"])
    assert pl.read_parquet(path.parent / "*.parquet").height == 1


def test_reading_makes_no_second_copy(tmp_path):
    store, keys = VectorStore(tmp_path, IS13), [str(index) for index in range(2000)]
    for start in range(0, 2000, 100):
        store.add(keys[start : start + 100], np.ones((100, 1000)))
    tracemalloc.start()
    matrix = store.read(keys)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.3 * matrix.nbytes
