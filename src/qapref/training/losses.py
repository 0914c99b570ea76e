"""Pairwise ranking losses and regression losses.

A `lead` is the winner's score minus the loser's, in any shape. Tied pairs have no label and no loss.
"""

import torch
from torch import Tensor

from qapref.errors import QaprefError


def ranknet_loss(lead: Tensor, *, sigma: float = 1.0) -> Tensor:
    """Return log(1 + exp(−σ · lead)) for each pair.

    Parthasarathy, Lotfian and Busso (2017), equation 2, with σ = 2; Parthasarathy and Busso (2018) have σ = 1.

    >>> ranknet_loss(torch.tensor([0.0, 50.0])).round(decimals=3)
    tensor([0.6930, 0.0000])
    """
    return torch.nn.functional.softplus(lead * -sigma)


def rankmargin_loss(lead: Tensor, *, alpha: float = 1.0) -> Tensor:
    """Return max(0, α − lead) for each pair. Parthasarathy and Busso (2018), section 3.2.

    >>> rankmargin_loss(torch.tensor([2.0, 0.25, -1.0])).tolist()
    [0.0, 0.75, 2.0]
    """
    return torch.relu(alpha - lead)


def ccc_loss(scores: Tensor, truth: Tensor) -> Tensor:
    """Return 1 − 2 cov(s, t) / (var s + var t + (mean s − mean t)²) along the last axis, skipping NaN truths.

    Lin's concordance correlation, the regression loss of Parthasarathy and Busso (2018), section 5.

    >>> ccc_loss(torch.tensor([1.0, 2.0, 9.0]), torch.tensor([1.0, 2.0, torch.nan])).item()
    0.0
    """
    return rowwise_ccc_loss(*_flatten_and_check_shapes(scores, truth))


def rowwise_ccc_loss(scores: Tensor, truth: Tensor) -> Tensor:
    """Return `ccc_loss` for each row of `scores` and `truth` [..., clips], broadcasting without a shape check."""
    weights = _compute_nanmean_weights(truth)
    truth = truth.nan_to_num()
    mean_score = (weights * scores).sum(-1, keepdim=True)
    mean_truth = (weights * truth).sum(-1, keepdim=True)
    scores, truth = scores - mean_score, truth - mean_truth
    denominator = (weights * (scores**2 + truth**2 + (mean_score - mean_truth) ** 2)).sum(-1)
    return 1 - 2 * (weights * scores * truth).sum(-1) / denominator.clamp(min=1e-12)


def mse_loss(scores: Tensor, truth: Tensor) -> Tensor:
    """Return the mean squared error along the last axis, skipping NaN truths. Assumed for the 2017 regression.

    >>> mse_loss(torch.tensor([1.0, 4.0, 9.0]), torch.tensor([1.0, 2.0, torch.nan])).item()
    2.0
    """
    return rowwise_mse_loss(*_flatten_and_check_shapes(scores, truth))


def rowwise_mse_loss(scores: Tensor, truth: Tensor) -> Tensor:
    """Return `mse_loss` for each row of `scores` and `truth` [..., clips], broadcasting without a shape check."""
    return (_compute_nanmean_weights(truth) * (scores - truth.nan_to_num()) ** 2).sum(-1)


def flatten_column_vector(values: Tensor) -> Tensor:
    """Return `values` of shape [clips, 1], which would broadcast silently, as [clips]. Other shapes are unchanged."""
    return values.reshape(-1) if values.ndim > 1 and values.numel() == len(values) else values


def _flatten_and_check_shapes(scores: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Flatten column vectors. Raise `QaprefError` unless the shapes then match, with the longest axis last."""
    shapes = f"{list(scores.shape)} and {list(truth.shape)}"
    scores, truth = flatten_column_vector(scores), flatten_column_vector(truth)
    if scores.shape != truth.shape or not scores.ndim or scores.shape[-1] < max(scores.shape):
        raise QaprefError(
            f"Give one score and one truth for each clip, as [clips] or [clips, 1], not shapes {shapes}. With several "
            "attributes, take the loss of each column."
        )
    return scores, truth


def _compute_nanmean_weights(truth: Tensor) -> Tensor:
    """Return weights that average over the non-NaN values along the last axis of `truth`."""
    is_rated = ~truth.isnan()
    return is_rated / is_rated.sum(-1, keepdim=True).clamp(min=1)
