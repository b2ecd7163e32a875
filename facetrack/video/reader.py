"""Frame-by-frame reading of a video, with its displayed times and geometry."""

import io
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from operator import itemgetter
from typing import BinaryIO, Self

import av
from av import VideoFrame
from av.video.frame import PictureType

from facetrack.errors import VideoError
from facetrack.storage.filesystem import open_file
from facetrack.video.container import (
    check_declared_frame_size,
    check_frame_size,
    open_container,
    select_video_stream,
)
from facetrack.video.corruption import CorruptionLog, CorruptionSummary
from facetrack.video.decoding import DecodingMode, DecodingPass, TimedFrame
from facetrack.video.display_area import DisplayArea
from facetrack.video.frame_counting import count_frames_before
from facetrack.video.geometry import Geometry
from facetrack.video.picture import Frame
from facetrack.video.random_access import RandomAccessFile
from facetrack.video.timestamps import get_declared_fps
from facetrack.video.transport_stream import TransportStream
from facetrack.video.truncation import is_truncated

ENTRY_POINT_FRAME_COUNT = 8  # Frames decoded after a seek, to check that B-frames have presentation timestamps.
MIN_SEEK_DISTANCE_S = 10  # About one keyframe interval. Over a shorter distance, seeking saves no decoding.

VideoSource = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO
"""A path or URI, a file's content, or a seekable binary file."""


def open_source(source: VideoSource) -> AbstractContextManager[BinaryIO]:
    """Open `source` as a binary file. A file object is used from offset 0, and is not closed on exit."""
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if isinstance(source, str | os.PathLike):
        try:
            return open_file(os.fspath(source))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            raise VideoError("There is no file at this path.") from error
    if isinstance(source, io.TextIOBase) or not source.seekable():
        raise VideoError("The file object must be seekable and opened in binary mode.")
    return nullcontext(source)


@dataclass(frozen=True, slots=True)
class VideoInfo:
    """The properties known after the first frame. `duration_s` is declared by the file, and may be wrong."""

    width: int
    height: int
    fps: float
    codec: str
    has_audio: bool
    duration_s: float | None


