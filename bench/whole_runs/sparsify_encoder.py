"""Prints the rows a second of sparsify's encoder, on rows that are already on the device.

python -m whole_runs.sparsify_encoder MODEL DATA SHAPE DEVICE THREADS PRECISION...
"""

import sys

import torch

from peers.cases import TIMED_STEPS, WARMUP_STEPS, Case
from peers.imports import import_sparsify
from peers.worker import load_batches, seconds_when_idle


@torch.no_grad()
def rate(model: str, case: Case) -> float:
    torch.set_num_threads(case.threads)
    coder = import_sparsify(case.device).SparseCoder.load_from_disk(model, case.device)
    batches = load_batches(case)

    def seconds(count: int) -> float:
        started = seconds_when_idle(case.device)
        # One region for all batches, so that the weights are cast once.
        with torch.autocast(case.device, torch.bfloat16, enabled=case.precision == "bf16"):
            for index in range(count):
                coder.encode(batches[index % len(batches)])
        return seconds_when_idle(case.device) - started

    seconds(WARMUP_STEPS[case.device])
    return TIMED_STEPS[case.device] * case.shape.batch / seconds(TIMED_STEPS[case.device])


def main(model: str, data: str, shape: str, device: str, threads: str, *precisions: str) -> None:
    print(*(rate(model, Case(shape, 0, device, p, int(threads), data)) for p in precisions))


if __name__ == "__main__":
    main(*sys.argv[1:])
