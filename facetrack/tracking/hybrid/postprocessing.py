"""Conversion of tracklets to final tracks: splitting at cuts, linking, confirmation and trimming."""

from itertools import count

import numpy as np
from numpy.typing import NDArray

from facetrack.core.boxes import compute_intersection
from facetrack.core.records import FACE_DTYPE, Records, Source
from facetrack.detection.protocol import SCORE
from facetrack.tracking.hybrid.confidence import compute_track_confidence
from facetrack.tracking.hybrid.interpolation import interpolate_track
from facetrack.tracking.hybrid.linking import (
    CONFIDENT_SCORE,
    FULL_CONFIDENCE,
    MAX_GAP_S,
    detect_jump_cuts,
    link_tracklets,
)
from facetrack.tracking.presets import PresetParameters
from facetrack.tracking.tracklet import FRAME, SOURCE, TIME, Rows, Tracklet, is_located

LATENCY_S = 1.5
"""The maximum delay until a new face has been scanned and tracked backward, or a cut has been detected."""

TRIM_MARGIN, TRIM_QUANTILE = 0.04, 0.9
"""A track with low scores throughout keeps the ends that are within this margin of this quantile of its scores."""

SMALL_FACE_PX, LOW_RESOLUTION_PX = 45, 70
"""If a confident face is below the first height, tracklets below the second get `small_face_neutral_score`."""

CUT_MARGIN_S = 2.0
"""A track that ends this close to a cut is not trimmed: its face probably stays until the cut."""

LOOK_AHEAD_S = MAX_GAP_S + LATENCY_S + 2.5
LOOK_BACK_S = MAX_GAP_S + 1.5


