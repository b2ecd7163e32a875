"""The Y, U and V planes of a decoded frame, addressed in displayed coordinates."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from math import hypot
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Plane = NDArray[Any]
Pixels = NDArray[np.uint8]
Rectangle = tuple[float, float, float, float]
"""x, y, width and height in displayed pixels."""

AffineMatrix = NDArray[np.floating[Any]] | tuple[tuple[float, float, float], tuple[float, float, float]]
"""A 2x3 matrix. Tuples are faster than an array."""

BLACK_YUV = (0, 128, 128)
"""Y, U and V of the border outside the picture."""

MAX_STEP_PX = 2.2
"""Bilinear sampling aliases above this sample spacing, so luma is then supersampled 2x. Chroma is smooth enough."""

_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def get_quantization(bits: int, is_limited_range: bool) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the offsets and scales that give sample values from Y in 0 to 1, and U and V in -0.5 to 0.5."""
    unit = 2.0 ** (bits - 8)
    if is_limited_range:
        return unit * np.array([16.0, 128, 128]), unit * np.array([219.0, 224, 224])
    return unit * np.array([0.0, 128, 128]), np.full(3, 2.0**bits - 1)


_RANGE_EXPANSION = tuple(
    (float(255 / scale), float(black - offset * 255 / scale))
    for offset, scale, black in zip(*get_quantization(8, is_limited_range=True), BLACK_YUV, strict=True)
)


def expand_range(channel: int, samples: Pixels, out: Pixels | None = None) -> Pixels:
    """Convert a 2D array of limited-range samples to full range. `out` may be `samples`."""
    gain, bias = _RANGE_EXPANSION[channel]
    return cv2.addWeighted(samples, gain, samples, 0, bias, out)  # type: ignore[return-value]


class TransferFunction(Enum):
    SDR = auto()
    PQ = auto()
    HLG = auto()


