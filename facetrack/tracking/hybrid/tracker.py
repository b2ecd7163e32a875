"""The hybrid method's per-frame loop: predict, detect in windows, run KCF, scan, and track new faces backward."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import count, pairwise

from facetrack.core.boxes import is_same_face
from facetrack.core.records import Records
from facetrack.core.timing import StageTimer
from facetrack.detection.protocol import SCORE, VideoDetector
from facetrack.settings import Settings
from facetrack.tracking.hybrid.active_track import KCF_MIN_SCORE, ActiveTrack, Face
from facetrack.tracking.hybrid.association import detect_in_windows, is_unassigned, search_locally, update_tracks
from facetrack.tracking.hybrid.confidence import adjust_threshold
from facetrack.tracking.hybrid.postprocessing import TrackPostprocessor
from facetrack.tracking.hybrid.scan_scheduler import Candidate, ScanScheduler
from facetrack.tracking.presets import PRESETS
from facetrack.tracking.protocol import FrameContext

MAX_MISS_S = 0.25
"""A face that is missed for at most this long continues its tracklet. Only linking can bridge a longer gap."""

SEARCH_DURATION_S, SEARCH_MIN_TRACK_SCORE = 0.2, 0.67
"""A track that has had this score gets a local search at its first miss, and an erratic one for this long."""

LOST_INTERVAL_S, LOST_TIMEOUT_S = 0.2, 3.0
"""After `MAX_MISS_S`, KCF and the detector search for a face at this interval, until this timeout."""

PREDICTION_TIMEOUT_S = 1.0
"""The timeout once KCF has failed, and the detector searches at the Kalman filter's prediction."""

RECOVERY_MIN_SCORE = 0.95
"""A lost track that is erratic or rolled and has had this score is also searched for around its last detection."""

ORIENTATION_SCORE_MARGIN = 0.1
"""A rotated candidate replaces a weak upright track if its scan score is higher by this much."""

MAX_UNSCANNED_SHOT_END_S = 0.1
"""The frame before a sudden change is scanned unless the last scan is this recent, so that a shot gets two scans."""

STABLE_INTERVAL_FACTOR = 3.2
"""While all tracks are stable, the preset's `detection_interval_s` is multiplied by this."""

BUFFER_DURATION_S = 0.75
MAX_BUFFER_BYTES = 200_000_000
"""A new face is tracked backward this far, or to the last complete scan. More keeps more decoded frames in memory."""


def _is_recoverable(track: ActiveTrack) -> bool:
    timeout_s = LOST_TIMEOUT_S if track.can_use_kcf else PREDICTION_TIMEOUT_S
    return track.max_score >= KCF_MIN_SCORE and track.lost_s < timeout_s


