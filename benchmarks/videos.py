"""Plain decoding, and the videos generated for the benchmarks. Each is cached in the scratch directory."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np

from examples.encoding import encode_video
from examples.scenes import Scene, Shot, crowd

TRANSFORMS = "mirrored", "rescaled", "re-encoded", "half-rate"


def decode_frames(video: Path, frame_count: int | None = None) -> Iterator[av.VideoFrame]:
    with av.open(video) as container:
        container.streams.video[0].codec_context.thread_count = 1
        yield from itertools.islice(container.decode(video=0), frame_count)


def generate_video(directory: Path, height_px: int, codec: str, face_count: int, duration_s: float) -> Path:
    """Write moving faces on a panning background, at 25 frames per second."""
    path = directory / f"{height_px}p-{codec}-{face_count}-faces-{duration_s}s.mp4"
    if not path.exists():
        scene = Scene([Shot(duration_s, crowd(face_count) if face_count else [], pan_y={0: -0.02, duration_s: 0.02})])
        scene.write(path, (height_px * 8 // 9 * 2, height_px), truth=False, codec=codec)
    return path


def loop_video(clip: Path, duration_s: int) -> Path:
    """Repeat the packets of `clip` without encoding them again."""
    path = clip.with_stem(f"{clip.stem}-for-{duration_s}s")
    if not path.exists():
        with av.open(clip) as source, av.open(path, "w") as target:
            source_stream = source.streams.video[0]
            target_stream, period = target.add_stream_from_template(source_stream), source_stream.duration
            packets = [packet for packet in source.demux(source_stream) if packet.size]
            loop_count = round(duration_s / float(period * source_stream.time_base))
            for offset, packet in itertools.product(range(0, loop_count * period, period), packets):
                copy = av.Packet(bytes(packet))
                copy.pts, copy.dts, copy.duration = packet.pts + offset, packet.dts + offset, packet.duration
                copy.time_base, copy.is_keyframe, copy.stream = packet.time_base, packet.is_keyframe, target_stream
                target.mux(copy)
    return path


def transform_video(source: Path, directory: Path, transform: str) -> Path:
    """Write a labeled video and its ground truth: mirrored, at 3/4 size, at CRF 28 or at half the frame rate."""
    path = directory / transform / f"{source.stem}.mp4"
    if path.exists():
        return path
    path.parent.mkdir(exist_ok=True)
    step, labels = 2 if transform == "half-rate" else 1, np.loadtxt(source.with_suffix(".txt"), delimiter=",")
    with av.open(source) as container:
        stream = container.streams.video[0]
        width, height, fps = stream.codec_context.width, stream.codec_context.height, float(stream.guessed_rate) / step
        size = (width * 3 // 8 * 2, height * 3 // 8 * 2) if transform == "rescaled" else (width, height)
        frames = itertools.islice(container.decode(stream), 0, None, step)
        images = (frame.to_ndarray(format="bgr24") for frame in frames)
        images = (cv2.flip(image, 1) if transform == "mirrored" else cv2.resize(image, size) for image in images)
        timed_images = ((index / fps, image) for index, image in enumerate(images))
        encode_video(path, timed_images, fps=fps, crf=28 if transform == "re-encoded" else 18)
    if labels.shape[1] == 4:
        boxes = labels = labels[::step]
    else:
        labels = labels[(labels[:, 0] - 1) % step == 0]
        labels[:, 0], boxes = (labels[:, 0] - 1) // step + 1, labels[:, 2:6]
    if transform == "mirrored":
        boxes[:, 0] = width - boxes[:, 0] - boxes[:, 2]
    boxes *= np.tile(np.divide(size, (width, height)), 2)
    np.savetxt(path.with_suffix(".txt"), labels, "%g", ",")
    return path
