"""The frame loop. It runs a tracking method over a video and yields its rows in batches, in constant memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from facetrack.core.boxes import clip_boxes
from facetrack.core.records import FRAME_DTYPE, FrameBatch
from facetrack.core.timing import StageTimer
from facetrack.detection.adapter import as_video_detector
from facetrack.detection.protocol import Detector, VideoDetector
from facetrack.settings import Settings
from facetrack.tracking.baselines.kcf_tracker import KcfTracker
from facetrack.tracking.baselines.likelihood import LikelihoodTracker
from facetrack.tracking.hybrid.postprocessing import LOOK_AHEAD_S, LOOK_BACK_S
from facetrack.tracking.hybrid.tracker import HybridTracker
from facetrack.tracking.protocol import FrameContext, FrameObserver, Tracker
from facetrack.video.picture import Frame
from facetrack.video.shot_detection import ShotDetector

BATCH_DURATION_S = 20.0

MAX_GROUP_PICTURES, MAX_GROUP_BYTES, MAX_GROUP_S = 16, 32_000_000, 1.0
"""Each stage runs on a group of frames at a time, so that its code and weights stay in the processor's caches."""

METHODS: dict[str, Callable[[VideoDetector, Settings, StageTimer], Tracker]] = {
    "hybrid": HybridTracker,
    "kcf": KcfTracker,
    "likelihood": LikelihoodTracker,
}


def track_frames(
    frames: Iterable[Frame],
    detector: Detector,
    settings: Settings,
    timer: StageTimer,
    observers: Sequence[FrameObserver] = (),
) -> Iterator[FrameBatch]:
    """Yield every frame with the final rows of its faces, after each of `observers` has processed the batch."""
    loop = _FrameLoop(METHODS[settings.method](as_video_detector(detector), settings, timer), timer, observers)
    for group in _group_frames(frames):
        timer.record_stage("decode")
        loop.add_frames(group)
        if loop.pending_duration_s > BATCH_DURATION_S + LOOK_AHEAD_S:
            yield loop.finalize_batch(group[-1].time_s - LOOK_AHEAD_S)
        group.clear()  # Releases the pictures before the next group is decoded.
    yield from loop.flush()


def _group_frames(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    group: list[Frame] = []
    picture_count = 0
    for frame in frames:
        group.append(frame)
        if frame.picture:
            picture_count += 1
            is_full = picture_count >= min(MAX_GROUP_PICTURES, MAX_GROUP_BYTES / frame.picture.size_bytes)
            if is_full or frame.time_s - group[0].time_s >= MAX_GROUP_S:
                yield group
                group, picture_count = [], 0
    if group:
        yield group


class _FrameLoop:
    def __init__(self, tracker: Tracker, timer: StageTimer, observers: Sequence[FrameObserver]) -> None:
        self._tracker, self._timer, self._observers = tracker, timer, observers
        self._shot_detector = ShotDetector()
        self._frame_rows: list[tuple[int, float, float, int]] = []
        self._finalized_count = 0
        """The number of leading `_frame_rows` that an earlier batch contained."""
        self._picture_size = 0, 0
        self._unobserved: deque[tuple[Frame, FrameContext]] = deque()

    @property
    def pending_duration_s(self) -> float:
        return self._frame_rows[-1][1] - self._frame_rows[self._finalized_count][1]

    def add_frames(self, frames: Sequence[Frame]) -> None:
        self._frame_rows += [(frame.index, frame.time_s, frame.duration_s, 0) for frame in frames]
        contexts = []
        for frame in frames:
            if picture := frame.picture:
                self._picture_size = picture.width, picture.height
                context = FrameContext(frame.index, frame.time_s, picture)
                contexts.append((context, self._shot_detector.add_picture(frame.index, frame.time_s, picture)))
                if self._observers:
                    self._unobserved.append((frame, context))
        self._timer.record_stage("shots")
        oldest_open_frame = 0
        for context, is_sudden_change in contexts:
            oldest_open_frame = self._tracker.process_frame(context, is_sudden_change)
        self._notify_observers(oldest_open_frame)

    def flush(self) -> Iterator[FrameBatch]:
        if self._frame_rows:
            self._shot_detector.flush()
            yield self.finalize_batch(np.inf)

    def finalize_batch(self, end_s: float) -> FrameBatch:
        """Return the frames before `end_s` that no earlier batch contained."""
        frames = np.array(self._frame_rows, FRAME_DTYPE)
        frames["shot_id"] = np.searchsorted(self._shot_detector.cuts, frames["frame"], "right")
        start, stop = self._finalized_count, int(np.searchsorted(frames["time_s"], end_s))
        start_frame, stop_frame = self._frame_rows[start][0], self._frame_rows[stop - 1][0] + 1
        faces = self._tracker.finalize_rows(frames, start_frame, stop_frame)
        faces["box"] = clip_boxes(faces["box"], *self._picture_size)
        batch = FrameBatch(frames[start:stop], faces[np.lexsort((faces["track_id"], faces["frame"]))])
        expired_count = int(np.searchsorted(frames["time_s"], frames["time_s"][stop - 1] - LOOK_BACK_S))
        del self._frame_rows[:expired_count]
        self._finalized_count = stop - expired_count
        self._timer.record_stage("track")
        self._notify_observers(stop_frame)
        for observer in self._observers:
            batch = observer.process_batch(batch)
        return batch

    def _notify_observers(self, stop_frame: int) -> None:
        while self._unobserved and self._unobserved[0][0].index < stop_frame:
            frame, context = self._unobserved.popleft()
            for observer in self._observers:
                observer.observe_frame(frame, context.observations)
