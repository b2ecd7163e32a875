"""Selection of the packets that fast decoding skips: those that contain a single non-reference frame.

The decoder's own `skip_frame` does not report what it skipped, so a skipped frame would be indistinguishable from a
packet that produces none. Parsing the header bytes here keeps frame indexes exact, and avoids the decoder call.
"""

import re
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator

from av.packet import Packet
from av.video.stream import VideoStream

MAX_GAP_S = 0.2  # Between decoded frames. More saves little, and lets a face leave its search window.

_START_CODE = re.compile(rb"\x00\x00\x01(...)", re.DOTALL)
_HEADER_BYTES = 1024  # The first slice or picture header starts within these, or the packet is decoded.
_MAX_DECODED_PTS_COUNT = 32  # More than any codec reorders.
PROGRESSIVE_FIELD_ORDERS = (0, 1)  # AVFieldOrder: unknown, progressive.


class PacketFilter:
    """Decides for each packet, in decoding order, whether to skip it."""

    def __init__(self, stream: VideoStream) -> None:
        codec = self._codec = stream.codec_context
        codec_name = codec.codec.canonical_name
        predicates: dict[str, Callable[[Iterator[bytes]], bool]] = {
            "h264": self._is_h264_disposable,
            "hevc": self._is_hevc_disposable,
            "mpeg1video": self._is_mpeg_disposable,
            "mpeg2video": self._is_mpeg_disposable,
        }
        self._is_disposable = predicates.get(codec_name)
        # MP4 and Matroska put a length before each unit, where the others put a start code.
        extradata = codec.extradata or b""
        offset = {"h264": 4, "hevc": 21}.get(codec_name, len(extradata))
        is_length_prefixed = len(extradata) > offset and extradata[0] == 1
        self._length_bytes = (extradata[offset] & 3) + 1 if is_length_prefixed else 0
        self._max_temporal_layer = (
            max(1, extradata[offset] >> 3 & 7) if is_length_prefixed and codec_name == "hevc" else 1
        )
        self._max_gap = MAX_GAP_S * 1.01 / float(stream.time_base or 1)
        self._keyframe_pts: int | None = None
        self._decoded_pts: list[int] = []
        self._first_duration = 0
        self._is_constant_rate = True

    def should_skip(self, packet: Packet[VideoStream], pts: int, is_allowed: bool) -> bool:
        if self._is_disposable is None:
            return False
        duration = packet.duration or 0
        self._first_duration = self._first_duration or duration
        self._is_constant_rate = self._is_constant_rate and abs(duration - self._first_duration) <= duration / 10
        if packet.is_keyframe:
            self._keyframe_pts = pts
        # Frames that are displayed before their keyframe are undecodable at the start of a file or a concatenation.
        elif (
            self._is_disposable(self._iter_unit_headers(packet))
            and is_allowed
            and self._keyframe_pts is not None
            and pts > self._keyframe_pts
            and self._is_within_max_gap(pts, duration)
        ):
            return True
        insort(self._decoded_pts, pts)
        del self._decoded_pts[:-_MAX_DECODED_PTS_COUNT]
        return False

    def _is_within_max_gap(self, pts: int, duration: int) -> bool:
        """Return whether skipping this frame leaves at most `MAX_GAP_S` between decoded frames."""
        decoded_pts = self._decoded_pts
        if not (index := bisect_left(decoded_pts, pts)):
            return False
        previous_pts = decoded_pts[index - 1]
        if index < len(decoded_pts) and decoded_pts[index] - previous_pts <= self._max_gap:
            return True
        # The next frame has not been demuxed yet. Its time is known only at a constant frame rate.
        return self._is_constant_rate and duration > 0 and pts + duration - previous_pts <= self._max_gap

    def _iter_unit_headers(self, packet: Packet[VideoStream]) -> Iterator[bytes]:
        data = bytes(memoryview(packet)[:_HEADER_BYTES])
        if not (size := self._length_bytes):
            yield from (match[1] for match in _START_CODE.finditer(data))
            return
        offset = 0
        while offset + size + 3 <= len(data):
            yield data[offset + size : offset + size + 3]
            offset += size + int.from_bytes(data[offset : offset + size])

    def _is_h264_disposable(self, headers: Iterator[bytes]) -> bool:
        for header in headers:
            unit_type = header[0] & 31
            if unit_type not in (
                6,
                9,
            ):  # Anything but SEI and delimiters: a slice, or a parameter set that must be kept.
                # Interlaced H.264 may put each field in a packet of its own, so a packet is not always a frame.
                return header[0] == 1 and self._codec.field_order in PROGRESSIVE_FIELD_ORDERS
        return False

    def _is_hevc_disposable(self, headers: Iterator[bytes]) -> bool:
        for header in headers:
            unit_type, layer = header[0] >> 1, header[1] & 7
            if unit_type not in (35, 39):  # Delimiters and SEI.
                # TRAIL_N, TSA_N and STSA_N pictures may still be references for higher temporal layers.
                self._max_temporal_layer = max(self._max_temporal_layer, layer)
                return unit_type in (0, 2, 4) and layer == self._max_temporal_layer
        return False

    @staticmethod
    def _is_mpeg_disposable(headers: Iterator[bytes]) -> bool:
        header = next(headers, None)
        return header is not None and header[0] == 0 and header[2] >> 3 & 7 == 3  # A picture header of type B.
