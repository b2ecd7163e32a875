"""Analysis of one video. Ray tasks and `facetrack.track` both call it."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import takewhile
from typing import Any

import numpy as np

from facetrack.core.records import FACE_DTYPE, FRAME_DTYPE, FrameBatch
from facetrack.core.timing import StageTimer
from facetrack.detection.loading import Model, load_detector
from facetrack.identity.people import PersonClusterer
from facetrack.identity.recognition import load_embedder
from facetrack.identity.track_verifier import TrackVerifier
from facetrack.identity.verification_network import load_verification_network
from facetrack.identity.views import ViewEmbedder
from facetrack.pipeline.chunk_merging import CHUNK_OVERLAP_S, ChunkMerger, ChunkResult
from facetrack.pipeline.sources import VideoSource, reopen_source
from facetrack.pipeline.specification import AnalysisSpec, TimeRange
from facetrack.speech.analyzer import open_speech_analyzer
from facetrack.speech.lip_observer import LipObserver
from facetrack.speech.networks import load_speech_networks
from facetrack.tables.parquet import BatchWriter
from facetrack.tables.row_writer import VideoRowWriter
from facetrack.tracking.protocol import FrameObserver
from facetrack.tracking.tracker import track_frames
from facetrack.video.chunks import Chunk, plan_chunks, read_chunk, should_split
from facetrack.video.picture import Frame
from facetrack.video.reader import VideoReader

WHOLE_VIDEO: TimeRange = 0, math.inf

type ProgressCallback = Callable[[float, float | None], None]
"""Receives the time of each decoded frame and the declared duration of the video, in seconds."""
type ChunkLoader = Callable[[Sequence[TimeRange]], Iterable[ChunkResult]]


class VideoAnalyzer:
    """Loads the models of `spec`, which are cached per process, and analyzes videos with them."""

    def __init__(self, spec: AnalysisSpec) -> None:
        self._settings, detector = spec.settings, spec.detector
        self._detector = load_detector(detector, spec.settings.device) if isinstance(detector, Model) else detector
        self._verification_network = load_verification_network(spec.settings.device)
        self._embedder = spec.embedder and load_embedder(spec.embedder, spec.settings.device)
        if spec.settings.speech:
            load_speech_networks()

    def analyze_video(
        self,
        source: VideoSource,
        video_id: str,
        table_writers: Mapping[str, BatchWriter],
        on_progress: ProgressCallback | None = None,
        load_chunks: ChunkLoader | None = None,
    ) -> dict[str, Any]:
        """Write a video's rows to `table_writers`, and return the analysis columns of its row in `videos`.

        The chunks of a long video are analyzed here in sequence, unless `load_chunks` supplies their results.
        Raises VideoError if no frame can be decoded.
        """
        row_writer = VideoRowWriter(video_id, table_writers)
        *_, video_columns = self.write_batches(source, row_writer, on_progress, load_chunks)
        assert video_columns is not None
        return video_columns

    def write_batches(
        self,
        source: VideoSource,
        row_writer: VideoRowWriter,
        on_progress: ProgressCallback | None = None,
        load_chunks: ChunkLoader | None = None,
        time_range: TimeRange = WHOLE_VIDEO,
    ) -> Generator[dict[str, Any] | None]:
        """Run `analyze_video` in steps: yield None after each written batch, and finally the video's columns."""
        start_time_s, timer = time.perf_counter(), StageTimer()
        with self._open_reader(source) as reader, ExitStack() as resources:
            is_long = time_range == WHOLE_VIDEO and should_split(reader)
            chunks = plan_chunks(reopen_source(source)) if is_long else []
            timer.record_stage("decode")
            merger = None
            if len(chunks) > 1:
                reader.close()  # Each chunk opens its own reader, and an MP4 index takes memory per frame.
                local_results = (self.analyze_chunk(source, chunk, on_progress) for chunk in chunks)
                merger = ChunkMerger(load_chunks(chunks) if load_chunks else local_results, timer)
            batches: Iterable[FrameBatch]
            batches = merger or self._track_frames(reader, _read_range(reader, time_range), timer, on_progress)
            if self._settings.speech and reader.info.has_audio:
                speech = resources.enter_context(open_speech_analyzer(reopen_source(source), timer))
                if speech:
                    batches = speech.process_batches(batches)
                    row_writer.track_column_sources.append(speech.get_track_columns)
            clusterer = PersonClusterer(self._settings.person_threshold) if self._embedder else None
            for batch in clusterer.process_batches(batches) if clusterer else batches:
                row_writer.write_batch(batch)
                timer.record_stage("write")
                yield None
            people = clusterer.cluster_tracks() if clusterer else None
            timer.record_stage("people" if clusterer else "write")
            totals = row_writer.finish(people, write_embeddings=self._settings.link_people)
            error = merger.describe_corruption(reader.info.duration_s) if merger else reader.damage
        timer.record_stage("write")
        yield {
            "status": "partial" if error else "ok",
            "error": error,
            **{name: getattr(reader.info, name) for name in ("width", "height", "fps", "codec", "has_audio")},
            **totals,
            "cpu_s": sum(timer.cpu_s.values()),
            "wall_s": time.perf_counter() - start_time_s + (merger.remote_wall_s if merger else 0),
            **{f"{stage}_cpu_s": cpu_s for stage, cpu_s in timer.cpu_s.items()},
        }

    def analyze_chunk(
        self, source: VideoSource, time_range: TimeRange, on_progress: ProgressCallback | None = None
    ) -> ChunkResult:
        """Analyze one chunk of a long video, and `CHUNK_OVERLAP_S` of the next."""
        start_time_s, timer = time.perf_counter(), StageTimer()
        with self._open_reader(source) as reader:
            frames = read_chunk(reader, Chunk(*time_range), CHUNK_OVERLAP_S)
            batches = list(self._track_frames(reader, frames, timer, on_progress))
            embeddings = [batch.embeddings for batch in batches if len(batch.embeddings)]
            merged_batch = FrameBatch(
                np.concatenate([np.empty(0, FRAME_DTYPE), *(batch.frames for batch in batches)]),
                np.concatenate([np.empty(0, FACE_DTYPE), *(batch.faces for batch in batches)]),
                np.concatenate(embeddings or [np.zeros((0, 0), np.float16)]),
            )
            wall_s = time.perf_counter() - start_time_s
            return ChunkResult(merged_batch, timer.cpu_s, wall_s, *reader.corruption)

    def _open_reader(self, source: VideoSource) -> VideoReader:
        # Lip motion needs every frame, which fast decoding would skip.
        is_fast = self._settings.preset == "fast" and not self._settings.speech
        return VideoReader(reopen_source(source), fast=is_fast, approximate=self._settings.preset != "thorough")

    def _track_frames(
        self, reader: VideoReader, frames: Iterable[Frame], timer: StageTimer, on_progress: ProgressCallback | None
    ) -> Iterator[FrameBatch]:
        if on_progress:
            frames = _report_progress(frames, reader.info.duration_s, on_progress)
        observers: list[FrameObserver] = [TrackVerifier(self._verification_network, timer)]
        if self._embedder:
            observers.append(ViewEmbedder(self._embedder, timer))
        if self._settings.speech and reader.info.has_audio:
            observers.append(LipObserver(timer))
        return track_frames(frames, self._detector, self._settings, timer, observers)


def _read_range(reader: VideoReader, time_range: TimeRange) -> Iterator[Frame]:
    start_s, end_s = time_range
    if start_s:
        reader.skip_to(start_s)
    return takewhile(lambda frame: frame.time_s < end_s, reader.frames())


def _report_progress(
    frames: Iterable[Frame], duration_s: float | None, on_progress: ProgressCallback
) -> Iterator[Frame]:
    for frame in frames:
        on_progress(frame.time_s, duration_s)
        yield frame
