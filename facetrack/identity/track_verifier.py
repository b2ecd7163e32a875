"""The identity check of every run: it splits a track where the person changes, and joins fragments of one face."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from facetrack.core.records import FACE_DTYPE, FaceObservation, FrameBatch, Records
from facetrack.core.timing import StageTimer
from facetrack.identity.change_detection import CONTEXT_S, detect_identity_changes, select_context
from facetrack.identity.joining import TrackSegment, find_joins, interpolate_gap
from facetrack.identity.sampling import FaceSample, FaceSampler
from facetrack.identity.verification_network import VERIFICATION_REGION, CropEmbedder
from facetrack.video.picture import Frame

WINDOW_S = 0.23
"""Shorter windows locate a gradual change more precisely, and cost more crops."""
MIN_QUALITY, MIN_FACE_PX = 0.55, 20
"""The embeddings of poorer or smaller faces say too little to split or join a track."""


class _OpenTrack(NamedTuple):
    """A track that has a row in the last frame of the previous batch."""

    track_id: int
    samples: list[FaceSample]


class TrackVerifier:
    """A frame observer. Its output tracks are numbered from 0 in order of their first frame."""

    def __init__(self, network: CropEmbedder, timer: StageTimer) -> None:
        self._network, self._timer = network, timer
        self._sampler = FaceSampler(VERIFICATION_REGION, WINDOW_S, MIN_QUALITY, MIN_FACE_PX)
        self._open_tracks: dict[int, _OpenTrack] = {}
        self._track_ids = count()

    def observe_frame(self, frame: Frame, faces: Sequence[FaceObservation]) -> None:
        self._sampler.observe_frame(frame, faces)
        self._timer.record_stage("identity")

    def process_batch(self, batch: FrameBatch) -> FrameBatch:
        if not len(batch.frames):
            return batch
        last_frame = int(batch.frames["frame"][-1])
        track_samples = self._sampler.pop_track_samples(batch.faces, last_frame + 1)
        faces = batch.faces[np.argsort(batch.faces["track_id"], kind="stable")]
        input_ids, starts = np.unique(faces["track_id"], return_index=True)
        segments: list[TrackSegment] = []
        open_segments = {}
        for input_id, rows in zip(input_ids.tolist(), np.split(faces, starts)[1:], strict=True):
            segments += self._split_track(rows, track_samples.get(input_id, []), batch.frames)
            if rows["frame"][-1] == last_frame:
                open_segments[input_id] = segments[-1]
        faces = self._join_segments(segments)
        self._open_tracks = {
            input_id: _OpenTrack(int(segment.faces["track_id"][0]), _get_recent_samples(segment.samples))
            for input_id, segment in open_segments.items()
        }
        self._timer.record_stage("identity")
        return replace(batch, faces=faces[np.lexsort((faces["track_id"], faces["frame"]))])

    def _split_track(self, rows: Records, samples: list[FaceSample], frames: Records) -> Iterator[TrackSegment]:
        first_frame, last_frame = rows["frame"][[0, -1]].tolist()
        track_id, earlier_samples = self._open_tracks.get(int(rows["track_id"][0]), (None, []))
        samples = earlier_samples + samples
        later_samples = []
        if samples and last_frame == frames["frame"][-1]:
            later_samples = self._sampler.get_pending_samples(samples[-1].tracklet_id, frames["time_s"][-1] + CONTEXT_S)
        change_frames = detect_identity_changes(samples + later_samples, self._network)
        # The previous batch is already written, so a change that lies in it takes effect at the start of this one.
        if change_frames and change_frames[0] <= first_frame:
            track_id, samples = None, samples[len(earlier_samples) :]
        inner_frames = [frame for frame in change_frames if first_frame < frame <= last_frame]
        for start, stop in pairwise([-1, *inner_frames, last_frame + 1]):
            segment_rows = rows[(rows["frame"] >= start) & (rows["frame"] < stop)]
            first, last = frames[np.searchsorted(frames["frame"], segment_rows["frame"][[0, -1]])]
            segment_samples = [sample for sample in samples if start <= sample.frame < stop]
            yield TrackSegment(
                segment_rows, segment_samples, first["shot_id"], first["time_s"], last["time_s"], track_id
            )
            track_id = None

    def _join_segments(self, segments: list[TrackSegment]) -> Records:
        """Assign the final track ids, and return all rows, including those that fill the joined gaps."""
        predecessors = find_joins(segments, self._network)
        rows = [np.empty(0, FACE_DTYPE)]
        for segment in sorted(segments, key=lambda segment: segment.start_s):
            if predecessor := predecessors.get(segment):
                segment.track_id = predecessor.track_id
                segment.faces = np.concatenate(
                    [interpolate_gap(predecessor.faces[-1], segment.faces[0]), segment.faces]
                )
            elif segment.track_id is None:
                segment.track_id = next(self._track_ids)
            segment.faces["track_id"] = segment.track_id
            rows.append(segment.faces)
        return np.concatenate(rows)


def _get_recent_samples(samples: list[FaceSample]) -> list[FaceSample]:
    """Return the samples that the next batch compares with: the last usable ones, and the last of all."""
    recent = {*select_context(samples[::-1]), *samples[-1:]}
    first_frame = min((sample.frame for sample in recent), default=0)
    return [sample for sample in samples if sample.frame >= first_frame and (sample.crop or sample in recent)]
