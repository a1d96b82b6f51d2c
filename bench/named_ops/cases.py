"""The ops that are timed: their inputs, and each one written for saetape and for PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from saetape_torch import Activation, Context, Tensor

TABLE_ROWS, IDS, BATCH = 65_536, 262_144, 4_096  # on a GPU
CPU_DIVISOR = 8
WIDTH, LATENTS, ATOMS, K = 768, 24_576, 64, 32
EPSILON = 1e-12


@dataclass(frozen=True)
class Problem:
    """Inputs, of which some require a gradient, and a cotangent for each leading output."""

    inputs: Sequence[torch.Tensor]
    cotangents: Sequence[torch.Tensor]


@dataclass(frozen=True)
class Case:
    make_problem: Callable[[torch.device], Problem]
    ours: Callable[..., Sequence[Tensor]]
    theirs: Callable[..., Sequence[torch.Tensor]]
    h100_target_ms: float
    cpu_target_speedup: float = 1 / 1.05  # over the faster PyTorch


def _scaled(count: int, device: torch.device) -> int:
    return count // CPU_DIVISOR if device.type == "cpu" else count


def _uniform_ids(device: torch.device) -> torch.Tensor:
    return torch.randint(_scaled(TABLE_ROWS, device), (_scaled(IDS, device),), device=device)


def _zipf_ids(device: torch.device) -> torch.Tensor:
    """The row of rank r is drawn in proportion to 1 / r, and the ranks lie anywhere."""
    weights = 1 / (1 + torch.randperm(_scaled(TABLE_ROWS, device), device=device))
    return torch.multinomial(weights, _scaled(IDS, device), replacement=True)


def _normal(device: torch.device, rows: int, *dims: int, grad: bool = False) -> torch.Tensor:
    return torch.randn(_scaled(rows, device), *dims, device=device, requires_grad=grad)


def _gather_problem(ids: Callable[[torch.device], torch.Tensor], device: torch.device) -> Problem:
    table = _normal(device, TABLE_ROWS, WIDTH, grad=True)
    return Problem([table, ids(device)], [_normal(device, IDS, WIDTH)])


def _index_add_problem(
    ids: Callable[[torch.device], torch.Tensor], device: torch.device
) -> Problem:
    """dst is a constant on both sides, since its gradient is only the cotangent itself."""
    dst, src = _normal(device, TABLE_ROWS, WIDTH), _normal(device, IDS, WIDTH, grad=True)
    return Problem([dst, ids(device), src], [_normal(device, TABLE_ROWS, WIDTH)])


def _silu_mul_problem(device: torch.device) -> Problem:
    inputs = [_normal(device, BATCH, LATENTS, grad=True) for _ in range(2)]
    return Problem(inputs, [_normal(device, BATCH, LATENTS)])


def _topk_problem(device: torch.device) -> Problem:
    # Each row shuffles the normal quantiles. Plain draws hold ties, which PyTorch breaks anyhow.
    shares = (torch.arange(LATENTS, dtype=torch.float64) + 0.5) / LATENTS
    quantiles = torch.special.ndtri(shares).float().to(device)
    x = quantiles[_normal(device, BATCH, LATENTS).argsort()]
    return Problem([x.requires_grad_()], [_normal(device, BATCH, K)])


def _residual_em_problem(device: torch.device) -> Problem:
    inputs = [_normal(device, BATCH, WIDTH), _normal(device, BATCH, ATOMS, WIDTH, grad=True)]
    return Problem(inputs, [_normal(device, BATCH, ATOMS) for _ in range(2)])


def _our_gather(c: Context, table: Tensor, ids: Tensor) -> Sequence[Tensor]:
    return (c.gather(table, ids),)


def _their_gather(table: torch.Tensor, ids: torch.Tensor) -> Sequence[torch.Tensor]:
    return (table.index_select(0, ids),)


def _our_index_add(c: Context, dst: Tensor, ids: Tensor, src: Tensor) -> Sequence[Tensor]:
    return (c.index_add(dst, ids, src),)


def _their_index_add(
    dst: torch.Tensor, ids: torch.Tensor, src: torch.Tensor
) -> Sequence[torch.Tensor]:
    return (dst.index_add(0, ids, src),)


def _our_silu_mul(c: Context, a: Tensor, b: Tensor) -> Sequence[Tensor]:
    return (c.activation_mul(a, b, Activation.SILU),)


def _their_silu_mul(a: torch.Tensor, b: torch.Tensor) -> Sequence[torch.Tensor]:
    return (torch.nn.functional.silu(a) * b,)


def _our_topk(c: Context, x: Tensor) -> Sequence[Tensor]:
    return c.topk(x, K)


def _their_topk(x: torch.Tensor) -> Sequence[torch.Tensor]:
    values, ids = x.topk(K)
    return values, ids


def _our_residual_em(c: Context, x: Tensor, recon: Tensor) -> Sequence[Tensor]:
    return c.residual_em_score(x, recon, nonneg=False)


def _their_residual_em(x: torch.Tensor, recon: torch.Tensor) -> Sequence[torch.Tensor]:
    rows = x.unsqueeze(1)
    code = (recon * rows).sum(-1) / recon.square().sum(-1).clamp_min(EPSILON)
    error = code.unsqueeze(-1) * recon - rows
    return code, error.square().sum(-1) / rows.square().sum(-1).clamp_min(EPSILON)


CASES = {
    "gather": Case(partial(_gather_problem, _uniform_ids), _our_gather, _their_gather, 1.10),
    "gather-zipf": Case(partial(_gather_problem, _zipf_ids), _our_gather, _their_gather, 0.90),
    "index-add": Case(
        partial(_index_add_problem, _uniform_ids), _our_index_add, _their_index_add, 1.10
    ),
    "index-add-zipf": Case(
        partial(_index_add_problem, _zipf_ids), _our_index_add, _their_index_add, 0.90
    ),
    "silu-mul": Case(_silu_mul_problem, _our_silu_mul, _their_silu_mul, 1.10),
    "top-32": Case(_topk_problem, _our_topk, _their_topk, 0.40, cpu_target_speedup=2),
    "residual-em": Case(_residual_em_problem, _our_residual_em, _their_residual_em, 0.92),
}
