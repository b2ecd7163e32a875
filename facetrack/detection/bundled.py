"""The default detector: a grid network that scans pictures, and a window network that refines one box."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from facetrack.core.boxes import clip_boxes
from facetrack.detection.nms import apply_nms
from facetrack.detection.protocol import (
    COLUMNS,
    OCCLUSION,
    REFINED_COLUMNS,
    SCORE,
    X_COLUMNS,
    Y_COLUMNS,
    Faces,
    create_empty_faces,
    mirror_faces,
)
from facetrack.detection.pyramid import search_pyramid
from facetrack.detection.rotation import create_windows
from facetrack.video.picture import BLACK_YUV, Orientation, Picture, Pixels, Rectangle

STRIDES = (8, 16)
PADDING = 32
MIN_FACE_PX = 11
MAX_FACE_PX = 100
"""The range of face heights that the grid network detects reliably."""

MIN_CANDIDATE_SCORE = 0.12
"""The minimum score of a scan's candidates. The smallest faces often score only slightly higher."""

IMAGE_MIN_WINDOW_SCORE, IMAGE_FIRST_STEP = 0.004, 2
"""The values for `detect`, which refines every candidate and has only one picture of each face."""

WINDOW_PX = 48
WINDOW_FACES = 1.8
"""A window's side, in face sizes. Larger tracks faster motion, and gives the face fewer pixels."""

EVEN_LOGIT = 2.5
"""Most training windows contain a face and most candidates in a video do not, so this logit is reported as 0.5."""

BOX_GAIN = 0.04, 0.02
"""The window network's boxes are narrower and shorter than labeled boxes, by about these fractions."""


class BundledDetector:
    """Both networks take Y, U and V planes as bytes, so a video's pictures need no color conversion."""

    def __init__(self, scan_session: Any, window_session: Any) -> None:
        self._scan, self._window = scan_session, window_session

    def detect(self, image: Pixels) -> Faces:
        picture = Picture.from_bgr(image)
        candidates = search_pyramid(picture, 1, MAX_FACE_PX, self._scan_level, None, IMAGE_FIRST_STEP)
        first = self.refine_boxes(picture, candidates)[:, :COLUMNS]
        is_kept = first[:, SCORE] > IMAGE_MIN_WINDOW_SCORE
        candidates, first = candidates[is_kept], first[is_kept]
        # The second pass starts from a better box. It is mirrored, so that its errors are independent.
        mirrored_picture = replace(picture, orientation=Orientation(flip_x=True))
        second = mirror_faces(self.refine_boxes(mirrored_picture, mirror_faces(first, picture.width)), picture.width)
        faces = 0.45 * first + 0.55 * second
        faces[:, :4] += 0.2 * (candidates[:, :4] - faces[:, :4])
        faces[:, SCORE] = candidates[:, SCORE] ** 0.7 * (first[:, SCORE] * second[:, SCORE]) ** 0.15
        faces[:, :4] = clip_boxes(faces, picture.width, picture.height)
        return apply_nms(faces)

    def detect_candidates(self, picture: Picture, min_face_px: float, region: Rectangle | None = None) -> Faces:
        return search_pyramid(picture, MIN_FACE_PX / min_face_px, MAX_FACE_PX, self._scan_level, region)

    def refine_boxes(
        self, picture: Picture, boxes: NDArray[np.float32], angles: Sequence[float] | None = None
    ) -> Faces:
        if not len(boxes):
            return create_empty_faces(REFINED_COLUMNS)
        luma = np.empty((len(boxes), 1, WINDOW_PX, WINDOW_PX), np.uint8)
        chroma = np.empty((len(boxes), 2, WINDOW_PX // 2, WINDOW_PX // 2), np.uint8)
        windows = create_windows(boxes, angles, WINDOW_FACES)
        for index, window in enumerate(windows):
            window.resample_plane(picture, 0, WINDOW_PX, luma[index, 0])
            window.resample_plane(picture, 1, WINDOW_PX // 2, chroma[index, 0])
            window.resample_plane(picture, 2, WINDOW_PX // 2, chroma[index, 1])
        (outputs,) = self._window.run(["faces"], {"luma": luma, "chroma": chroma})
        pairs = zip(windows, outputs.tolist(), strict=True)
        return np.array([window.map_face(_decode_window(output)) for window, output in pairs], np.float32)

    def _scan_level(self, level: Picture) -> Faces:
        height, width = level.height + -level.height % PADDING, level.width + -level.width % PADDING
        luma = np.full((1, 1, height, width), BLACK_YUV[0], np.uint8)
        chroma = np.full((1, 2, height // 2, width // 2), BLACK_YUV[1], np.uint8)
        for padded, plane in zip((luma[0, 0], *chroma[0]), level.planes, strict=True):
            padded[: plane.shape[0], : plane.shape[1]] = plane
        grids = self._scan.run(None, {"luma": luma, "chroma": chroma})
        return np.concatenate(
            [_decode_grid(grid, width // stride, stride) for grid, stride in zip(grids, STRIDES, strict=True)]
        )


def _decode_window(face: list[float]) -> list[float]:
    """Coordinates are in window sides from the window's top-left corner. Score and occlusion are logits."""
    for axis, gain in enumerate(BOX_GAIN):
        face[axis] -= face[axis + 2] * gain / 2
        face[axis + 2] *= 1 + gain
    face[SCORE] = 0.5 + 0.5 * math.tanh((face[SCORE] - EVEN_LOGIT) / 2)
    face[OCCLUSION] = 0.5 + 0.5 * math.tanh(face[OCCLUSION] / 2)
    return face


def _decode_grid(cells: NDArray[np.float32], columns: int, stride: int) -> Faces:
    """A cell gives its face's center and landmarks in strides from its own center, and the log of its size."""
    (indexes,) = np.nonzero(cells[:, SCORE] > math.log(MIN_CANDIDATE_SCORE / (1 - MIN_CANDIDATE_SCORE)))
    if not len(indexes):
        return create_empty_faces()
    raw = cells[indexes]
    row, column = np.divmod(indexes[:, None], columns)
    faces = (raw + (column + 0.5) * X_COLUMNS + (row + 0.5) * Y_COLUMNS) * stride
    faces[:, 2:4] = np.exp(raw[:, 2:4]) * stride
    faces[:, :2] -= faces[:, 2:4] / 2
    faces[:, SCORE] = 1 / (1 + np.exp(-raw[:, SCORE]))
    return np.asarray(faces, np.float32)
