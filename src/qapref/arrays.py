"""Conversion of lists, series and tensors to arrays without importing torch, and length bucketing."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike


def to_array(values: Any, dtype: DTypeLike | None = None) -> np.ndarray:
    """Return `values` as a numpy array of `dtype`.

    They may be a tensor, or a list of tensors, that is on a GPU, requires gradients or has a dtype that numpy lacks.
    """
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        values = (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    elif isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = [to_array(value) for value in values]
    return np.asarray(values, dtype)


def to_list(values: Any) -> list:
    """Return `values` as a list of Python objects, without coercing strings and None to a common type."""
    return to_array(values).tolist() if hasattr(values, "detach") else to_array(values, object).tolist()


def bucket_by_length(lengths: np.ndarray, max_frames: int) -> list[np.ndarray]:
    """Group the indices of `lengths` into buckets, longest first, of at most `max_frames` frames after padding.

    Each length is over half of its bucket's maximum. A length over `max_frames` gets a bucket to itself.

    >>> [bucket.tolist() for bucket in bucket_by_length(np.array([10, 90, 40, 10, 35, 200]), 100)]
    [[5], [1], [2, 4], [0, 3]]
    """
    remaining_indices = np.argsort(-lengths, kind="stable")
    buckets = []
    while len(remaining_indices):
        max_length = lengths[remaining_indices[0]]
        candidate_lengths = lengths[remaining_indices[: max(max_frames // max_length, 1)]]
        bucket, remaining_indices = np.split(remaining_indices, [np.count_nonzero(2 * candidate_lengths > max_length)])
        buckets.append(bucket)
    return buckets