@dataclass(frozen=True, slots=True)
class Orientation:
    """The transform from a stored plane to an upright one: the transposition first, then the flips."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False


@dataclass(frozen=True, slots=True)
class Picture:
    """Y, U and V planes of any sizes, each of which covers the whole picture after `orientation` is applied.

    `width` and `height` are the displayed size. Pixel aspect, chroma subsampling, a single field of an interlaced
    frame and a mid-stream resolution change all reduce to scaling a plane to that size. Planes are uint8, or uint16
    with `bits` above 8, and may be views into the decoder's memory.

    The resampling methods return 8-bit full-range samples, on which the networks were trained. They do not apply
    `transfer`: see `tone_mapping.tone_map`.
    """

    planes: tuple[Plane, Plane, Plane]
    width: int
    height: int
    orientation: Orientation = Orientation()
    bits: int = 8
    is_limited_range: bool = False
    transfer: TransferFunction = TransferFunction.SDR

    @property
    def is_hdr(self) -> bool:
        return self.transfer is not TransferFunction.SDR

    @property
    def size_bytes(self) -> int:
        y, u, v = self.planes
        return y.nbytes + u.nbytes + v.nbytes

    def with_stored_range(self) -> Picture:
        """Return a view whose resampling methods do not expand the color range, for an encoder."""
        return replace(self, is_limited_range=False)

    @classmethod
    def from_bgr(cls, image: Pixels) -> Picture:
        y, v, u = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2YCrCb))
        return cls((y, u, v), image.shape[1], image.shape[0])

    def bgr(self) -> Pixels:
        """Convert to an upright BGR image of the displayed size, always with the BT.601 color matrix."""
        return convert_to_bgr(*(self.resize_plane(channel, self.width, self.height) for channel in range(3)))

    def resize(self, width: int, height: int) -> Picture:
        """Resample to an upright 8-bit 4:2:0 picture of `width` by `height` pixels."""
        chroma_size = (width + 1) // 2, (height + 1) // 2
        u, v = self.resize_plane(1, *chroma_size), self.resize_plane(2, *chroma_size)
        return Picture((self.resize_plane(0, width, height), u, v), width, height)

    def crop(self, x: float, y: float, width: float, height: float, columns: int, rows: int) -> Picture:
        """Resample a displayed rectangle to an upright 8-bit 4:2:0 picture. `columns` and `rows` must be even."""
        luma, (u, v) = np.empty((rows, columns), np.uint8), np.empty((2, rows // 2, columns // 2), np.uint8)
        for channel, plane in enumerate((luma, u, v)):
            self.crop_plane(channel, x, y, width, height, plane)
        return Picture((luma, u, v), columns, rows)

    def resize_plane(self, channel: int, width: int, height: int, *, keep_range: bool = False) -> Pixels:
        """Resample one whole plane, upright and in 8 bits. The result may be a view of the plane."""
        plane: Plane = self.planes[channel]
        orientation = self.orientation
        size = (height, width) if orientation.transpose else (width, height)
        if plane.shape[1] > MAX_STEP_PX * size[0]:
            plane = cv2.resize(plane, (2 * size[0], 2 * size[1]))
        if plane.shape[::-1] != size:
            plane = cv2.resize(plane, size)
        if orientation.transpose:
            plane = cv2.transpose(plane)
        if orientation.flip_x:
            plane = cv2.flip(plane, 1)
        if orientation.flip_y:
            plane = cv2.flip(plane, 0)
        if self.bits > 8:
            plane = (plane >> (self.bits - 8)).astype(np.uint8)
        return expand_range(channel, plane) if self.is_limited_range and not keep_range else plane

    def crop_plane(self, channel: int, x: float, y: float, width: float, height: float, out: Pixels) -> None:
        """Resample a displayed rectangle of one plane into `out`."""
        rows, columns = out.shape
        self.warp_plane(channel, ((width / columns, 0.0, x), (0.0, height / rows, y)), out)

    def warp_plane(self, channel: int, matrix: AffineMatrix, out: Pixels) -> None:
        """Resample one plane into `out`, reading only the pixels that it covers.

        `matrix` maps coordinates in `out` to displayed coordinates. Both have pixel corners at integers, as boxes
        and landmarks do. Samples outside the picture are black.
        """
        (xx, xy, x0), (yx, yy, y0) = matrix if isinstance(matrix, tuple) else matrix.tolist()
        plane, orientation, bits = self.planes[channel], self.orientation, self.bits
        rows, columns = out.shape
        plane_width, plane_height = plane.shape if orientation.transpose else plane.shape[::-1]
        scale_x, scale_y = plane_width / self.width, plane_height / self.height
        x0, y0 = x0 * scale_x, y0 * scale_y
        is_supersampled = not channel and hypot(xx * scale_x, yx * scale_y) > MAX_STEP_PX
        if is_supersampled:
            rows, columns, scale_x, scale_y = 2 * rows, 2 * columns, scale_x / 2, scale_y / 2
        xx, xy, yx, yy = xx * scale_x, xy * scale_x, yx * scale_y, yy * scale_y
        # OpenCV has pixel centers at integers.
        x0, y0 = x0 + (xx + xy) / 2 - 0.5, y0 + (yx + yy) / 2 - 0.5
        x_row = (-xx, -xy, plane_width - 1 - x0) if orientation.flip_x else (xx, xy, x0)
        y_row = (-yx, -yy, plane_height - 1 - y0) if orientation.flip_y else (yx, yy, y0)
        writes_in_place = bits == 8 and not is_supersampled
        samples: Plane = cv2.warpAffine(
            plane,
            np.array((y_row, x_row) if orientation.transpose else (x_row, y_row)),
            (columns, rows),
            out if writes_in_place else None,
            _WARP_FLAGS,
            cv2.BORDER_CONSTANT,
            BLACK_YUV[channel] << (bits - 8),
        )
        if not writes_in_place:
            samples = np.asarray(cv2.resize(samples, out.shape[::-1])) if is_supersampled else samples
            out[:] = samples if bits == 8 else samples >> (bits - 8)
        if self.is_limited_range:
            expand_range(channel, out, out)


def convert_to_bgr(y: Pixels, u: Pixels, v: Pixels) -> Pixels:
    """Convert full-range BT.601 planes of equal size."""
    return np.asarray(cv2.cvtColor(cv2.merge((y, v, u)), cv2.COLOR_YCrCb2BGR), np.uint8)


@dataclass(frozen=True, slots=True)
class Frame:
    """One displayed frame. `picture` is None where decoding was skipped."""

    index: int
    time_s: float
    duration_s: float
    picture: Picture | None