class TrackPostprocessor:
    """Holds the tracklets of about the last 30 seconds, and deletes their rows after they are final."""

    def __init__(self, parameters: PresetParameters) -> None:
        self.tracklets: list[Tracklet] = []
        self.examined_frames: list[int] = []
        self.picture_size = 0, 0
        self._parameters = parameters
        self._track_ids = count()

    def finalize_rows(self, frames: Records, start_frame: int, stop_frame: int) -> Records:
        """As `Tracker.finalize_rows`. Except in the last batch, `frames` extends LOOK_AHEAD_S beyond `stop_frame`."""
        parameters, offset, is_last_batch = self._parameters, frames["frame"][0], stop_frame > frames["frame"][-1]
        is_examined = np.isin(frames["frame"], self.examined_frames)
        self.examined_frames = frames["frame"][is_examined].tolist()
        cuts = frames["frame"][1:][np.diff(frames["shot_id"]) > 0]
        segments = [segment for tracklet in self.tracklets for segment in _split_at_cuts(tracklet, offset, cuts)]
        shot_ids = [frames["shot_id"][int(segment.rows[0, FRAME]) - offset] for segment in segments]
        link_before_s = np.inf if is_last_batch else frames["time_s"][-1] - MAX_GAP_S - LATENCY_S
        self.tracklets = link_tracklets(segments, shot_ids, link_before_s)
        is_shot_change = np.diff(frames["shot_id"][is_examined], prepend=-1, append=-1) != 0
        boundary_frames = set(frames["frame"][is_examined][is_shot_change[1:] | is_shot_change[:-1]].tolist())
        has_small_faces = any(
            tracklet.rows[:, 3].mean() < SMALL_FACE_PX
            and compute_track_confidence(tracklet.rows, CONFIDENT_SCORE) >= FULL_CONFIDENCE
            for tracklet in self.tracklets
        )
        tracks = [np.zeros(0, FACE_DTYPE)]
        for tracklet in sorted(self.tracklets, key=lambda tracklet: tuple(tracklet.rows[0, [FRAME, 0, 1]])):
            rows, has_id = tracklet.rows, tracklet.track_id is not None
            if not has_id and not self._is_confirmed(rows, frames, has_small_faces):
                continue
            rows = self._trim_ends(rows, has_id, boundary_frames, frames["time_s"][cuts - offset])
            faces = interpolate_track(rows, frames, is_examined, parameters.padding_s)
            faces = faces[(faces["frame"] >= start_frame) & (faces["frame"] < stop_frame)]
            if len(faces):
                if tracklet.track_id is None:
                    tracklet.track_id = next(self._track_ids)
                faces["track_id"] = tracklet.track_id
                tracks.append(faces)
            if not len(faces) or faces["frame"][-1] < stop_frame - 1:
                tracklet.track_id = None
        return np.concatenate(tracks)

    def _is_confirmed(self, rows: Rows, frames: Records, has_small_faces: bool) -> bool:
        parameters, frame_duration_s = self._parameters, frames["duration_s"][int(rows[0, FRAME]) - frames["frame"][0]]
        is_expected = has_small_faces and rows[:, 3].mean() < LOW_RESOLUTION_PX
        neutral_score = parameters.small_face_neutral_score if is_expected else parameters.neutral_score
        return compute_track_confidence(rows, neutral_score, frame_duration_s) >= parameters.min_confidence

    def _trim_ends(self, rows: Rows, has_id: bool, boundary_frames: set[int], cut_times: Rows) -> Rows:
        """Remove the ends that have low scores or are partly outside the picture, unless they reach a shot boundary."""
        is_detected = rows[:, SOURCE] == Source.DETECTED
        scores = np.interp(rows[:, FRAME], rows[is_detected, FRAME], rows[is_detected, SCORE])
        is_valid_end = is_located(rows)
        is_valid_end &= scores >= min(
            self._parameters.end_score, float(np.quantile(scores[is_detected], TRIM_QUANTILE)) - TRIM_MARGIN
        )
        visible_area = compute_intersection(rows, np.array([(0, 0, *self.picture_size)]))[:, 0]
        visible_share = visible_area / (rows[:, 2] * rows[:, 3])
        min_share = min(self._parameters.end_visible_share, float(np.median(visible_share[is_valid_end])) - TRIM_MARGIN)
        is_valid_end &= visible_share >= min_share
        first, last = np.flatnonzero(rows[:, SOURCE] != Source.PREDICTED)[[0, -1]]
        start_s, end_s = rows[[first, last], TIME]
        is_valid_end[0] |= has_id
        is_valid_end[first] |= rows[first, FRAME] in boundary_frames or _has_cut(
            cut_times, start_s - CUT_MARGIN_S, start_s
        )
        is_valid_end[last] |= rows[last, FRAME] in boundary_frames or _has_cut(
            cut_times, end_s + 1e-6, end_s + CUT_MARGIN_S
        )
        return rows[is_valid_end.argmax() : len(rows) - is_valid_end[::-1].argmax()]


def _has_cut(cut_times: Rows, start_s: float, end_s: float) -> bool:
    return bool(((cut_times >= start_s) & (cut_times <= end_s)).any())


def _split_at_cuts(tracklet: Tracklet, oldest_frame: int, cuts: NDArray[np.int64]) -> list[Tracklet]:
    """Delete the rows before `oldest_frame`, and split the rest into segments that each start with a visible face."""
    tracklet.delete_rows_before(oldest_frame)
    if not len(tracklet):
        return []
    frames, jump_cuts, segments = tracklet.rows[:, FRAME], detect_jump_cuts(tracklet), []
    for cut in np.union1d(cuts[(cuts > frames[0]) & (cuts <= frames[-1])], jump_cuts):
        segments.append(tracklet.split_before(cut))
        tracklet.starts_at_cut = cut in jump_cuts
    segments.append(tracklet)
    for segment in segments:
        segment.rows = segment.rows[np.maximum.accumulate(segment.rows[:, SOURCE] != Source.PREDICTED)]
    return [segment for segment in segments if Source.DETECTED in segment.rows[:, SOURCE]]
