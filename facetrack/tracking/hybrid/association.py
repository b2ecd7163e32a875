"""Detection in each track's window, and assignment of each detection to at most one track."""

from collections.abc import Sequence

import numpy as np

from facetrack.core.boxes import compute_center, is_same_face
from facetrack.detection.protocol import SCORE, VideoDetector
from facetrack.detection.rotation import detect_rotated_candidates
from facetrack.tracking.hybrid.active_track import ActiveTrack, Face
from facetrack.tracking.hybrid.confidence import adjust_threshold
from facetrack.tracking.presets import PresetParameters
from facetrack.tracking.protocol import FrameContext

MIN_ASSOCIATION_SCORE = 0.3
"""A detection with a lower association score is another face that has entered the track's window."""

MIN_BLOCKING_SIZE_RATIO = 0.4
"""A box below this fraction of a detection's height is not that face, even inside it. It may be a false positive."""

RECENTER_DISTANCE, RECENTER_MIN_SCORE = 0.25, 0.07
"""A detection this many face sizes from its window's center is refined again: boxes are most accurate at the center."""

SEARCH_REGION_FACES, SEARCH_MAX_CANDIDATES = 4.36, 2
"""The local search covers a square of this many face sizes, and refines this many candidates."""

SEARCH_MIN_SCORE, SEARCH_MIN_SCORE_SUM, SEARCH_MAX_SIZE_RATIO = 0.5, 1.25, 1.5
"""Its result needs this score, this sum of score and similarity, and a size within this factor of the track's."""


def detect_in_windows(
    detector: VideoDetector, frame: FrameContext, boxes: Sequence[Face], angles: Sequence[float]
) -> list[Face]:
    """Return the face in the window around each of `boxes`, rotated by its entry of `angles`."""
    if not boxes:
        return []
    faces: list[Face] = detector.refine_boxes(frame.picture, np.array(boxes, np.float32), angles).tolist()
    off_center_indexes = [
        index
        for index, (box, face) in enumerate(zip(boxes, faces, strict=True))
        if face[SCORE] > RECENTER_MIN_SCORE
        and max(abs(face[i] - box[i]) for i in range(4)) > RECENTER_DISTANCE * box[3]
    ]
    if off_center_indexes:
        centered = detector.refine_boxes(
            frame.picture,
            np.array([faces[i] for i in off_center_indexes], np.float32),
            [angles[i] for i in off_center_indexes],
        )
        for index, face in zip(off_center_indexes, centered.tolist(), strict=True):
            faces[index] = face
    return faces


def update_tracks(
    detector: VideoDetector, frame: FrameContext, tracks: Sequence[ActiveTrack], parameters: PresetParameters
) -> list[ActiveTrack]:
    """Detect in the windows of all `tracks` in one batch, and return the tracks without a match."""
    faces = detect_in_windows(
        detector, frame, [track.predicted_box for track in tracks], [track.window_angle for track in tracks]
    )
    pairs = zip(tracks, faces, strict=True)
    matches = [
        track.compare_detection(frame, face)
        for track, face in pairs
        if face[SCORE]
        >= adjust_threshold(parameters.keep_score, track.scan_score, track.height, parameters.detailed_face_logit)
    ]
    for match in sorted(matches, key=lambda match: -match.association_score):
        if match.association_score > MIN_ASSOCIATION_SCORE and is_unassigned(frame, match.face):
            match.track.apply_match(frame, match)
    return [track for track in tracks if track.detection_frame is not frame]


def search_locally(detector: VideoDetector, frame: FrameContext, track: ActiveTrack) -> None:
    """Search the region around a face that may have moved out of its window."""
    side, (x, y) = SEARCH_REGION_FACES * track.size, compute_center(track.face)
    center = (x + track.motion.x) / 2, (y + track.motion.y) / 2
    detections = detect_rotated_candidates(
        detector, frame.picture, center, (side, side), track.window_angle, track.size / 2
    )

    def is_eligible(face: Face) -> bool:
        return 1 / SEARCH_MAX_SIZE_RATIO < face[3] / track.height < SEARCH_MAX_SIZE_RATIO and is_unassigned(frame, face)

    candidates = list(filter(is_eligible, detections))[:SEARCH_MAX_CANDIDATES]
    faces = detect_in_windows(detector, frame, candidates, [track.window_angle] * len(candidates))
    faces = [face for face in faces if face[SCORE] >= SEARCH_MIN_SCORE and is_eligible(face)]
    matches = [track.compare_detection(frame, face) for face in faces]
    if matches := [match for match in matches if match.similarity + match.face[SCORE] > SEARCH_MIN_SCORE_SUM]:
        track.apply_match(frame, max(matches, key=lambda match: match.association_score))


def is_covered_by(face: Face, box: Face) -> bool:
    return is_same_face(face, box) and box[3] > MIN_BLOCKING_SIZE_RATIO * face[3]


def is_unassigned(frame: FrameContext, face: Face) -> bool:
    """Return whether no track has located `face` in `frame`."""
    return not any(is_covered_by(face, box) for box in frame.boxes)
