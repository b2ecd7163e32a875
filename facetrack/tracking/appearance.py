"""Appearance of a face: image quality, patch similarity between frames, and a color descriptor for longer gaps."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from facetrack.core.boxes import clip_boxes
from facetrack.video.picture import Picture, Pixels, Plane

PATCH_PX = 32
MAX_SHIFT_PX = 2
MIN_CONTRAST = 1.5
"""A patch whose standard deviation is below this many gray levels counts as uniform."""

SHARPNESS_SCALE = 160
"""Scales sharpness so that a face with a Gaussian blur of 2% of its height is below 100, and a sharp one above."""

type ColorDescriptor = NDArray[np.float32]


def extract_patch(picture: Picture, box: Sequence[float]) -> Pixels:
    """Resample the luma inside `box` to a square of `PATCH_PX`."""
    patch = np.empty((PATCH_PX, PATCH_PX), np.uint8)
    picture.crop_plane(0, box[0], box[1], box[2], box[3], patch)
    return patch


def measure_quality(picture: Picture, box: Sequence[float], patch: Pixels | None = None) -> tuple[float, float]:
    """Return the sharpness and brightness (mean luma) of `box`, whose patch is `patch`.

    Sharpness is the variance of the patch's Laplacian relative to the patch's variance, so gain and offset cancel.
    Only the part inside the picture counts: the black border would add a sharp edge and lower the brightness.
    """
    if _touches_border(picture, box):
        inner = clip_boxes(np.array([box[:4]]) - (1, 1, 0, 0), picture.width - 2, picture.height - 2)[0] + (1, 1, 0, 0)
        patch = extract_patch(picture, inner.tolist())
    elif patch is None:
        patch = extract_patch(picture, box)
    mean, std = _compute_statistics(patch)
    _, laplacian_std = _compute_statistics(cv2.Laplacian(patch, cv2.CV_16S))
    return SHARPNESS_SCALE * (laplacian_std / max(std, MIN_CONTRAST)) ** 2, mean


def compute_similarity(a: Pixels, b: Pixels) -> float:
    """Return the correlation coefficient of two patches. It is 1 for two uniform patches."""
    (mean_a, std_a), (mean_b, std_b) = _compute_statistics(a), _compute_statistics(b)
    difference_variance = cv2.norm(a, b, cv2.NORM_L2SQR) / a.size - (mean_a - mean_b) ** 2
    covariance = (std_a**2 + std_b**2 - difference_variance) / 2
    uniformity = max(MIN_CONTRAST - std_a, 0) * max(MIN_CONTRAST - std_b, 0)
    return float((covariance + uniformity) / (max(std_a, MIN_CONTRAST) * max(std_b, MIN_CONTRAST)))


def contains_patch(picture: Picture, box: Sequence[float], patch: Pixels, min_similarity: float) -> bool:
    """Return whether `patch` has this correlation with the picture at `box`, shifted by up to `MAX_SHIFT_PX`."""
    x, y, width, height = box[:4]
    if _touches_border(picture, box) or _compute_statistics(patch)[1] < MIN_CONTRAST:
        return False  # Such a patch would also match after the face has gone.
    margin, region = MAX_SHIFT_PX / PATCH_PX, np.empty((PATCH_PX + 2 * MAX_SHIFT_PX,) * 2, np.uint8)
    scale = 1 + 2 * margin
    picture.crop_plane(0, x - margin * width, y - margin * height, scale * width, scale * height, region)
    # The search over shifts costs several times as much as one comparison, which is usually enough.
    if compute_similarity(region[MAX_SHIFT_PX:-MAX_SHIFT_PX, MAX_SHIFT_PX:-MAX_SHIFT_PX], patch) >= min_similarity:
        return True
    return cv2.minMaxLoc(cv2.matchTemplate(region, patch, cv2.TM_CCOEFF_NORMED))[1] >= min_similarity


def compute_color_descriptor(picture: Picture, box: Sequence[float]) -> ColorDescriptor:
    """Return the mean Y, U and V of eight horizontal bands from hair to chest; NaN for bands outside the picture."""
    x, y, width, height = box[:4]
    left, right = max(x + width / 2 - 0.4 * height, 0), min(x + width / 2 + 0.4 * height, picture.width)
    top, band_height = y - 0.25 * height, 0.35 * height
    planes = np.empty((3, 32, 8), np.uint8)
    for channel, plane in enumerate(planes):
        picture.crop_plane(channel, left, top, max(right - left, 1), 8 * band_height, plane)
    bands = (planes.reshape(3, 8, -1).sum(axis=2, dtype=np.float32) / 32).T
    bands[: max(math.ceil(-top / band_height), 0)] = np.nan
    bands[max(int((picture.height - top) / band_height), 0) :] = np.nan
    return np.asarray(bands)


def compute_color_distance(a: Sequence[ColorDescriptor], b: Sequence[ColorDescriptor]) -> float:
    """Return the minimum distance between `a` and `b` in gray levels, or NaN if no pair has a band in common."""
    differences = np.abs(_normalize_gain(a)[:, None] - _normalize_gain(b)) @ np.array([1 / 3, 1, 1], np.float32)
    band_counts = np.isfinite(differences).sum(axis=2)
    means = np.nansum(differences, axis=2)[band_counts > 0] / band_counts[band_counts > 0]
    return float(means.min()) if means.size else np.nan


def _touches_border(picture: Picture, box: Sequence[float]) -> bool:
    return min(box[0], box[1], picture.width - box[0] - box[2], picture.height - box[1] - box[3]) < 1


def _compute_statistics(image: Plane) -> tuple[float, float]:
    mean, std = cv2.meanStdDev(image)
    return mean.item(), std.item()


def _normalize_gain(descriptors: Sequence[ColorDescriptor]) -> ColorDescriptor:
    """Convert to log luma and chroma over luma, so that dark colors differ as much as bright ones."""
    luma, chroma = np.split(np.array(descriptors), [1], axis=2)
    return np.concatenate((100 * np.log(luma + 10), (chroma - 128) * 130 / (luma + 30)), axis=2)
