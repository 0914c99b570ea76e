"""Opens the vector store or the frame store of a feature set."""

from pathlib import Path

from qapref.config.features import FeatureSet
from qapref.features.frame_store import FrameStore
from qapref.features.vector_store import VectorStore

AnyStore = VectorStore | FrameStore


def open_feature_store(root: Path, feature_set: FeatureSet) -> AnyStore:
    return (FrameStore if feature_set.frames else VectorStore)(root, feature_set)
