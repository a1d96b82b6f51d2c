"""The training command against the bare step, and how both scale."""

import os
from collections.abc import Iterator
from contextlib import nullcontext

from whole_runs.comparison import Comparison
from whole_runs.programs import BenchmarkError, watching_gpu
from whole_runs.workbench import Workbench

MOST_LATENTS = 1_048_576
MIB = 2**20


def train(bench: Workbench) -> Iterator[Comparison]:
    bare = 1000 * bench.shape.batch / bench.bare_step()["ms_per_step"]
    run = bench.train(bench.shards(bench.steps)[0])
    yield Comparison("train, steady", run.steady_rate, "the bare step", bare)
    whole = run.rows / run.process.seconds
    yield Comparison(f"train, {run.rows:,} rows, start to exit", whole, "the bare step", bare)


def rows(bench: Workbench) -> Iterator[Comparison]:
    few, count = bench.shards(bench.steps // 10)
    many, _ = bench.shards(10 * count // bench.shape.batch)
    runs, gpu_peaks = [], []
    for folder in (few, many):
        with watching_gpu() if bench.device == "cuda" else nullcontext() as gpu_peak:
            # The default holdout, which stays in memory, grows with the rows up to a limit.
            runs.append(bench.train(folder, holdout=bench.shard_rows // 2))
        gpu_peaks.append(gpu_peak)
    short, long = runs
    what, against = "ten times the rows", f"{count:,} rows"
    yield Comparison(f"{what}, steady", long.steady_rate, against, short.steady_rate)
    before, after = (run.process.peak_host_bytes / MIB for run in runs)
    yield Comparison(f"{what}, peak on the host", after, against, before, "MiB")
    if bench.device == "cuda":
        before, after = (peak() / MIB for peak in gpu_peaks if peak)
        yield Comparison(f"{what}, peak on the GPU", after, against, before, "MiB")


def latents(bench: Workbench) -> Iterator[Comparison]:
    usual, against = bench.bare_step(), f"{bench.shape.latents:,} latents"
    for count in [10 * bench.shape.latents, *([MOST_LATENTS] if bench.device == "cuda" else [])]:
        grown, what = bench.bare_step(latents=count), f"{count:,} latents"
        yield Comparison(
            f"{what}, a step", grown["ms_per_step"], against, usual["ms_per_step"], "ms"
        )
        peak, usual_peak = grown["peak_bytes"] / MIB, usual["peak_bytes"] / MIB
        yield Comparison(f"{what}, peak", peak, against, usual_peak, "MiB")
        yield Comparison(f"{what}, error reached", grown["fvu"], against, usual["fvu"], "FVU")


def threads(bench: Workbench) -> Iterator[Comparison]:
    """On the CPU whatever the device, so a GPU's shape gives way to the CPU's."""
    if len(os.sched_getaffinity(0)) < 2:
        raise BenchmarkError("this process may use only one core")
    shape = bench.options.shape if bench.device == "cpu" else "cpu"
    one, two = (bench.bench_step(shape=shape, device="cpu", threads=n, steps=15) for n in (1, 2))
    what = f"one CPU thread, {shape} shape, {one['precision']}"
    yield Comparison(what, one["ms_per_step"], "two threads", two["ms_per_step"], "ms")
