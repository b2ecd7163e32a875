"""The state of one face while it is tracked, forward or backward in time."""

import math
from itertools import batched
from typing import NamedTuple

from facetrack.core.boxes import compute_center
from facetrack.core.records import FaceObservation, Source
from facetrack.detection.protocol import LANDMARKS, SCORE
from facetrack.detection.rotation import wrap_angle
from facetrack.tracking import appearance
from facetrack.tracking.kalman import KalmanFilter
from facetrack.tracking.kcf import Kcf
from facetrack.tracking.protocol import FrameContext
from facetrack.tracking.tracklet import SCAN_SCORE, UNMEASURED, Tracklet
from facetrack.video.picture import Picture, Pixels

type Face = list[float]

# The Kalman filter's unit of length is the face size, so the same noise values suit near and far faces.
POSITION_STD = 0.04
INITIAL_SPEED_STD, MAX_STABLE_SPEED = 6.0, 2.0
PROCESS_NOISE = 4.0
"""The velocity variance that a stable face gains per second. It grows with the cube of the mean innovation."""

ERRATIC_INNOVATION = 0.12
"""A track is erratic if its mean distance from its predictions exceeds this many face sizes."""

SIZE_TIME_CONSTANT_S = 0.05
COLOR_INTERVAL_S = 0.25

MIN_UNCHANGED_SIMILARITY = 0.91
"""Detection may be skipped while the patch at the prediction has this correlation with the last detection's."""

MIN_SKIPPED_FACE_PX = 36
"""The boxes of a smaller face are noisy, so smoothing needs a detection in every frame."""

MAX_UPRIGHT_ROLL = 20.0
"""A window stays upright up to this roll in degrees, and is aligned with the face from twice this roll."""

KCF_MIN_SCORE = 0.8
"""KCF runs only for a lost track that has had a detection with this score."""

KCF_MIN_PEAK = 0.35
KCF_LEARNING_RATE, KCF_UPDATE_INTERVAL_S = 0.3, 0.09
MIN_VISIBLE_SIMILARITY = 0.75
"""KCF also follows an occluder. Its row is `tracked` only above this similarity to the last detection's patch."""

BRIEF_MISS_S, BRIEF_MISS_SIMILARITY = 0.25, 0.55
"""The threshold is lower just after a detection, when blur or a turn is a more likely cause than an occluder."""


