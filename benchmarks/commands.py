"""Print the time and memory of every command and Python call on INPUT, after those of plain decoding."""

import argparse
import os
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

from benchmarks.markdown import Row, print_table
from benchmarks.resource_usage import HEADER, ResourceUsage, measure_process
from benchmarks.runner import FACETRACK_COMMAND
from benchmarks.videos import decode_frames

QUERY = "SELECT video_id, track_id, avg(sharpness) FROM faces GROUP BY ALL"


def measure_decoding(videos: Sequence[Path]) -> ResourceUsage:
    start_time_s, start_cpu_s = time.perf_counter(), time.process_time()
    for video in videos:
        deque(decode_frames(video), maxlen=0)
    return ResourceUsage(time.perf_counter() - start_time_s, time.process_time() - start_cpu_s)


def build_commands(source: Path, embedder: Path, directory: Path) -> dict[str, list[object]]:
    """Return the commands in order of their dependencies. Each uses one worker, as the decoding does."""
    plain, full, thorough, exports = (directory / name for name in ("plain", "full", "thorough", "exports"))
    run = FACETRACK_COMMAND, "run", source, "--workers", 1

    def build_export(kind: str, output: Path = full) -> list[object]:
        return [FACETRACK_COMMAND, "export", kind, output, "--workers", 1, "-o", exports / kind]

    def build_python_call(code: str) -> list[object]:
        prefix = "import sys, facetrack, pathlib; source, output = map(pathlib.Path, sys.argv[1:])\n"
        videos = "sorted(source.iterdir()) if source.is_dir() else [source]"
        return [sys.executable, "-c", f"{prefix}videos = {videos}\n{code}", source, full]

    return {
        "run": [*run, "-o", plain],
        "run, with nothing to do": [*run, "-o", plain],
        "run --link-people --speech": [*run, "--link-people", "--embedder", embedder, "--speech", "-o", full],
        "status": [FACETRACK_COMMAND, "status", full],
        "query": [FACETRACK_COMMAND, "query", full, QUERY],
        "report": [FACETRACK_COMMAND, "report", full],
        "report --gallery": [FACETRACK_COMMAND, "report", full, "--gallery"],
        "compact": [FACETRACK_COMMAND, "compact", full, "--workers", 1],
        "people": [FACETRACK_COMMAND, "people", full],
        "open().faces": build_python_call("facetrack.open(output).faces"),
        "export mot": build_export("mot"),
        "evaluate": [FACETRACK_COMMAND, "evaluate", plain, "--truth", exports / "mot", "--truth-format", "mot"],
        "export sheet": build_export("sheet"),
        "export clips": build_export("clips"),
        "export overlay": build_export("overlay"),
        "track": build_python_call("for video in videos: facetrack.track(video)"),
        "iter_tracks": build_python_call("for video in videos: sum(1 for _ in facetrack.iter_tracks(video))"),
        "run --preset thorough": [*run, "--preset", "thorough", "-o", thorough],
        "export redacted": build_export("redacted", thorough),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("source", type=Path, metavar="INPUT", help="a video, or a directory that has only videos")
    parser.add_argument("--embedder", type=Path, required=True, help="the recognition model")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the rows to measure; they may need --scratch")
    parser.add_argument("--scratch", type=Path, help="keeps the outputs; by default they are deleted")
    arguments = parser.parse_args()
    source = arguments.source.resolve()

    def measure_commands(directory: Path) -> Iterator[Row]:
        yield measure_decoding(sorted(source.iterdir()) if source.is_dir() else [source]).format_row("plain decoding")
        for name, command in build_commands(source, arguments.embedder, directory).items():
            if not arguments.only or name in arguments.only:
                yield measure_process(command).format_row(name)

    with tempfile.TemporaryDirectory() as temporary_directory:
        print_table(HEADER, measure_commands(arguments.scratch or Path(temporary_directory)))


if __name__ == "__main__":
    main()
