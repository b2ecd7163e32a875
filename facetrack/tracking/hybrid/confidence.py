"""The confidence that a tracklet is a face. Repeated weak detections accumulate; a single one must be very strong."""

import math

import numpy as np

from facetrack.core.boxes import compute_centers
from facetrack.core.records import Source
from facetrack.detection.protocol import SCORE
from facetrack.tracking.tracklet import SCAN_SCORE, SIMILARITY, SOURCE, TIME, Rows

NEUTRAL_SCAN_SCORE, SCAN_WEIGHT = 0.3, 8.0
"""The mean scan score that leaves the confidence unchanged, and its weight relative to the window's logit."""

LARGE_FACE_RANGE_PX, LARGE_NEUTRAL_SCAN_SCORE = (70, 180), 0.55
"""The neutral scan score rises to this over this range of heights, because real large faces score high."""

DETAILED_FACE_RANGE_PX = 40, 55
"""Window thresholds rise over this range of heights. Only a smaller face scores low for lack of detail."""

INDEPENDENT_INTERVAL_S, INDEPENDENT_CHANGE = 0.1, 0.05
"""Detections are independent after this time and this change of patch or position: a static picture repeats errors."""

SINGLE_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 0.1, 12
"""The effective sample count of a single detection, or its frame's seconds if more, and the limit for a tracklet."""


def compute_track_confidence(rows: Rows, neutral_score: float, frame_duration_s: float = 0) -> float:
    """Return the logit of a typical detection relative to `neutral_score`, times the root of the sample count."""
    detections = rows[rows[:, SOURCE] == Source.DETECTED]
    score = np.sort(detections[:, SCORE])[len(detections) * 2 // 3].clip(0.005, 0.995)
    scan_scores = rows[~np.isnan(rows[:, SCAN_SCORE]), SCAN_SCORE]
    score_range = NEUTRAL_SCAN_SCORE, LARGE_NEUTRAL_SCAN_SCORE
    neutral_scan_score = np.interp(detections[:, 3].mean(), LARGE_FACE_RANGE_PX, score_range)
    scan_term = SCAN_WEIGHT * (scan_scores.mean() - neutral_scan_score if len(scan_scores) else 0)
    logit = _compute_logit(score) - _compute_logit(neutral_score) + scan_term
    intervals = np.minimum(np.diff(detections[:, TIME]) / INDEPENDENT_INTERVAL_S, 1)
    displacements = np.linalg.norm(np.diff(compute_centers(detections), axis=0), axis=1) / detections[1:, 3]
    changes = np.fmax(1 - detections[1:, SIMILARITY], displacements) / INDEPENDENT_CHANGE
    sample_count = (
        min(intervals.sum() + max(SINGLE_SAMPLE_COUNT, frame_duration_s), 1) + np.minimum(intervals, changes).sum()
    )
    return float(logit * np.sqrt(min(sample_count, MAX_SAMPLE_COUNT)))


def adjust_threshold(threshold: float, scan_score: float, height_px: float, detailed_face_logit: float) -> float:
    """Return the window score that a face needs: lower after a high `scan_score`, and higher for a detailed face."""
    min_px, max_px = DETAILED_FACE_RANGE_PX
    logit = _compute_logit(threshold) + detailed_face_logit * min(max((height_px - min_px) / (max_px - min_px), 0), 1)
    if scan_score > NEUTRAL_SCAN_SCORE:
        logit -= SCAN_WEIGHT * (scan_score - NEUTRAL_SCAN_SCORE)
    return 1 / (1 + math.exp(-logit))


def _compute_logit(score: float) -> float:
    return math.log(score / (1 - score))
