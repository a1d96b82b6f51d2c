#!/usr/bin/env python3
"""Ten training steps of a TopK SAE with AuxK, in dense PyTorch autograd and f64.

It writes topk.safetensors, which the C tests replay in f32. With --check it writes nothing, and
fails if that file is not what it would write.
"""

import argparse
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

FIXTURE = Path(__file__).with_suffix(".safetensors")
STEPS, BATCH, WIDTH = 10, 16, 12
NEAR_TIE = 2e-5  # f32 could rank a closer pair the other way


@dataclass(frozen=True)
class Case:
    latents: int
    k: int
    dead_after: int
    seed: int = 0
    bias: float = 0.0  # about which b_enc starts
    clip: float = 0.0
    lr: float = 0.01
    warmup: int = 3
    decay: float = 0.4
    aux_weight: float = 1 / 32


CASES = {
    # Some of the k largest are negative, so the ReLU matters.
    "none_dead": Case(latents=24, k=4, dead_after=10**6, bias=-1.0),
    # Fewer than WIDTH / 2 are dead, so AuxK takes them all.
    "few_dead": Case(latents=24, k=3, dead_after=BATCH, seed=2),
    # The dead count lies on both sides of 128, to whose multiples the trainer pads it.
    "many_dead": Case(latents=180, k=2, dead_after=2 * BATCH, seed=1),
    "clipped": Case(latents=40, k=3, dead_after=BATCH, clip=0.05),
}


def relu_of_largest(z: Tensor, k: int) -> Tensor:
    """z where it is positive and among its row's k largest, and 0 elsewhere."""
    ranked = z.detach().sort(dim=1, descending=True).values
    tied = k < z.shape[1] and (ranked[:, k - 1] - ranked[:, k]).min() < NEAR_TIE
    if tied or ranked[:, :k].abs().min() < NEAR_TIE:
        sys.exit("a case has a near-tie: change its seed or its sizes")
    return torch.where(z >= ranked[:, k - 1 : k], z.relu(), 0.0)


def mean_square_norm(rows: Tensor) -> Tensor:
    return rows.square().sum(dim=1).mean()


def variance(rows: Tensor) -> Tensor:
    return mean_square_norm(rows - rows.mean(dim=0))


def forward(
    case: Case, p: dict[str, Tensor], x: Tensor, dead: Tensor, data_variance: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, the FVU and the codes."""
    z = (x - p["b_dec"]) @ p["W_enc"].T + p["b_enc"]
    f = relu_of_largest(z, case.k)
    e = x - (f @ p["W_dec"] + p["b_dec"])
    fvu = mean_square_norm(e) / data_variance
    if not dead.any():
        return fvu, fvu, f
    e = e.detach()
    a = relu_of_largest(z[:, dead], min(WIDTH // 2, int(dead.sum())))
    aux = mean_square_norm(a @ p["W_dec"][dead] - e) / variance(e)
    return fvu + case.aux_weight * aux, fvu, f


@torch.no_grad()
def update(case: Case, p: dict[str, Tensor], adam: torch.optim.Adam, step: int) -> None:
    w = p["W_dec"]
    w.grad -= (w.grad * w).sum(dim=1, keepdim=True) * w
    if case.clip:
        torch.nn.utils.clip_grad_norm_(p.values(), case.clip)
    rise, fall = (step + 1) / case.warmup, (STEPS - step) / (case.decay * STEPS)
    adam.param_groups[0]["lr"] = case.lr * min(1.0, rise, fall)
    adam.step()
    adam.zero_grad()
    w /= w.norm(dim=1, keepdim=True)


def starting_point(case: Case) -> tuple[Tensor, dict[str, Tensor]]:
    """The rows of all steps and the first weights, in f32."""
    generator = np.random.RandomState(case.seed)  # NumPy never changes this one's stream

    def normal(*shape: int) -> Tensor:
        return torch.from_numpy(generator.standard_normal(shape))

    rows = normal(STEPS * BATCH, WIDTH) + normal(WIDTH)
    decoder = torch.nn.functional.normalize(normal(case.latents, WIDTH), dim=1)
    weights = {
        "W_enc": decoder + 0.1 * normal(case.latents, WIDTH),
        "W_dec": decoder,
        "b_enc": case.bias + 0.1 * normal(case.latents),
        "b_dec": rows.mean(dim=0) + 0.1 * normal(WIDTH),
    }
    return rows.float(), {name: weight.float() for name, weight in weights.items()}


def run(case: Case) -> dict[str, Tensor]:
    rows, start = starting_point(case)
    p = {name: weight.double().requires_grad_() for name, weight in start.items()}
    adam = torch.optim.Adam(p.values())
    silent_rows = torch.zeros(case.latents, dtype=torch.long)
    history = []
    for step, x in enumerate(rows.double().split(BATCH)):
        loss, fvu, f = forward(case, p, x, silent_rows >= case.dead_after, variance(rows.double()))
        loss.backward()
        update(case, p, adam, step)
        silent_rows = torch.where((f > 0).any(dim=0), 0, silent_rows + BATCH)
        dead = int((silent_rows >= case.dead_after).sum())
        history.append([loss.item(), fvu.item(), int((f > 0).sum()) / BATCH, dead])

    return {
        "rows": rows.reshape(STEPS, BATCH, WIDTH),
        "loss_fvu_l0_dead": torch.tensor(history, dtype=torch.float64),
        **{name: torch.tensor(value, dtype=torch.float64) for name, value in asdict(case).items()},
        **{f"start.{name}": weight for name, weight in start.items()},
        **{f"end.{name}": weight.detach().float() for name, weight in p.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare with the committed file")
    check = parser.parse_args().check
    tensors = {
        f"{case_name}.{name}": tensor
        for case_name, case in CASES.items()
        for name, tensor in run(case).items()
    }
    if check:
        torch.testing.assert_close(load_file(FIXTURE), tensors, rtol=2e-7, atol=1e-9)
    else:
        save_file(tensors, FIXTURE)


if __name__ == "__main__":
    main()