class HybridTracker:
    def __init__(self, detector: VideoDetector, settings: Settings, timer: StageTimer) -> None:
        self._detector, self._timer = detector, timer
        self._parameters = PRESETS[settings.preset]
        self._postprocessor = TrackPostprocessor(self._parameters)
        self._scheduler = ScanScheduler(detector, settings)
        self._tracks: list[ActiveTrack] = []
        self._tracklet_ids = count()
        self._frames: deque[FrameContext] = deque()
        self._skipped_frame: FrameContext | None = None
        self._examined_s = self._lost_search_s = -math.inf

    def process_frame(self, frame: FrameContext, is_sudden_change: bool) -> int:
        is_scan_due = is_sudden_change or self._scheduler.is_scan_due(frame.time_s)
        if not is_scan_due and self._can_skip_frame(frame.time_s - self._examined_s):
            self._skipped_frame = frame
            return self._frames[0].index
        if is_sudden_change and self._examined_s - self._scheduler.scan_s > MAX_UNSCANNED_SHOT_END_S:
            self._scan_last_frame(is_complete=False)
        self._skipped_frame, self._examined_s = None, frame.time_s
        self._postprocessor.examined_frames.append(frame.index)
        self._postprocessor.picture_size = frame.picture.width, frame.picture.height
        live_tracks, lost_tracks = self._predict_tracks(frame)
        missed_tracks = self._detect_tracks(frame, live_tracks, self._frames[-1] if self._frames else None)
        self._timer.record_stage("windows")
        candidates = []
        if missed_tracks or lost_tracks:
            candidates = self._run_kcf(frame, missed_tracks, lost_tracks)
            self._timer.record_stage("track")
        is_buffer_full = self._buffer_frame(frame)
        if is_buffer_full or is_scan_due:
            self._scan_last_frame(is_buffer_full or is_sudden_change, candidates)
        elif candidates:
            self._start_tracks(frame, candidates)
        return self._frames[0].index

    def finalize_rows(self, frames: Records, start_frame: int, stop_frame: int) -> Records:
        is_last_batch = stop_frame > frames["frame"][-1]
        if is_last_batch and self._skipped_frame:  # Interpolation needs an examined frame at the end.
            self.process_frame(self._skipped_frame, is_sudden_change=True)
        if is_last_batch and self._scheduler.complete_scan_s < self._examined_s:  # No later scan covers these frames.
            self._scan_last_frame(is_complete=True)
        return self._postprocessor.finalize_rows(frames, start_frame, stop_frame)

    def _scan_last_frame(self, is_complete: bool, extra_candidates: Sequence[Candidate] = ()) -> None:
        frame = self._frames[-1]
        candidates = self._scheduler.scan_frame(frame, self._tracks, is_complete)
        self._timer.record_stage("scan")
        self._start_tracks(frame, [*extra_candidates, *candidates])
        candidates = self._scheduler.search_orientations(frame, self._tracks)
        self._timer.record_stage("scan")
        for face, _ in candidates:
            self._delete_misoriented_tracks(face)
        self._start_tracks(frame, candidates)

    def _delete_misoriented_tracks(self, face: Face) -> None:
        """Undo the buffered part of any track that is a weak upright detection of the rotated `face`."""
        for track in list(self._tracks):
            is_weak = track.max_score < KCF_MIN_SCORE and not track.scan_score > face[SCORE] - ORIENTATION_SCORE_MARGIN
            if is_weak and is_same_face(face, track.face):
                self._tracks.remove(track)
                own_boxes = track.tracklet.rows[:, :4].tolist()
                track.tracklet.truncate_rows(self._frames[0].index)
                for frame in self._frames:
                    frame.boxes = [box for box in frame.boxes if box[:4] not in own_boxes]

    def _can_skip_frame(self, elapsed_s: float) -> bool:
        interval_s = self._parameters.detection_interval_s
        if elapsed_s >= STABLE_INTERVAL_FACTOR * interval_s:
            return False
        return elapsed_s < interval_s or all(track.is_stable for track in self._tracks if track.lost_s <= MAX_MISS_S)

    def _predict_tracks(self, frame: FrameContext) -> tuple[list[ActiveTrack], list[ActiveTrack]]:
        """Advance every track, delete the expired ones, and return the live and the lost tracks."""
        live_tracks, lost_tracks = [], []
        for track in self._tracks:
            track.predict_position(frame.time_s)
            if not track.is_inside(frame.picture):
                continue
            if track.lost_s <= MAX_MISS_S or track.located_frame is self._frames[-1]:
                live_tracks.append(track)
            elif _is_recoverable(track) and is_unassigned(self._frames[-1], track.predicted_box):
                lost_tracks.append(track)
        self._tracks = live_tracks + lost_tracks
        return live_tracks, lost_tracks

    def _detect_tracks(
        self, frame: FrameContext, tracks: list[ActiveTrack], previous_frame: FrameContext | None
    ) -> list[ActiveTrack]:
        """Detect in each track's window, then around it after a first miss. Return the tracks without a match."""
        if interval_s := self._parameters.unchanged_interval_s:
            tracks = [
                track
                for track in tracks
                if track.located_frame is not previous_frame or not track.skip_detection(frame, interval_s)
            ]
        missed_tracks = update_tracks(self._detector, frame, tracks, self._parameters)
        for track in missed_tracks:
            is_first_miss = track.located_frame is previous_frame
            is_search_due = is_first_miss or (track.is_erratic and track.lost_s <= SEARCH_DURATION_S)
            if is_search_due and track.max_score >= SEARCH_MIN_TRACK_SCORE:
                search_locally(self._detector, frame, track)
        return [track for track in missed_tracks if track.detection_frame is not frame]

    def _run_kcf(
        self, frame: FrameContext, missed_tracks: list[ActiveTrack], lost_tracks: list[ActiveTrack]
    ) -> list[Candidate]:
        """Locate undetected faces with KCF, and return candidates for new tracklets of `lost_tracks`."""
        if frame.time_s - self._lost_search_s < LOST_INTERVAL_S - 1e-3:
            lost_tracks = []
        elif lost_tracks:
            self._lost_search_s = frame.time_s
        for track in missed_tracks + lost_tracks:
            if track.can_use_kcf:
                track.track_with_kcf(frame)
        candidates = [Candidate([*track.predicted_box, math.nan], track.window_angle) for track in lost_tracks]
        for track in lost_tracks:
            if (
                self._parameters.recovers_erratic_faces
                and (track.is_erratic or track.window_angle)
                and track.max_score >= RECOVERY_MIN_SCORE
                and track.lost_s < PREDICTION_TIMEOUT_S
            ):
                candidates += self._scheduler.search_last_position(frame, track)
        return candidates

    def _buffer_frame(self, frame: FrameContext) -> bool:
        """Keep `frame` for backward tracking. Return whether the last complete scan's frame has been evicted."""
        self._frames.append(frame)
        capacity = max(MAX_BUFFER_BYTES // frame.picture.size_bytes, 2)
        oldest_s = min(frame.time_s - BUFFER_DURATION_S, self._scheduler.complete_scan_s)
        while len(self._frames) > capacity or (len(self._frames) > 2 and self._frames[0].time_s < oldest_s):
            del self._frames.popleft().picture  # A lost track can reference the frame for seconds.
        return self._frames[0].time_s > self._scheduler.complete_scan_s

    def _start_tracks(self, frame: FrameContext, candidates: Sequence[Candidate]) -> None:
        """Start a track for each candidate that its window confirms. Postprocessing removes the false ones."""
        candidates = [candidate for candidate in candidates if is_unassigned(frame, candidate.face)]
        boxes, angles = [candidate.face for candidate in candidates], [candidate.angle for candidate in candidates]
        pairs = list(zip(candidates, detect_in_windows(self._detector, frame, boxes, angles), strict=True))
        new_tracks = []
        for candidate, face in sorted(pairs, key=lambda pair: -pair[1][SCORE]):
            min_score = adjust_threshold(
                self._parameters.start_score, candidate.face[SCORE], face[3], self._parameters.detailed_face_logit
            )
            if face[SCORE] >= min_score and is_unassigned(frame, face):
                track = ActiveTrack(frame, face, next(self._tracklet_ids), candidate.angle)
                track.record_detection()
                # The window of a weak candidate on a part of the face can score above that of the whole face.
                scan_scores = [
                    other.face[SCORE]
                    for other, other_face in pairs
                    if other is not candidate and other.angle == candidate.angle
                    if other_face[SCORE] >= min_score and is_same_face(other_face, face)
                ]
                track.record_scan_score(max([candidate.face[SCORE], *scan_scores]))
                new_tracks.append(track)
                self._scheduler.record_new_face(frame, face)
                self._postprocessor.tracklets.append(track.tracklet)
            elif face[SCORE] < min_score / 4:
                self._scheduler.record_rejection(frame, candidate.face)
        self._tracks += new_tracks
        self._track_backward(new_tracks)
        self._timer.record_stage("windows")

    def _track_backward(self, new_tracks: list[ActiveTrack]) -> None:
        """Extend `new_tracks` through the buffered frames, to where each face appeared."""
        backward_tracks = [
            ActiveTrack(track.detection_frame, track.face, track.tracklet.tracklet_id, track.window_angle)
            for track in new_tracks
        ]
        for track, backward_track in zip(new_tracks, backward_tracks, strict=True):
            backward_track.scan_score = track.scan_score
        tracks = backward_tracks
        for later_frame, frame in pairwise(reversed(self._frames)):
            if not tracks:
                break
            for track in tracks:
                track.predict_position(frame.time_s)
            tracks = [
                track
                for track in tracks
                if track.is_inside(frame.picture) and is_unassigned(frame, track.predicted_box)
            ]
            missed_tracks = self._detect_tracks(frame, tracks, later_frame)
            tracks = [track for track in tracks if track not in missed_tracks or track.lost_s < MAX_MISS_S / 2]
        for track, backward_track in zip(new_tracks, backward_tracks, strict=True):
            backward_track.tracklet.rows = backward_track.tracklet.rows[::-1]
            backward_track.tracklet.color_samples.reverse()
            track.tracklet.prepend(backward_track.tracklet)
            track.max_score = backward_track.max_score
            if len(backward_track.tracklet) > 1:
                track.motion.vx, track.motion.vy = -backward_track.motion.vx, -backward_track.motion.vy
