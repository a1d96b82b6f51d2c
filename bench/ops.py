#!/usr/bin/env python3
"""Time forward plus backward of the five named ops beside PyTorch, eager and compiled.

Each op's values and gradients are first compared with eager PyTorch's. The status is 1 if they
differ or saetape fails. A missed target is only shown in the table.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tools"))

from named_ops import table  # noqa: E402
from named_ops.cases import CASES, Case  # noqa: E402
from named_ops.passes import OurPass, TheirPass, disagreement  # noqa: E402
from named_ops.timing import Pass, median_ms  # noqa: E402
from peers.usage import Parser, positive_integer  # noqa: E402
from saetape_torch import Context, SaetapeError  # noqa: E402

INPUT_SETS = 3
DEFAULT_REPEATS = {"cpu": 3, "cuda": 15}


def parse_options() -> argparse.Namespace:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=DEFAULT_REPEATS, help="default: cuda if there is a GPU")
    add("--ops", nargs="+", choices=CASES, default=[*CASES], help="default: all")
    add("--library", type=Path, default=ROOT / "build" / "libsaetape.so", help="default: in build/")
    add(
        "--torch",
        choices=("both", "eager", "none"),
        default="both",
        help="which of PyTorch's modes to time (default: both, eager and compiled)",
    )
    add("--repeats", type=positive_integer, help="passes a round (default: 3 on a CPU, else 15)")
    options = parser.parse_args()

    options.device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    options.repeats = options.repeats or DEFAULT_REPEATS[options.device]
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    try:
        Context(options.library.resolve()).close()
    except OSError as error:
        parser.error(f"{error}: build the library, or give --library")
    return options


def compiles(name: str, compiled: TheirPass, eager: TheirPass) -> bool:
    """A failure of torch.compile costs only its column."""
    try:
        failure = disagreement(compiled(), eager())
    except RuntimeError as error:
        failure = str(error).strip().partition("\n")[0]
    if failure:
        print(f"{name}: torch.compile is left out: {failure}", file=sys.stderr)
    return not failure


def time_case(
    name: str, case: Case, device: torch.device, options: argparse.Namespace
) -> dict[str, float]:
    torch.manual_seed(0)
    problems = [case.make_problem(device) for _ in range(INPUT_SETS)]
    with Context(options.library.resolve()) as c:
        if device.type == "cuda":
            c.use_stream(torch.cuda.current_stream())
        ours = [OurPass(c, case.ours, problem) for problem in problems]
        eager = [TheirPass(case.theirs, problem) for problem in problems]
        if failure := disagreement(ours[0].results(), eager[0]()):
            raise SaetapeError(f"against PyTorch, {failure}")

        sides: dict[str, Sequence[Pass]] = {table.OURS: ours}
        if options.torch != "none":
            sides[table.EAGER] = eager
        if options.torch == "both":
            op = torch.compile(case.theirs, fullgraph=True, dynamic=False)
            compiled = [TheirPass(op, problem) for problem in problems]
            if compiles(name, compiled[0], eager[0]):
                sides[table.COMPILED] = compiled
        ms = median_ms(sides, device, options.repeats)
        c.wait()
    return ms


def main() -> int:
    options = parse_options()
    device = torch.device(options.device)
    print(table.header(device), flush=True)
    status = 0
    for name in options.ops:
        try:
            ms = time_case(name, CASES[name], device, options)
            print(table.line(name, CASES[name], ms, device), flush=True)
        except SaetapeError as error:
            print(f"{name:<16}failed: {error}", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
