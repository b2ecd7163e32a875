"""The cost of a job on large generated archives: `python -m benchmarks.archive [SECTION ...]`."""

import argparse
import math
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

import facetrack
from benchmarks.markdown import Row, print_table
from benchmarks.resource_usage import HEADER, ResourceUsage, measure_process
from benchmarks.runner import EXAMPLES_DIRECTORY, FACETRACK_COMMAND
from benchmarks.videos import generate_video, loop_video
from facetrack.tables.parquet import write_table
from facetrack.tables.paths import compute_video_id
from facetrack.tables.row_writer import VideoRowWriter
from facetrack.tables.schemas import ROW_COUNT_COLUMNS
from facetrack.tables.segments import create_segment_name, get_table_key
from facetrack.tables.staging import open_row_writers, write_marker
from tests.tables.synthetic import create_output, generate_random_rows

FILES_PER_DIRECTORY = 1000


def measure_command(*arguments: object, should_stop: Callable[[], bool] = lambda: False) -> ResourceUsage:
    return measure_process([FACETRACK_COMMAND, *arguments], should_stop)


def create_archive(directory: Path, count: int) -> list[Path]:
    """Write `count` clips of 5 frames. Those of one subdirectory are hard links, to save disk space."""
    content = generate_video(directory.parent, 90, "libx264", face_count=1, duration_s=0.2).read_bytes()
    paths = [directory / f"day-{index // FILES_PER_DIRECTORY:04}/program-{index:07}.mp4" for index in range(count)]
    for index, path in enumerate(paths):
        if index % FILES_PER_DIRECTORY:
            os.link(paths[index - 1], path)
        else:
            path.parent.mkdir(parents=True)
            path.write_bytes(content)
    return paths


def measure_many_inputs(scratch: Path, options: argparse.Namespace) -> list[Row]:
    """Measure the start of a run on many inputs, a repeated run when each has a result, and an addition of ten."""
    archive, output_directory, partial_directory = scratch / "many", scratch / "complete", scratch / "partial"
    paths = create_archive(archive, options.inputs)

    def has_100_results() -> bool:
        return len(list(partial_directory.glob("_work/receipts/*"))) >= 100

    first_run = measure_command("run", archive, "-o", partial_directory, should_stop=has_100_results)
    measure_command("run", paths[0], "-o", output_directory)
    _replicate_video_row(output_directory, paths)
    repeated_run = measure_command("run", archive, "-o", output_directory)
    create_archive(scratch / "addition", 10)
    incremental_run = measure_command("run", archive, scratch / "addition", "-o", output_directory)
    return [
        first_run.format_row(f"{len(paths):,} new inputs, interrupted after 100 results"),
        repeated_run.format_row(f"{len(paths):,} analyzed inputs, nothing to do"),
        incremental_run.format_row("the same and 10 new videos"),
    ]


def _replicate_video_row(output_directory: Path, paths: list[Path]) -> None:
    """Record every path as analyzed, by copying the output's only row of `videos`."""
    output, names = facetrack.open(output_directory), list(map(str, paths))
    videos = output.table("videos").take([0] * len(paths))
    revisions = [str(path.stat().st_mtime_ns) for path in paths]
    for name, values in {"video_id": map(compute_video_id, names), "path": names, "revision": revisions}.items():
        videos = videos.set_column(videos.column_names.index(name), name, pa.array(values))
    write_table(output.store, key := get_table_key("videos", create_segment_name()), videos)
    replace(output.record, tables=output.record.tables | {"videos": [key]}).commit(output.store)


def measure_short_clips(scratch: Path, options: argparse.Namespace) -> list[Row]:
    create_archive(scratch / "clips", options.clips)
    usage = measure_command("run", scratch / "clips", "-o", scratch / "clips-output")
    return [usage.format_row(f"{options.clips:,} clips of 5 frames")]


def measure_reduction(scratch: Path, options: argparse.Namespace) -> list[Row]:
    """Stage videos of random tracks, and reduce them with `compact`."""
    store, batches = create_output(scratch / "rows"), {table_name: [] for table_name in ROW_COUNT_COLUMNS}
    row_writer = VideoRowWriter("", {table_name: rows.append for table_name, rows in batches.items()})
    row_writer.write_batch(generate_random_rows(0, 20_000, tracks_per_shot=15))
    totals = row_writer.finish()
    video_count = math.ceil(options.rows / totals["face_rows"])
    for index in range(video_count):
        video_id = compute_video_id(path := f"/videos/{index}.mp4")
        with open_row_writers(store, video_id) as table_writers:
            for table_name, [batch] in batches.items():
                table_writers[table_name](batch.set_column(0, batch.schema[0], pa.repeat(video_id, len(batch))))
        write_marker(store, {"video_id": video_id, "path": path, "status": "ok", "attempt": video_id} | totals)
    usage, files = measure_command("compact", store.root), list((scratch / "rows/faces").iterdir())
    row_count = video_count * totals["face_rows"]
    bytes_per_row = sum(file.stat().st_size for file in files) / row_count
    return [usage.format_row(f"{row_count:,} rows into {len(files)} files of {bytes_per_row:.1f} bytes per row")]


def measure_long_video(scratch: Path, options: argparse.Namespace) -> list[Row]:
    video = loop_video(generate_video(scratch, 480, "libx264", face_count=1, duration_s=4), 60 * options.minutes)
    serial, parallel = (measure_command("run", video, "-o", scratch / f"long-{n}", "--workers", n) for n in (1, 2))
    return [
        serial.format_row(f"{options.minutes} minutes of 480p on one worker"),
        parallel.format_row(f"on two workers: {parallel.wall_s / serial.wall_s:.2f} of the time"),
    ]


def measure_startup(scratch: Path, _: argparse.Namespace) -> list[Row]:
    return [
        measure_command("--help").format_row("--help"),
        measure_command("run", EXAMPLES_DIRECTORY, "-o", scratch / "start").format_row("the example"),
    ]


SECTIONS = {
    "start": measure_startup,
    "long": measure_long_video,
    "inputs": measure_many_inputs,
    "clips": measure_short_clips,
    "rows": measure_reduction,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.archive", description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=f"of {', '.join(SECTIONS)}; by default all")
    for name, size in {"inputs": 100_000, "clips": 10_000, "rows": 100_000_000, "minutes": 11}.items():
        parser.add_argument(f"--{name}", type=int, default=size)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print_table(HEADER, (row for name in options.sections for row in SECTIONS[name](Path(scratch), options)))


if __name__ == "__main__":
    main()
