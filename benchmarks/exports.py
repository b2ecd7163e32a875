"""Print the coverage of redaction and the CPU time of each export, as Markdown."""

import argparse
import os
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")

import av
import cv2
import numpy as np
from av.video.frame import PictureType

import facetrack
from benchmarks.markdown import Row, print_table
from benchmarks.runner import BenchmarkRunner
from benchmarks.videos import decode_frames
from examples.make import CROSSING, INTERVIEW, PILLAR
from facetrack.batch.execution.worker import prepare_worker
from facetrack.core.boxes import compute_intersection
from facetrack.exports.options import Clips, Mot, Overlay, Redacted, Sheet, VideoExport
from facetrack.exports.redaction.painting import SOLID_YUV
from facetrack.exports.registry import EXPORT_KINDS
from facetrack.exports.requests import ExportContext, ExportRequest, WriterResult
from facetrack.tables.output import Output
from facetrack.video.audio_tracks import BIT_RATE_PER_CHANNEL
from facetrack.video.writer import ENCODER_PRESET, get_planes

SCENES = {"crossing": CROSSING, "pillar": PILLAR, "interview": INTERVIEW}
VIDEOS_BY_SECTION = {
    "coverage": ("multi/chokepoint.mp4", "multi/street.mp4"),
    "yunet": ("clips/intel_asl_book.mkv", "clips/pexels_expressions_360p.mp4", "clips/multi_face_480p.avi"),
    "keep": ("clips/multi_face_480p.avi",),
    "cost": ("clips/hamilton_360p.mp4", "clips/multi_face_480p.avi", "clips/crowd_1080p.mp4"),
}
YUNET_MODEL, YUNET_MIN_SCORE = "face_detection_yunet_2023mar.onnx", 0.6
EMBEDDER_MODEL = "edgeface_xs.onnx"
MASK_LUMA_TOLERANCE = 6
"""A pixel counts as masked if it and its neighbors are this close to the solid mask's luma."""
MAX_CLEAR_FRACTION = 0.01
"""A face is clear if no more than this fraction of its box is masked."""


class Exporter:
    """Runs the writers in this process, so that their CPU time can be measured."""

    def __init__(self, output: Output, directory: Path) -> None:
        self.output, self._directory = output, directory

    def build_request(self, options: VideoExport, video: Path) -> ExportRequest:
        with self.output.connect() as connection:
            requests = EXPORT_KINDS[options.kind].select(connection, options, self.output).requests
        return next(request for request in requests if request.video.path == str(video))

    def write_files(self, options: VideoExport, request: ExportRequest) -> WriterResult:
        context = ExportContext(self.output.store, lambda index: nullcontext(str(self.get_path(index))), lambda: None)
        return EXPORT_KINDS[options.kind].write(options, request, context)

    def get_path(self, index: int = 0) -> Path:
        return self._directory / f"{index}.mp4"

    def redact_frames(self, video: Path, **options: Any) -> Iterator[av.VideoFrame]:
        self.write_files(Redacted(**options), self.build_request(Redacted(**options), video))
        return decode_frames(self.get_path())


def find_masked_pixels(frame: av.VideoFrame) -> np.ndarray:
    is_flat = cv2.inRange(get_planes(frame)[0], SOLID_YUV[0] - MASK_LUMA_TOLERANCE, SOLID_YUV[0] + MASK_LUMA_TOLERANCE)
    return cv2.morphologyEx(is_flat, cv2.MORPH_OPEN, np.ones((9, 9), np.uint8)) > 0


