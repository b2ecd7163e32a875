import numpy as np
import pytest

from facetrack.identity.calibration import PRIOR_WEIGHT, RIDGE, WITHIN_TRACK_WEIGHT, compute_whitening
from facetrack.identity.vectors import normalize_vectors

DIMENSION = 32


@pytest.mark.parametrize(("track_count", "residual_count"), [(1, 0), (1, 3), (5, 8), (40, 100)])
def test_whitening_inverts_the_regularized_covariance(track_count, residual_count):
    rng = np.random.default_rng(track_count)
    vectors = normalize_vectors(rng.normal(0.3, 1, (track_count, DIMENSION)).astype(np.float32))
    residuals = rng.normal(0, 0.2, (residual_count, DIMENSION)).astype(np.float32)
    pairs = np.column_stack(np.triu_indices(track_count, 1))
    cross = vectors[pairs[:, 0]].T @ vectors[pairs[:, 1]] / (len(pairs) + PRIOR_WEIGHT)
    values, axes = np.linalg.eigh((cross + cross.T) / 2)
    covariance = (axes * values.clip(0)) @ axes.T
    covariance += WITHIN_TRACK_WEIGHT * residuals.T @ residuals / (residual_count + PRIOR_WEIGHT)
    regularized = np.identity(DIMENSION) + covariance * DIMENSION / RIDGE

    whitening = compute_whitening(vectors, np.ones(track_count), pairs, residuals)

    np.testing.assert_allclose(whitening.T @ regularized @ whitening, np.identity(DIMENSION), atol=1e-4)
