#!/usr/bin/env python3
"""Six training steps of a curve SAE and then its inference, in dense PyTorch autograd and f64.

Unlike the library it makes every point of every atom, and scores every atom's proposal. It writes
curve.safetensors, which the C tests replay in f32. With --check it writes nothing, and fails if
that file is not what it would write.
"""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import normalize

FIXTURE = Path(__file__).with_suffix(".safetensors")
STEPS, BATCH, WIDTH, ATOMS, HARMONICS, K, SEED = 6, 8, 12, 5, 2, 3, 1
ADAM_EPS = 1.0  # so large that a step shows the gradient's size, and not only its sign
NEAR_TIE = 5e-6  # f32 could rank a closer pair the other way


class Pick(NamedTuple):
    atom: Tensor
    angle: Tensor
    amplitude: Tensor
    share: Tensor


def least(scores: Tensor) -> Tensor:
    ranked = scores.detach().sort(dim=-1)
    if (ranked.values[..., 1] - ranked.values[..., 0]).min() < NEAR_TIE:
        sys.exit("there is a near-tie: change the seed or the sizes")
    return ranked.indices[..., 0]


def pick(b: Tensor, e: Tensor, grid: int) -> Pick:
    angles = torch.arange(grid, dtype=torch.float64) * 2 * torch.pi / grid
    waves = [wave(h * angles) for h in range(1, HARMONICS + 1) for wave in (torch.cos, torch.sin)]
    points = torch.stack(waves, dim=1) @ b
    e, rows = e.detach(), torch.arange(len(e))
    cosines = torch.einsum("nd,agd->nag", normalize(e, dim=1), normalize(points, dim=2))
    r = points[torch.arange(ATOMS), cosines.argmax(dim=2)]
    c = ((r * e[:, None]).sum(dim=2) / r.square().sum(dim=2)).relu()
    shares = c[..., None] * r
    q = (shares - e[:, None]).square().sum(dim=2) / e.square().sum(dim=1, keepdim=True)
    atom = least(q)
    return Pick(atom, angles[least(-cosines[rows, atom])], c[rows, atom], shares[rows, atom])


def pursue(b: Tensor, x: Tensor, grid: int, sweeps: int) -> list[Pick]:
    picks = []
    for _ in range(K):
        picks.append(pick(b, x - sum(p.share for p in picks), grid))
    for j in list(range(K)) * sweeps:
        picks[j] = pick(b, x - sum(p.share for p in picks[:j] + picks[j + 1 :]), grid)
    return picks


def unit_atoms(b: Tensor) -> Tensor:
    return b / b.norm(dim=(1, 2), keepdim=True)


def run() -> dict[str, Tensor]:
    generator = np.random.RandomState(SEED)  # NumPy never changes this one's stream
    rows = torch.from_numpy(generator.standard_normal((STEPS * BATCH, WIDTH))).float()
    start = torch.from_numpy(generator.standard_normal((ATOMS, 2 * HARMONICS, WIDTH)))
    start = unit_atoms(start).float()
    b = start.double().requires_grad_()
    adam = torch.optim.Adam([b], betas=(0.9, 0.99), eps=ADAM_EPS)
    losses = []
    mean = rows.double().mean(dim=0)
    for step, x in enumerate((rows - mean).split(BATCH)):
        e = x - sum(p.share for p in pursue(b, x, 32, 0))
        loss = e.square().sum(dim=1).mean()
        loss.backward()
        adam.param_groups[0]["lr"] = 0.05 * min(1.0, (STEPS - step) / (STEPS / 2))
        adam.step()
        adam.zero_grad()
        b.data = unit_atoms(b.data)
        losses.append(loss.detach())

    picks = pursue(b.detach(), rows[:BATCH] - mean, 128, 2)
    return {
        "rows": rows,
        "start": start,
        "losses": torch.stack(losses),
        "end": b.detach().float(),
        "atoms": torch.stack([p.atom for p in picks], dim=1),
        "angles": torch.stack([p.angle for p in picks], dim=1).float(),
        "amplitudes": torch.stack([p.amplitude for p in picks], dim=1).float(),
        "reconstruction": (mean + sum(p.share for p in picks)).float(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare with the committed file")
    if parser.parse_args().check:
        torch.testing.assert_close(load_file(FIXTURE), run(), rtol=2e-7, atol=1e-9)
    else:
        save_file(run(), FIXTURE)


if __name__ == "__main__":
    main()
