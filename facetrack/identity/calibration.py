"""Adaptation of the similarity to one video.

Lighting, resolution and make-up make the people of a video resemble each other. Faces that share a frame are different
people, so the cross-covariance of their embeddings estimates the directions in which strangers agree. The covariance
between the views of one track estimates those in which one person varies. Whitening with their sum suppresses both.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from facetrack.identity.vectors import Vectors

PRIOR_WEIGHT = 10.0
"""The weight of the prior that strangers are uncorrelated, in negative pairs of unit weight."""
WITHIN_TRACK_WEIGHT = 0.3
RIDGE = 3.0
"""The regularization, as a multiple of 1 / dimension. Lower values suppress more directions and also more signal."""
BLOCK_SIZE = 8192


def compute_whitening(
    track_vectors: Vectors, weights: NDArray[Any], negative_pairs: NDArray[np.intp], view_residuals: Vectors
) -> Vectors:
    """Return the matrix by which embeddings are multiplied before they are compared.

    `track_vectors` are unit vectors with these `weights`, `negative_pairs` [N, 2] indexes tracks that share a frame,
    and `view_residuals` are the differences between views and the mean of their track.
    """
    dimension = track_vectors.shape[1]
    # A short video spans few dimensions, and an eigendecomposition of all of them would cost more than its analysis.
    basis = np.linalg.qr(np.concatenate((track_vectors, view_residuals)).T).Q
    weighted, residuals = track_vectors @ basis * np.sqrt(weights, dtype=np.float32)[:, None], view_residuals @ basis
    cross = np.zeros((basis.shape[1],) * 2)
    for start in range(0, len(negative_pairs), BLOCK_SIZE):
        first, second = negative_pairs[start : start + BLOCK_SIZE].T
        cross += weighted[first].T @ weighted[second]
    total_weight = np.sqrt(weights[negative_pairs].prod(axis=1)).sum() + PRIOR_WEIGHT
    values, axes = np.linalg.eigh((cross + cross.T) / (2 * total_weight))
    covariance = (axes * values.clip(0)) @ axes.T
    covariance += WITHIN_TRACK_WEIGHT * (residuals.T @ residuals) / (len(residuals) + PRIOR_WEIGHT)
    values, axes = np.linalg.eigh(covariance)
    # Gains are relative to that of a direction without variance, which is any direction outside `basis`.
    gains, axes = 1 / np.sqrt(1 + values.clip(0) * dimension / RIDGE), basis @ axes
    return np.asarray(np.identity(dimension) + (axes * (gains - 1)) @ axes.T, np.float32)
