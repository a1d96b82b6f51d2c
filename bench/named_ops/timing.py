"""Median times of passes that take turns, each rotating through its inputs."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle, islice, pairwise

import torch

Pass = Callable[[], object]
ROUNDS = 3  # taking turns spreads any drift in the machine's speed over all sides


def _cpu_ms(passes: Sequence[Pass]) -> list[float]:
    marks = [time.perf_counter()]
    for run in passes:
        run()
        marks.append(time.perf_counter())
    return [1000 * (stop - start) for start, stop in pairwise(marks)]


def _gpu_ms(passes: Sequence[Pass]) -> list[float]:
    """Nothing waits between passes, so Python runs ahead and the events see only the GPU's time."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(passes) + 1)]
    marks[0].record()
    for run, mark in zip(passes, marks[1:], strict=True):
        run()
        mark.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(stop) for start, stop in pairwise(marks)]


def median_ms(
    sides: Mapping[str, Sequence[Pass]], device: torch.device, repeats: int
) -> dict[str, float]:
    measure = _cpu_ms if device.type == "cpu" else _gpu_ms
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, passes in sides.items():
            warm_up = len(passes)
            times[name] += measure([*islice(cycle(passes), warm_up + repeats)])[warm_up:]
    return {name: statistics.median(values) for name, values in times.items()}