class VideoReader:
    """A video, open for one pass on one thread. Use it in a `with` block.

    `source` is a path, an `s3://` or `gs://` URI, the file's content, or a seekable binary file, which is left open.
    With `fast`, non-reference frames are not decoded and the others are not deblocked. With `approximate`, they are
    decoded without deblocking and the others are exact. Frame indexes and times are unchanged.

    Raises VideoError if no frame can be decoded. Storage errors, which may be transient, propagate as OSError.
    """

    def __init__(self, source: VideoSource, *, fast: bool = False, approximate: bool = False) -> None:
        mode = DecodingMode.FAST if fast else DecodingMode.APPROXIMATE if approximate else DecodingMode.EXACT
        with ExitStack() as resources:
            file = resources.enter_context(open_source(source))
            self._file = RandomAccessFile(file)
            truncated = is_truncated(self._file)
            container = self.container = resources.enter_context(open_container(file))
            transport_stream = TransportStream(container, self._file) if container.format.name == "mpegts" else None
            stream = self.stream = transport_stream.video_stream if transport_stream else select_video_stream(container)
            codec = stream.codec_context
            check_frame_size(codec.width, codec.height)
            codec_name = codec.codec.canonical_name
            self._log = CorruptionLog(container, stream, self._file, truncated)
            self._display_area, self._mode = DisplayArea(stream), mode
            self._decoding = DecodingPass(
                container, stream, self._log, self._display_area, mode=mode, transport_stream=transport_stream
            )
            timed_frames = iter(self._decoding)
            first_timed_frame = next(timed_frames, None)
            if first_timed_frame is None or (frame := first_timed_frame[2]) is None:
                check_declared_frame_size(file, stream.index)
                reason = "The file is truncated before its first frame" if truncated else "No frame can be decoded"
                raise VideoError(f"{reason} ({codec_name}).")
            self._timed_frames: Iterator[TimedFrame] = chain([first_timed_frame], timed_frames)
            self._geometry = Geometry(frame, stream.sample_aspect_ratio or codec.sample_aspect_ratio)
            fps = get_declared_fps(stream) or 1 / first_timed_frame[1]
            has_audio = bool(container.streams.audio)
            self.info = VideoInfo(
                self._geometry.width, self._geometry.height, fps, codec_name, has_audio, self._get_declared_duration_s()
            )
            self._frame_count, self._end_s = 0, 0.0
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the file. Pictures that are still referenced stay valid."""
        self._timed_frames = iter(())
        self._resources.close()

    def frames(self) -> Iterator[Frame]:
        """Yield every displayed frame in order. Its planes are the decoder's buffers, and must not be modified."""
        return map(itemgetter(0), self.decoded())

    def decoded(self) -> Iterator[tuple[Frame, VideoFrame | None]]:
        """Yield each of `frames()` with PyAV's frame: cropped, but in its stored orientation and colors."""
        create_picture = self._geometry.create_picture
        for time_s, duration_s, frame in self._timed_frames:
            index = self._frame_count
            self._frame_count, self._end_s = index + 1, time_s + duration_s
            yield Frame(index, time_s, duration_s, None if frame is None else create_picture(frame)), frame

    def seek(self, time_s: float, *, to_keyframe: bool = False) -> None:
        """Continue from the first frame at or after `time_s`, or from the keyframe before it, with indexes from 0.

        Frames and times equal those of a sequential read only if `has_exact_seeking`.
        """
        container, stream = self.container, self.stream
        try:
            container.seek(self._decoding.timeline.convert_to_pts(time_s), stream=stream)
        except av.FFmpegError as error:
            raise VideoError(f"Seeking to {time_s:.1f} s failed.") from error
        self._log = CorruptionLog(container, stream, self._file, self._log.is_truncated)
        self._decoding = DecodingPass(container, stream, self._log, self._display_area, mode=self._mode, start_s=time_s)
        self._timed_frames = dropwhile(lambda timed_frame: not to_keyframe and timed_frame[0] < time_s, self._decoding)
        self._frame_count = 0

    def skip_to(self, time_s: float) -> None:
        """Continue from the first frame at or after `time_s`, with the frame indexes of a sequential read."""
        is_worth_seeking = time_s - self._end_s > MIN_SEEK_DISTANCE_S and self.has_exact_seeking
        frame_count = count_frames_before(self._file, time_s) if is_worth_seeking else None
        if frame_count is not None and not 0 < (self.find_entry_point(time_s) or 0) <= time_s:
            self.seek(0)
        elif frame_count is not None:
            self.seek(time_s)
            self._frame_count = frame_count
            return
        for timed_frame in self._timed_frames:
            if timed_frame[0] >= time_s:
                self._timed_frames = chain([timed_frame], self._timed_frames)
                return
            self._frame_count, self._end_s = self._frame_count + 1, timed_frame[0] + timed_frame[1]

    def find_entry_point(self, time_s: float) -> float | None:
        """Seek to the keyframe at or before `time_s`, and return its time if decoding can start there without loss."""
        try:
            self.seek(time_s, to_keyframe=True)
        except VideoError:
            return None
        timed_frames = list(islice(self._timed_frames, ENTRY_POINT_FRAME_COUNT))
        if not self.has_exact_seeking or self.damage:
            return None
        # With periodic intra refresh, keyframes are predicted frames, and decoding is correct only seconds later.
        times_s = (t for t, _, frame in timed_frames if frame and frame.key_frame and frame.pict_type == PictureType.I)
        return next(times_s, None)

    @property
    def has_exact_seeking(self) -> bool:
        """Whether the file has a complete index, and the frames read since the last seek had valid timestamps."""
        has_index = self.container.format.name.startswith(("mov", "matroska", "avi"))
        return has_index and not self._log.is_truncated and not self._decoding.timeline.is_repaired

    @property
    def damage(self) -> str | None:
        """After reading: why frames are missing or corrupt, and how many were read. None for an intact video."""
        return self.corruption.describe_damage(self._frame_count, self._end_s, self.info.duration_s)

    @property
    def corruption(self) -> CorruptionSummary:
        """The corruption found since the last seek."""
        return CorruptionSummary(self._log.is_truncated, self._log.first_error_s)

    def _get_declared_duration_s(self) -> float | None:
        if self.stream.duration and self.stream.duration > 0 and self.stream.time_base:
            return float(self.stream.duration * self.stream.time_base)
        duration = self.container.duration
        return duration / av.time_base if duration and duration > 0 else None
