"""One forward and backward pass on each side, and the check that they agree."""

from collections.abc import Callable, Sequence

import torch

from named_ops.cases import Problem
from saetape_torch import Context, Tensor

TOLERANCE = 1e-4


class OurPass:
    """The tensors cross once, here, so that a pass is only the calls that a C program makes."""

    def __init__(self, c: Context, op: Callable[..., Sequence[Tensor]], problem: Problem) -> None:
        self._c, self._op = c, op
        self._inputs = [c.from_torch(t) for t in problem.inputs]
        self._cotangents = [c.from_torch(t) for t in problem.cotangents]
        pairs = zip(self._inputs, problem.inputs, strict=True)
        self._params = [c.param(ours) for ours, theirs in pairs if theirs.requires_grad]

    def _run(self) -> list[Tensor]:
        outputs = self._op(self._c, *self._inputs)
        self._c.backward_from(outputs[: len(self._cotangents)], self._cotangents)
        # Reading a gradient makes it dense, as PyTorch's is.
        return [*outputs, *map(self._c.grad, self._params)]

    def _reset(self) -> None:
        for param in self._params:
            self._c.zero_grad(param)
        self._c.tape_reset()  # this also forgets the sorted ids, so each pass sorts again

    def __call__(self) -> None:
        self._run()
        self._reset()

    def results(self) -> list[torch.Tensor]:
        """The outputs, then the gradients."""
        results = [self._c.to_torch(t) for t in self._run()]
        self._reset()
        self._c.wait()
        return results


class TheirPass:
    def __init__(self, op: Callable[..., Sequence[torch.Tensor]], problem: Problem) -> None:
        self._op, self._problem = op, problem
        self._params = [t for t in problem.inputs if t.requires_grad]

    def __call__(self) -> list[torch.Tensor]:
        """The outputs, then the gradients."""
        outputs, cotangents = self._op(*self._problem.inputs), self._problem.cotangents
        gradients = torch.autograd.grad(outputs[: len(cotangents)], self._params, cotangents)
        return [*outputs, *gradients]


@torch.no_grad()
def disagreement(actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> str | None:
    """Says where two lists of results differ by more than rounding."""
    for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
        if a.shape != b.shape or a.dtype != b.dtype:
            return f"result {index} is {a.dtype} {[*a.shape]}, not {b.dtype} {[*b.shape]}"
        if b.is_floating_point():
            # By row, since a hot row sums thousands of terms and rounds that much more.
            scale = b.abs().amax(-1, keepdim=True) + b.square().mean().sqrt()
            wrong = ~((a - b).abs() <= TOLERANCE * scale)
        else:
            wrong = a != b
        if wrong.any():
            return f"result {index} differs in {int(wrong.sum()):,} of {b.numel():,} elements"
    return None