def crop_box(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    left, top, right, bottom = np.round([*box[:2], *(box[:2] + box[2:4])]).clip(0).astype(int)
    return image[top:bottom, left:right]


def detect_faces(yunet: cv2.FaceDetectorYN, frame: av.VideoFrame) -> np.ndarray:
    yunet.setInputSize((frame.width, frame.height))
    faces = yunet.detect(frame.to_ndarray(format="bgr24", threads=1))[1]
    return np.empty((0, 4)) if faces is None else faces[:, :4]


def measure_coverage(exporter: Exporter, videos: Sequence[Path]) -> Iterator[Row]:
    """Measured on the exported frames. Labels that are marked as ignored, such as occluded faces, count too."""
    for video in videos:
        labels, face_fractions, picture_fractions = np.loadtxt(video.with_suffix(".txt"), delimiter=","), [], []
        for frame_number, frame in enumerate(exporter.redact_frames(video), 1):
            is_masked = find_masked_pixels(frame)
            picture_fractions.append(np.count_nonzero(is_masked) / is_masked.size)
            crops = (crop_box(is_masked, box) for box in labels[labels[:, 0] == frame_number, 2:6])
            face_fractions += [crop.mean() for crop in crops if crop.size]
        coverages = (f"{np.mean(np.array(face_fractions) >= minimum):.2%}" for minimum in (0.9, 0.999))
        yield video.stem, len(face_fractions), *coverages, f"{np.mean(picture_fractions):.1%}"


def count_remaining_faces(exporter: Exporter, videos: Sequence[Path], yunet: cv2.FaceDetectorYN) -> Iterator[Row]:
    def count_faces(frames: Iterable[av.VideoFrame]) -> int:
        return sum(len(detect_faces(yunet, frame)) for frame in frames)

    for video in videos:
        counts = (count_faces(exporter.redact_frames(video, mask=mask)) for mask in ("solid", "mosaic", "blur"))
        yield video.stem, count_faces(decode_frames(video)), *counts


def measure_kept_person(
    exporter: Exporter, videos: Sequence[Path], yunet: cv2.FaceDetectorYN, frame_step: int
) -> Iterator[Row]:
    """Keep the person with the largest face. YuNet's largest face in each source frame is the reference for it."""
    for video in videos:
        sheet_request = exporter.build_request(Sheet(), video)
        query = "SELECT arg_max(person_id, size_mean * duration_s * score_mean) AS id FROM tracks WHERE video_id = ?"
        person_id = exporter.output.sql(query, [sheet_request.video.video_id])["id"][0].as_py()
        options = Redacted(keep_person=sheet_request.parameters[person_id].label)
        result = exporter.write_files(options, exporter.build_request(options, video))
        picture_fractions, is_clear, other_face_count = [], [], 0
        frame_pairs = zip(decode_frames(video), decode_frames(exporter.get_path()), strict=True)
        for source_frame, frame in islice(frame_pairs, 0, None, frame_step):
            is_measurable = ~find_masked_pixels(source_frame)  # A black area of the source looks like a mask.
            is_masked = find_masked_pixels(frame) & is_measurable
            picture_fractions.append(is_masked[is_measurable].mean())
            if len(boxes := detect_faces(yunet, source_frame)):
                kept_box, other_boxes = np.split(boxes[np.argsort(-boxes[:, 3])], [1])
                overlaps = compute_intersection(detect_faces(yunet, frame), kept_box)[:, 0]
                other_face_count += int(np.count_nonzero(overlaps < kept_box[0, 2:].prod() / 2))
                if not compute_intersection(other_boxes, kept_box).any():
                    is_clear.append(crop_box(is_masked, kept_box[0]).mean() <= MAX_CLEAR_FRACTION)
        person_count = sum(row.label.startswith("p") for row in sheet_request.parameters)
        yield (
            video.stem,
            (person_count, len(sheet_request.parameters) - person_count),
            f"{np.mean(picture_fractions):.1%}",
            f"{np.mean(is_clear):.1%} of {len(is_clear)}",
            other_face_count,
            len(result.rows) / sheet_request.video.duration_s * 60,
        )


def encode_baseline(
    template: Path, frames: Iterable[av.VideoFrame], audio_frames: Sequence[av.AudioFrame], crf: int
) -> None:
    """Encode with the exports' encoder settings, at the size and frame rate of the file `template`."""
    with av.open(template) as source, tempfile.TemporaryFile() as file, av.open(file, "w", "mp4") as container:
        size, rate = source.streams.video[0].codec_context, source.streams.video[0].guessed_rate
        video = container.add_stream("libx264", rate, {"crf": str(crf), "preset": ENCODER_PRESET})
        codec = video.codec_context
        codec.width, codec.height, codec.thread_count = size.width, size.height, 1
        if audio_frames:
            layout = audio_frames[0].layout
            audio = container.add_stream("aac", audio_frames[0].rate, {"aac_coder": "fast"}, layout=layout.name)
            audio.codec_context.bit_rate = BIT_RATE_PER_CHANNEL * layout.nb_channels
            for audio_frame in (*audio_frames, None):
                container.mux(audio.encode(audio_frame))
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base, frame.pict_type = index, 1 / rate, PictureType.NONE
            container.mux(video.encode(frame))
        container.mux(video.encode())


def measure_cpu_s(function: Callable[..., object], *arguments: Any) -> float:
    start_s = time.process_time()
    function(*arguments)
    return time.process_time() - start_s


def measure_clips_ratio(exporter: Exporter, video: Path) -> float:
    """The baseline decodes the source, and encodes the clips' own frames and audio from memory."""
    options = Clips(where="track_id < 10", min_duration_s=1)
    request = exporter.build_request(options, video)
    export_s = measure_cpu_s(exporter.write_files, options, request)
    baseline_s = measure_cpu_s(deque, decode_frames(video, int(request.spans[:, 2].max()) + 1), 0)
    for clip in map(exporter.get_path, range(len(request.spans))):
        with av.open(clip) as container:
            audio_frames = list(container.decode(audio=0)) if container.streams.audio else []
        baseline_s += measure_cpu_s(encode_baseline, clip, list(decode_frames(clip)), audio_frames, options.crf)
    return export_s / baseline_s


def measure_cost_ratios(exporter: Exporter, videos: Sequence[Path]) -> Iterator[Row]:
    for warm_up_options in Overlay(), Redacted(), Clips():  # Loads modules, fonts and codec tables.
        exporter.write_files(warm_up_options, exporter.build_request(warm_up_options, videos[0]))
    crf = Redacted().crf
    for video in videos:
        baseline_s = measure_cpu_s(encode_baseline, video, decode_frames(video), (), crf)
        ratios = [
            measure_cpu_s(exporter.write_files, options, exporter.build_request(options, video)) / baseline_s
            for options in (Overlay(crf=crf), Redacted(mask="solid"), Redacted(mask="blur"), Sheet(), Mot())
        ]
        yield video.stem, *(f"{ratio:.2f}" for ratio in (measure_clips_ratio(exporter, video), *ratios))


def run_sections(runner: BenchmarkRunner, sections: Sequence[str], export_directory: Path, frame_step: int) -> None:
    videos = {section: runner.list_videos(*VIDEOS_BY_SECTION[section]) for section in sections}
    for name, scene in SCENES.items() if "coverage" in sections else ():
        path = runner.scratch_directory / f"{name}.mp4"
        videos["coverage"].append(path if path.exists() else scene.write(path))
    inputs = [video for section_videos in videos.values() for video in section_videos]
    settings = facetrack.Settings(preset="thorough", people=True, embedder=str(runner.get_model_path(EMBEDDER_MODEL)))
    exporter = Exporter(facetrack.run(inputs, runner.scratch_directory / "thorough", settings).output, export_directory)
    yunet = cv2.FaceDetectorYN.create(str(runner.get_model_path(YUNET_MODEL)), "", (320, 320), YUNET_MIN_SCORE)
    if "coverage" in sections:
        header = ["video", "labeled faces", "at least 90% covered", "fully covered", "picture masked"]
        print_table(header, measure_coverage(exporter, videos["coverage"]))
    if "yunet" in sections:
        header = ["faces that YuNet finds", "source", "solid", "mosaic", "blur"]
        print_table(header, count_remaining_faces(exporter, videos["yunet"], yunet))
    if "keep" in sections:
        header = ["one person kept", "people / other rows on the sheet", "picture masked", "kept face clear"]
        header += ["other faces that YuNet finds", "review rows per minute"]
        print_table(header, measure_kept_person(exporter, videos["keep"], yunet, frame_step))
    if "cost" in sections:
        header = ["CPU time / baseline", "clips", "overlay", "redacted, solid", "redacted, blur", "sheet", "mot"]
        print_table(header, measure_cost_ratios(exporter, videos["cost"]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exports", description=__doc__)
    parser.add_argument("material", type=Path, help="the directory that contains data/ and models/")
    parser.add_argument("--only", nargs="+", choices=list(VIDEOS_BY_SECTION), default=list(VIDEOS_BY_SECTION))
    parser.add_argument("--scratch", type=Path, help="a directory that keeps the analysis for the next run")
    parser.add_argument("--frame-step", type=int, default=1, help="in the keep section, examine every Nth frame")
    arguments = parser.parse_args()
    prepare_worker()
    with tempfile.TemporaryDirectory() as temporary_directory:
        scratch_directory = (arguments.scratch or Path(temporary_directory)).resolve()
        scratch_directory.mkdir(parents=True, exist_ok=True)
        runner = BenchmarkRunner(arguments.material.resolve(), scratch_directory)
        run_sections(runner, arguments.only, Path(temporary_directory), arguments.frame_step)


if __name__ == "__main__":
    main()
