import subprocess
import sys

import numpy as np
import polars as pl

from qapref.config.features import FeatureSet
from qapref.features.matrix import read_feature_matrix
from qapref.features.vector_store import VectorStore


def test_columns_follow_the_feature_set_order_and_rows_the_clip_order(tmp_path):
    (tmp_path / "face.csv").write_text("file,smile\na.wav,10\nb.wav,20\n")
    is13, face = FeatureSet(opensmile="is13"), FeatureSet(table=tmp_path / "face.csv")
    VectorStore(tmp_path, is13).add(["ka", "kb"], np.array([[1, 2], [3, 4]]))
    clips = pl.DataFrame({"source": "mine", "clip": ["b.wav", "a.wav"], "key": ["kb", "ka"]})
    matrix = read_feature_matrix((face, is13), clips, tmp_path)
    assert matrix.dtype == np.float32
    assert matrix.tolist() == [[20, 3, 4], [10, 1, 2]]
    assert read_feature_matrix((face,), clips.drop("key"), tmp_path / "nowhere").tolist() == [[20], [10]]


def test_reading_vectors_loads_no_extractor():
    script = "import sys, qapref.features.matrix; print({'torch', 'opensmile', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