class ActiveTrack:
    """Holds a face's motion model, size and last detection, and appends its measurements to `tracklet`."""

    def __init__(self, frame: FrameContext, face: Face, tracklet_id: int, angle: float = 0) -> None:
        self.tracklet = Tracklet(tracklet_id)
        self.width, self.height = face[2:4]
        self.motion = KalmanFilter(*compute_center(face), POSITION_STD**2, INITIAL_SPEED_STD**2)
        self.detection_frame, self.face, self.patch = frame, face, appearance.extract_patch(frame.picture, face)
        self.max_score = face[SCORE]
        self._detection_x, self._detection_y = self.motion.x, self.motion.y
        self.scan_score = math.nan
        """The face's score in the last scan that covered it."""
        self.window_angle = _compute_window_angle(face, angle)
        self._detection_angle, self._angular_velocity = self.window_angle, 0.0
        self.located_frame = frame
        """The last frame in which the face was detected, or unchanged since its detection."""
        self._time_s = frame.time_s
        self._mean_innovation = 0.0
        self._color_time_s = math.inf
        self._kcf: Kcf | None = None
        self._kcf_update_s = 0.0
        self._has_kcf_failed = False

    @property
    def size(self) -> float:
        return max(self.width, self.height)

    @property
    def lost_s(self) -> float:
        """The time since `located_frame`."""
        return abs(self._time_s - self.located_frame.time_s)

    @property
    def is_stable(self) -> bool:
        """Whether the face is detected, slow, and close to its predictions."""
        speed = math.hypot(self.motion.vx, self.motion.vy) / self.size
        return not self.lost_s and len(self.tracklet) > 2 and speed < MAX_STABLE_SPEED and not self.is_erratic

    @property
    def is_erratic(self) -> bool:
        return self._mean_innovation > ERRATIC_INNOVATION

    @property
    def can_use_kcf(self) -> bool:
        return self.max_score >= KCF_MIN_SCORE and not self._has_kcf_failed

    @property
    def predicted_box(self) -> Face:
        return [self.motion.x - self.width / 2, self.motion.y - self.height / 2, self.width, self.height]

    def is_inside(self, picture: Picture) -> bool:
        margin = self.size / 4
        return -margin < self.motion.x < picture.width + margin and -margin < self.motion.y < picture.height + margin

    def predict_position(self, time_s: float) -> None:
        noise = PROCESS_NOISE * (1 + (self._mean_innovation / POSITION_STD) ** 3)
        self.motion.predict(abs(time_s - self._time_s), noise)
        self.window_angle += (
            self._angular_velocity * abs(time_s - self._time_s) if self.lost_s < BRIEF_MISS_S / 2 else 0
        )
        self._time_s = time_s
        if self.is_erratic and self.lost_s > BRIEF_MISS_S and not self.can_use_kcf:  # Its velocity is obsolete.
            self.motion.x, self.motion.y = self._detection_x, self._detection_y

    def skip_detection(self, frame: FrameContext, interval_s: float) -> bool:
        """Record an `interpolated` row and return True, if the patch at the prediction equals the last detection's.

        All tracks are detected at each multiple of `interval_s`, so that their windows share a batch.
        """
        if self.is_erratic or self.height < MIN_SKIPPED_FACE_PX:
            return False
        if frame.time_s // interval_s != self.detection_frame.time_s // interval_s:
            return False
        box = [
            self.face[0] + self.motion.x - self._detection_x,
            self.face[1] + self.motion.y - self._detection_y,
            *self.face[2:4],
        ]
        if not appearance.contains_patch(frame.picture, box, self.patch, MIN_UNCHANGED_SIMILARITY):
            return False
        self.located_frame = frame
        frame.boxes.append(box)
        quality = math.nan, math.nan
        self.tracklet.append_row(box + UNMEASURED, quality, math.nan, frame.index, frame.time_s, Source.INTERPOLATED)
        return True

    def compare_detection(self, frame: FrameContext, face: Face) -> Match:
        patch = appearance.extract_patch(frame.picture, face)
        x, y = compute_center(face)
        center_distance = math.hypot(x - self.motion.x, y - self.motion.y) / self.size
        similarity = appearance.compute_similarity(patch, self.patch)
        return Match(self, face, patch, similarity, center_distance, abs(math.log(face[3] / self.height)))

    def apply_match(self, frame: FrameContext, match: Match) -> None:
        face, innovation = match.face, match.center_distance
        self._mean_innovation += 0.4 * (min(innovation, 0.5) - self._mean_innovation)
        # A large innovation means abrupt motion, so the measurement gets more weight than the prediction.
        variance = POSITION_STD**2 / (1 + (innovation / (4 * POSITION_STD)) ** 2) / math.sqrt(face[SCORE])
        self.motion.correct(*compute_center(face), variance)
        elapsed_s = max(abs(frame.time_s - self.detection_frame.time_s), 1e-3)
        angle = _compute_window_angle(face, self.window_angle)
        rotation = max(min(wrap_angle(angle - self._detection_angle), MAX_UPRIGHT_ROLL), -MAX_UPRIGHT_ROLL)
        self._angular_velocity = (self._angular_velocity + rotation / elapsed_s) / 2 if angle else 0
        self.window_angle = self._detection_angle = angle
        size_gain = face[SCORE] * (1 - math.exp(-elapsed_s / SIZE_TIME_CONSTANT_S))
        self.width += size_gain * (face[2] - self.width)
        self.height += size_gain * (face[3] - self.height)
        self.detection_frame, self.face, self.patch = frame, face, match.patch
        self._detection_x, self._detection_y = self.motion.x, self.motion.y
        self.located_frame = frame
        self.max_score = max(self.max_score, face[SCORE])
        self._kcf, self._has_kcf_failed = None, False
        self.record_detection(match.similarity)

    def record_detection(self, similarity: float = math.nan) -> None:
        """Append the last detection to the tracklet and to its frame's observations."""
        frame, face = self.detection_frame, self.face
        frame.boxes.append(face)
        frame.observations.append(FaceObservation(self.tracklet.tracklet_id, face, similarity))
        quality = appearance.measure_quality(frame.picture, face, self.patch)
        self.tracklet.append_row(face, quality, similarity, frame.index, frame.time_s, Source.DETECTED)
        if abs(frame.time_s - self._color_time_s) >= COLOR_INTERVAL_S:
            self.tracklet.color_samples.append((frame.index, appearance.compute_color_descriptor(frame.picture, face)))
            self._color_time_s = frame.time_s

    def record_scan_score(self, score: float) -> None:
        self.scan_score = self.tracklet.rows[-1, SCAN_SCORE] = score

    def track_with_kcf(self, frame: FrameContext) -> None:
        """Locate a face that the detector has missed. The filter is trained on demand, from the last detection."""
        if self._kcf is None:
            self._kcf = Kcf(self.detection_frame.picture, *compute_center(self.face), self.size)
            self._kcf_update_s = self.detection_frame.time_s
        x, y, peak = self._kcf.locate_target(frame.picture, self.motion.x, self.motion.y, self.size)
        if peak < KCF_MIN_PEAK:
            self._kcf, self._has_kcf_failed = None, True
            return
        if abs(frame.time_s - self._kcf_update_s) >= KCF_UPDATE_INTERVAL_S:
            self._kcf.update_model(self._kcf.compute_spectra(frame.picture, x, y, self.size), KCF_LEARNING_RATE)
            self._kcf_update_s = frame.time_s
        self.motion.correct(x, y, (2 * POSITION_STD) ** 2)
        box = [x - self.face[2] / 2, y - self.face[3] / 2, *self.face[2:4]]
        patch = appearance.extract_patch(frame.picture, box)
        similarity = appearance.compute_similarity(patch, self.patch)
        min_similarity = BRIEF_MISS_SIMILARITY if self.lost_s <= BRIEF_MISS_S else MIN_VISIBLE_SIMILARITY
        source = Source.TRACKED if similarity > min_similarity else Source.PREDICTED
        quality = appearance.measure_quality(frame.picture, box, patch)
        self.tracklet.append_row(box + UNMEASURED, quality, similarity, frame.index, frame.time_s, source)


def _compute_window_angle(face: Face, default_angle: float) -> float:
    """Return the rotation of the next window, from the direction of the line from the eyes to the mouth."""
    right_eye, left_eye, _, right_mouth, left_mouth = batched(face[LANDMARKS], 2, strict=True)
    x, y = (right_mouth[axis] + left_mouth[axis] - right_eye[axis] - left_eye[axis] for axis in (0, 1))
    if math.isnan(roll := math.degrees(math.atan2(-x, y))):
        return default_angle
    return roll if abs(roll) >= 2 * MAX_UPRIGHT_ROLL else math.copysign(2 * max(abs(roll) - MAX_UPRIGHT_ROLL, 0), roll)


class Match(NamedTuple):
    """A detection compared with a track. `center_distance` is in face sizes, and `size_change` is a log ratio."""

    track: ActiveTrack
    face: Face
    patch: Pixels
    similarity: float
    center_distance: float
    size_change: float

    @property
    def association_score(self) -> float:
        return self.similarity - self.center_distance - self.size_change - self.track.lost_s
