"""The language model alone, from token ids to the hook's rows, beside transformers."""

import statistics
from argparse import Namespace
from collections.abc import Callable
from ctypes import POINTER, Structure, byref, c_char_p, c_int, c_int64, c_void_p
from functools import partial

import torch

from from_text.inputs import model_up_to, shuffled_contexts
from peers.worker import seconds_when_idle
from saetape_torch import SIGNATURES, Context, Tensor, device_tag
from whole_runs.programs import BenchmarkError

# Tokens in a batch. The first of each pair is what train_sae takes.
BATCHES = {"cpu": (1024, 4096), "cuda": (16_384, 32_768)}
REPEATS = {"cpu": 3, "cuda": 20}
PRECISIONS = {"f32": 0, "bf16": 1}
MOST_FVU = 0.02  # far more than rounding gives, and far less than another block would
COLUMNS = "{:>8}{:>12}{:>14}{:>8}{:>14}"


class Hook(Structure):
    _fields_ = (("block", c_int), ("point", c_int), ("width", c_int64))


SIGNATURES.update(
    set_precision=(None, c_int),
    no_grad_begin=(None,),
    no_grad_end=(None,),
    lm_open=(c_void_p, c_char_p, c_int),
    lm_hook=(Hook, c_void_p, c_char_p),
    lm_rows=(None, c_void_p, Tensor, POINTER(Hook), c_int, POINTER(Tensor)),
)


class OurModel:
    def __init__(self, c: Context, options: Namespace) -> None:
        c.call("set_precision", PRECISIONS[options.precision])
        self._c = c
        self._lm = c.call(
            "lm_open", options.model.encode(), device_tag(torch.device(options.device))
        )
        self._hook = c.call("lm_hook", self._lm, options.hook.encode())

    def __call__(self, contexts: torch.Tensor) -> Tensor:
        """The rows live until the next call."""
        c, rows = self._c, Tensor()
        c.call("tape_reset")
        ids = c.from_torch(contexts)
        c.call("no_grad_begin")
        c.call("lm_rows", self._lm, ids, byref(self._hook), 1, byref(rows))
        c.call("no_grad_end")
        c.wait()
        c.call("free", ids)
        return rows


def _seconds(device: str, work: Callable[[], object]) -> float:
    started = seconds_when_idle(device)
    work()
    return seconds_when_idle(device) - started


def _fvu_between(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """Without position 0, whose huge norm would hide the others."""
    ours, theirs = (rows[:, 1:].flatten(0, 1).float() for rows in (ours, theirs))
    return float((ours - theirs).square().mean() / theirs.var(0).mean())


@torch.no_grad()
def race(options: Namespace) -> None:
    """The sides take turns on the same batches, and none comes twice."""
    device, repeats = options.device, REPEATS[options.device]
    sizes = [max(tokens // options.context, 1) for tokens in BATCHES[device]]
    contexts = shuffled_contexts(options, (1 + repeats) * max(sizes)).to(device)
    with Context(options.build / "libsaetape.so") as c:
        ours = OurModel(c, options)
        theirs = model_up_to(options.block, options.model, options.precision, device)
        print(f"{options.model} to {options.hook} in {options.precision}: median tokens a second")
        print(COLUMNS.format("contexts", "saetape", "transformers", "ratio", "FVU between"))
        for size in sizes:
            warm_up, *batches = contexts.split(size)[: 1 + repeats]
            fvu = _fvu_between(c.to_torch(ours(warm_up)), theirs(warm_up).last_hidden_state)
            if not fvu < MOST_FVU:
                raise BenchmarkError(f"the two models' rows differ by an FVU of {fvu:.2g}")
            pairs = [[_seconds(device, partial(f, ids)) for f in (ours, theirs)] for ids in batches]
            rates = [warm_up.numel() / statistics.median(side) for side in zip(*pairs, strict=True)]
            figures = *(f"{rate:,.0f}" for rate in rates), f"{rates[0] / rates[1]:.2f}"
            print(COLUMNS.format(size, *figures, f"{fvu:.1e}"), flush=True)
