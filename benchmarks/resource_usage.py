"""The time and memory of a process and its descendants."""

import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass

import psutil

from benchmarks.markdown import Row
from benchmarks.python_api import read_peak_memory_mb

POLL_INTERVAL_S = 0.1
HEADER = "case", "wall s", "total CPU s", "driver CPU s", "driver peak MB", "largest worker peak MB"


@dataclass
class ResourceUsage:
    wall_s: float = 0.0
    cpu_s: float = 0.0
    driver_cpu_s: float = 0.0
    driver_mb: int = 0
    worker_mb: int = 0

    def format_row(self, title: str) -> Row:
        return title, *astuple(self)


def measure_process(arguments: Sequence[object], should_stop: Callable[[], bool] = lambda: False) -> ResourceUsage:
    """Run a program, and interrupt it when `should_stop` returns True. CPU time and memory are sampled."""
    cpu_s_by_process, peak_mb_by_process, start_time_s = {}, {}, time.perf_counter()
    command = list(map(str, arguments))
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        driver, children, poll_count, is_interrupted = psutil.Process(process.pid), [], 0, False
        while process.poll() is None:
            if poll_count % 10 == 0:
                with suppress(psutil.Error):
                    children = driver.children(recursive=True)
            for member in (driver, *children) if poll_count % 5 == 0 else (driver,):
                with suppress(psutil.Error, OSError, IndexError):  # The process has exited.
                    cpu_s_by_process[member.pid] = sum(member.cpu_times()[:2])
                    peak_mb_by_process[member.pid] = read_peak_memory_mb(member.pid)
            if not is_interrupted and (is_interrupted := should_stop()):
                process.send_signal(signal.SIGINT)
            poll_count += 1
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_INTERVAL_S)
        if process.returncode and not is_interrupted:
            log.seek(0)
            sys.exit(log.read())
    wall_s, driver_mb = time.perf_counter() - start_time_s, peak_mb_by_process.pop(driver.pid)
    worker_mb = max(peak_mb_by_process.values(), default=0)
    return ResourceUsage(wall_s, sum(cpu_s_by_process.values()), cpu_s_by_process[driver.pid], driver_mb, worker_mb)
