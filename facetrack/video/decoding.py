"""One pass through a video stream: packets to frames in display order, with times and durations."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from heapq import heappop, heappush
from itertools import chain, groupby
from operator import attrgetter

import av
from av import VideoFrame
from av.codec.context import Flags
from av.container import InputContainer
from av.packet import Packet
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from facetrack.video.container import DECODER_OPTIONS, check_frame_size, discard_other_streams
from facetrack.video.corruption import CorruptionLog
from facetrack.video.display_area import DisplayArea
from facetrack.video.packet_filter import PacketFilter
from facetrack.video.timestamp_outliers import TimestampOutlierFilter
from facetrack.video.timestamps import Timeline
from facetrack.video.transport_stream import TransportStream

MAX_DEMUX_ERRORS = 100  # Consecutive errors after which a demuxer is not expected to resynchronize.

TimedFrame = tuple[float, float, VideoFrame | None]
"""A frame's time and duration in seconds, and the frame, or None where it was skipped."""

_UntimedFrame = tuple[int | None, int | None, VideoFrame | None]
"""A frame's pts and duration in the stream's time base, and the frame."""


class DecodingMode(Enum):
    EXACT = auto()
    APPROXIMATE = auto()
    """No film grain, and no deblocking of non-reference frames."""
    FAST = auto()
    """No film grain and no deblocking. Non-reference frames are skipped."""


class DecodingPass:
    """Decodes from the container's position to its end. A corrupt packet loses only the frames that depend on it."""

    def __init__(
        self,
        container: InputContainer,
        stream: VideoStream,
        log: CorruptionLog,
        display_area: DisplayArea,
        *,
        mode: DecodingMode,
        start_s: float | None = None,
        transport_stream: TransportStream | None = None,
    ) -> None:
        self._container, self._stream, self._log = container, stream, log
        self.timeline = Timeline(container, stream)
        self._display_area, self._transport_stream, self._mode = display_area, transport_stream, mode
        self._is_from_start = start_s is None
        self._time_s = start_s or 0.0

    def __iter__(self) -> Iterator[TimedFrame]:
        """Yield each frame once the next one, which determines its duration, has been decoded."""
        timeline = self.timeline
        previous_frame: VideoFrame | None = None
        previous_time_s: float | None = None
        for pts, duration, frame in self._decode_in_display_order():
            time_s = self._time_s = timeline.assign_time_s(pts, duration)
            if frame is not None and frame.is_corrupt:
                self._log.record_error(time_s)
            if timeline.lost_frame_count:
                self._log.check_lost_frames(timeline.lost_frame_count, time_s)
            if previous_time_s is not None:
                yield previous_time_s, time_s - previous_time_s, previous_frame
            previous_frame, previous_time_s = frame, time_s
        if previous_time_s is not None:
            yield previous_time_s, timeline.last_duration_s, previous_frame

    def _decode_in_display_order(self) -> Iterator[_UntimedFrame]:
        packets = TimestampOutlierFilter(self._container, self._stream, self.timeline).filter_packets(self._demux())
        for stream, stream_packets in groupby(packets, attrgetter("stream")):
            yield from self._decode_stream(stream, stream_packets)
        self._log.check_end_of_file(self._time_s, self._is_from_start)

    def _decode_stream(self, stream: VideoStream, packets: Iterable[Packet[VideoStream]]) -> Iterator[_UntimedFrame]:
        """Decode consecutive packets of one stream, and drain its decoder."""
        codec, timeline, display_area = stream.codec_context, self.timeline, self._display_area
        _prepare_decoder(codec, self._mode)
        packet_filter = PacketFilter(stream) if self._mode is DecodingMode.FAST else None
        skipped_frames: list[tuple[int, int]] = []
        # A recording or a seek may begin with frames whose references are missing. Their errors are not corruption.
        has_keyframe, first_keyframe_pts = False, None
        has_frames = is_decoder_synchronized = False
        for packet in chain(packets, [None]):
            if packet is not None:
                if not has_keyframe and packet.is_keyframe:
                    has_keyframe, first_keyframe_pts = True, packet.pts
                if (pts := packet.pts) is not None and not packet.is_discard:
                    pts = timeline.register_packet(packet, pts)
                    # A skipped frame is ordered by its timestamp, which must therefore be a presentation time.
                    if packet_filter and packet_filter.should_skip(
                        packet,
                        pts,
                        is_decoder_synchronized
                        and not packet.is_corrupt
                        and (timeline.is_reordered or not codec.has_b_frames),
                    ):
                        heappush(skipped_frames, (pts, packet.duration or 0))
                        continue
            try:
                frames = codec.decode(packet)
            except av.FFmpegError:
                if not has_frames:
                    check_frame_size(codec.width, codec.height)
                is_decoder_synchronized = False
                pts = None if packet is None else packet.pts
                if has_keyframe and (pts is None or first_keyframe_pts is None or pts >= first_keyframe_pts):
                    self._log.record_error(self._time_s)
                continue
            for frame in frames:
                has_frames = is_decoder_synchronized = True
                pts = frame.pts
                while skipped_frames and pts is not None and skipped_frames[0][0] < pts:
                    yield *heappop(skipped_frames), None
                yield pts, frame.duration, display_area.apply_to_frame(frame, codec)
        while skipped_frames:
            yield *heappop(skipped_frames), None

    def _demux(self) -> Iterator[Packet[VideoStream]]:
        if self._transport_stream is None:
            return self._demux_stream(self._container, self._stream)
        return self._transport_stream.demux_recordings(self._demux_stream, lambda: self._log.record_error(self._time_s))

    def _demux_stream(self, container: InputContainer, stream: VideoStream) -> Iterator[Packet[VideoStream]]:
        log, stream_index = self._log, stream.index
        needs_all_streams = log.needs_all_streams
        if not needs_all_streams:
            discard_other_streams(container, stream)
        error_count = 0
        while error_count < MAX_DEMUX_ERRORS:
            try:
                for packet in container.demux() if needs_all_streams else container.demux(stream):
                    if not packet.size and packet.dts is None and packet.pos is None:
                        break  # PyAV's flush packets, which fail if corrupt data has added a stream.
                    if needs_all_streams:
                        log.check_packet_position(packet)
                        if packet.stream_index != stream_index:
                            continue
                    error_count = 0
                    log.check_video_packet(packet, self._time_s)
                    if packet.size:  # An empty one would drain the decoder.
                        yield packet  # type: ignore[misc]
                break
            except av.FFmpegError:
                error_count += 1
                log.record_error(self._time_s)


def _prepare_decoder(codec: VideoCodecContext, mode: DecodingMode) -> None:
    if codec.is_open:
        codec.flush_buffers()
        return
    codec.thread_count = 1
    # Without this flag, FFmpeg rounds the bitstream's left crop down, and shows columns that a player hides.
    codec.flags |= Flags.unaligned
    codec.options = DECODER_OPTIONS | get_decoder_options(codec.codec.canonical_name, mode)


def get_decoder_options(codec_name: str, mode: DecodingMode) -> dict[str, str]:
    if mode is DecodingMode.EXACT:
        return {}
    deblocking = {"skip_loop_filter": "all" if mode is DecodingMode.FAST else "noref"}
    return {"h264": deblocking, "hevc": deblocking, "av1": {"filmgrain": "0"}}.get(codec_name, {})
