"""`train_sae encode` and `eval` against sparsify's encoder, with the same weights and rows."""

import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from whole_runs.comparison import Comparison
from whole_runs.programs import flags, run
from whole_runs.workbench import Workbench

# Each precision's share of --steps: the faster needs more rows to outlast its start.
PRECISIONS = {"bf16": 1 / 4, "f32": 1 / 10}


def _sparsify_rates(bench: Workbench, model: Path) -> dict[str, float]:
    options, exported = bench.options, bench.new_folder()
    export = flags(sae=model, format="sparsify", out=exported)
    run([str(options.train_sae), "export", *export], options.timeout)
    command = [sys.executable, "-m", "whole_runs.sparsify_encoder", str(exported)]
    command += [str(bench.planted), options.shape, bench.device, str(options.threads), *PRECISIONS]
    rates = run(command, options.timeout).output.split()[-len(PRECISIONS) :]
    return dict(zip(PRECISIONS, map(float, rates), strict=True))


def _seconds(bench: Workbench, command: str, precision: str, data: Path) -> float:
    codes = bench.scratch / "codes.npz"
    arguments = flags(sae=bench.short_run.model, data=data, batch=bench.shape.batch)
    arguments += flags(precision=precision, **({"out": codes} if command == "encode" else {}))
    seconds = bench.train_sae(command, *arguments).seconds
    codes.unlink(missing_ok=True)
    return seconds


def encode(bench: Workbench) -> Iterator[Comparison]:
    peer = _sparsify_rates(bench, bench.short_run.model)
    few, few_rows = bench.shards(1)
    for command, precision in product(("encode", "eval"), PRECISIONS):
        many, rows = bench.shards(int(PRECISIONS[precision] * bench.steps))
        what, against = f"{command} in {precision}", f"sparsify's encoder in {precision}"
        start_up, seconds = (_seconds(bench, command, precision, data) for data in (few, many))
        yield Comparison(f"{what}, start to exit", rows / seconds, against, peer[precision])
        if rows > few_rows and seconds > 1.25 * start_up:  # or the difference is mostly noise
            rate = (rows - few_rows) / (seconds - start_up)
            yield Comparison(f"{what}, less a run on one shard", rate, against, peer[precision])
