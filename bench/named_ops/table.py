"""The table of times, a line at a time."""

from collections.abc import Mapping

import torch

from named_ops.cases import Case

OURS, EAGER, COMPILED = "saetape", "eager", "compiled"
COLUMNS = "{:<16}{:>9}{:>9}{:>10}{:>9}  {}"


def header(device: torch.device) -> str:
    if device.type == "cpu":
        machine, target = f"cpu, {torch.get_num_threads()} threads", "target"
    else:
        machine, target = torch.cuda.get_device_name(device), "target on an H100"
    return (
        f"Forward plus backward in f32, median ms: {machine}, PyTorch {torch.__version__}\n"
        "The speed-up is over the faster PyTorch.\n"
        + COLUMNS.format("op", OURS, EAGER, COMPILED, "speed-up", target)
    )


def line(name: str, case: Case, ms: Mapping[str, float], device: torch.device) -> str:
    theirs = [ms[side] for side in (EAGER, COMPILED) if side in ms]
    speedup = min(theirs) / ms[OURS] if theirs else None
    if device.type == "cpu":
        target = f"{case.cpu_target_speedup:.2f}x"
        met = None if speedup is None else speedup >= case.cpu_target_speedup
    else:
        target, met = f"{case.h100_target_ms:.2f} ms", ms[OURS] <= case.h100_target_ms
    return COLUMNS.format(
        name,
        *(f"{ms[side]:.3f}" if side in ms else "-" for side in (OURS, EAGER, COMPILED)),
        "-" if speedup is None else f"{speedup:.2f}x",
        target + {None: "", True: ", met", False: ", MISSED"}[met],
    )
