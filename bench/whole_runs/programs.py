"""Running a command for its output, its time and its peak memory."""

import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from peers.processes import child_environment, exit_failure

SECONDS_BETWEEN_SAMPLES = 0.005
SECONDS_BETWEEN_GPU_SAMPLES = 0.1


class BenchmarkError(Exception):
    """Ends one benchmark, and not the others."""


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    peak_host_bytes: int


def flags(**values: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]


def _peak_resident_bytes(pid: int) -> int:
    """From /proc, since a child's ru_maxrss starts at its parent's size."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024
    return 0


def run(command: Sequence[str], timeout: float, stdin: IO[bytes] | None = None) -> Finished:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0
        with subprocess.Popen(
            command, env=child_environment(), stdin=stdin, stdout=output, stderr=errors
        ) as child:
            try:
                while child.poll() is None:
                    if time.perf_counter() - started > timeout:
                        raise BenchmarkError(f"{Path(command[0]).name} took over {timeout:g} s")
                    peak = max(peak, _peak_resident_bytes(child.pid))
                    time.sleep(SECONDS_BETWEEN_SAMPLES)
            finally:
                child.kill()
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if child.returncode:
            raise BenchmarkError(exit_failure(child.returncode, errors.read()).error)
        return Finished(output.read(), seconds, peak)


@contextmanager
def watching_gpu() -> Iterator[Callable[[], int]]:
    """Give a function for the most bytes that were in use on the GPU, by any process."""
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = [
        "nvidia-smi",
        f"--id={gpu}",
        "--query-gpu=memory.used",
        "--format=csv,noheader,nounits",
    ]
    mebibytes: list[int] = []
    done = threading.Event()

    def sample() -> None:
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            while not done.wait(SECONDS_BETWEEN_GPU_SAMPLES):
                mebibytes.append(int(subprocess.check_output(query, timeout=10)))

    def peak() -> int:
        if not mebibytes:
            raise BenchmarkError("nvidia-smi did not tell the GPU's memory")
        return max(mebibytes) * 2**20

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peak
    finally:
        done.set()
        sampler.join()
