#!/usr/bin/env python3
"""Six training steps of each architecture but plain TopK, in dense PyTorch autograd and f64.

It writes architectures.safetensors, which the C tests replay in f32. With --check it writes
nothing, and fails if that file is not what it would write.
"""

import argparse
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from topk import NEAR_TIE, mean_square_norm, relu_of_largest, variance
from torch import Tensor

FIXTURE = Path(__file__).with_suffix(".safetensors")
STEPS, BATCH, WIDTH, TARGET_WIDTH, LATENTS = 6, 16, 8, 6, 64
PLANNED_STEPS = 60  # of which the L1 penalty's warm-up is a twentieth
# With an epsilon this large, Adam's step depends on a gradient's size and not only on its sign.
LR, ADAM_EPS = 0.01, 0.1
SPARSE_BIAS = -2.2  # under 1/32 of z is then positive, so the C codes take their sparse form


@dataclass(frozen=True)
class Case:
    arch: str
    settings: dict[str, float]
    bias: float = 0.0  # about which the encoder's bias starts
    seed: int = 0

    @property
    def family(self) -> str:
        return self.arch.split("_")[0]

    @property
    def is_transcoder(self) -> bool:
        return "transcoder" in self.arch


STEERED = {"k": 6, "l1": 0.2, "bandwidth": 0.4}
CASES = {
    "batchtopk": Case("batchtopk", {"k": 3}),
    "matryoshka": Case("matryoshka", {"k": 4}),
    "relu_dense": Case("relu", {"l1": 0.5}),
    "relu_sparse": Case("relu", {"l1": 0.5}, bias=SPARSE_BIAS),
    "gated_dense": Case("gated", {"l1": 0.5}, seed=1),
    "gated_sparse": Case("gated", {"l1": 0.5}, bias=SPARSE_BIAS),
    "jumprelu_dense": Case("jumprelu", {"l1": 0.3, "bandwidth": 0.4}, seed=1),
    "jumprelu_sparse": Case("jumprelu", {"l1": 0.3, "bandwidth": 0.4}, bias=SPARSE_BIAS),
    "jumprelu_steered": Case("jumprelu", STEERED, bias=-1.0),
    "topk_transcoder": Case("topk_transcoder", {"k": 3}),
    "topk_skip": Case("topk_skip_transcoder", {"k": 3}),
    "batchtopk_transcoder": Case("batchtopk_transcoder", {"k": 3}),
    "batchtopk_skip": Case("batchtopk_skip_transcoder", {"k": 3}),
    "jumprelu_transcoder": Case("jumprelu_transcoder", STEERED, bias=-1.0),
    "jumprelu_skip": Case("jumprelu_skip_transcoder", STEERED, bias=-1.0),
}


def is_positive(z: Tensor) -> Tensor:
    if z.abs().min() < NEAR_TIE:
        sys.exit("a case has a near-tie: change its seed or its sizes")
    return z > 0


class Model:
    """The weights, and what a step's loss needs beside them."""

    def __init__(self, case: Case, start: dict[str, Tensor], x: Tensor, y: Tensor) -> None:
        self.case, self.input_mean, self.target_variance = case, x.mean(dim=0), variance(y)
        self.p = {name: weight.double().requires_grad_() for name, weight in start.items()}
        self.step = 0
        self.dead = torch.zeros(LATENTS, dtype=torch.bool)
        self.smallest_kept = 0.0
        self.steering = 0.0

    def project(self, x: Tensor) -> Tensor:
        return (x - (self.input_mean if self.case.is_transcoder else self.p["b_dec"])) @ self.p[
            "W_enc"
        ].T

    def residual(self, f: Tensor, x: Tensor, y: Tensor) -> Tensor:
        skipped = (x - self.input_mean) @ self.p["W_skip"].T if "W_skip" in self.p else 0
        return y - (f @ self.p["W_dec"] + self.p["b_dec"] + skipped)

    def aux_k(self, z: Tensor, e: Tensor) -> Tensor | float:
        if not self.dead.any():
            return 0.0
        a = relu_of_largest(z[:, self.dead], min(e.shape[1] // 2, int(self.dead.sum())))
        e = e.detach()
        return mean_square_norm(a @ self.p["W_dec"][self.dead] - e) / variance(e) / 32

    def l1_penalty(self, f: Tensor) -> Tensor:
        warmth = min(1.0, (self.step + 1) / (PLANNED_STEPS / 20))
        return warmth * self.case.settings["l1"] * (f @ self.p["W_dec"].norm(dim=1)).mean()


# Each of these gives the loss and the codes.


def ranked(m: Model, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    z, k = m.project(x) + m.p["b_enc"], int(m.case.settings["k"])
    if m.case.family == "topk":
        f = relu_of_largest(z, k)
    else:
        f = relu_of_largest(z.reshape(1, -1), k * BATCH).reshape(z.shape)
        m.smallest_kept += (f[f > 0].min().item() - m.smallest_kept) * 10 / (m.step + 10)
    groups = [1, 2, 4, 8, 17] if m.case.family == "matryoshka" else [32]
    prefixes = [torch.arange(LATENTS) < stop for stop in np.cumsum(groups) * LATENTS // 32]
    errors = torch.stack([mean_square_norm(m.residual(f * inside, x, y)) for inside in prefixes])
    return errors.mean() / m.target_variance + m.aux_k(z, m.residual(f, x, y)), f


def relu(m: Model, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    z = m.project(x) + m.p["b_enc"]
    f = z * is_positive(z)
    return mean_square_norm(m.residual(f, x, y)) + m.l1_penalty(f), f


def gated(m: Model, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    u = m.project(x)
    gate, magnitude = u + m.p["b_gate"], u * m.p["r_mag"].exp() + m.p["b_mag"]
    f = is_positive(gate) * magnitude * is_positive(magnitude)
    errors = [mean_square_norm(m.residual(codes, x, y)) for codes in (f, gate.relu())]
    return errors[0] + errors[1] + m.l1_penalty(gate.relu()), f


def jumprelu(m: Model, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    z, theta, settings = m.project(x) + m.p["b_enc"], m.p["threshold"], m.case.settings
    fires = is_positive(z - theta)
    window = is_positive(settings["bandwidth"] / 2 - (z - theta).abs())
    # This is 0, and its slope in theta is the one that stands in for the jump's.
    jump = (theta.detach() - theta) * window / settings["bandwidth"]
    f = z * fires + theta.detach() * jump
    l0 = (fires + jump).sum() / BATCH
    weight = settings["l1"]
    if "k" in settings:
        excess = min(max(math.log(l0.item() / settings["k"]), -1), 1)
        stride = min(max(m.steering, 1), 1000)
        m.steering += 0.2 * stride * min(max(excess, -0.1), 0.1)
        weight *= 1 + m.steering + 20 * stride * excess
    e = m.residual(f, x, y)
    return mean_square_norm(e) + weight * l0 + m.target_variance * m.aux_k(z, e), f


LOSSES: dict[str, Callable[[Model, Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    "topk": ranked,
    "batchtopk": ranked,
    "matryoshka": ranked,
    "relu": relu,
    "gated": gated,
    "jumprelu": jumprelu,
}


def starting_point(case: Case) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """The inputs and targets of all steps and the first weights, in f32."""
    generator = np.random.RandomState(case.seed)  # NumPy never changes this one's stream

    def normal(*shape: int) -> Tensor:
        return torch.from_numpy(generator.standard_normal(shape)).float()

    def directions(width: int) -> Tensor:
        return torch.nn.functional.normalize(normal(LATENTS, width).double(), dim=1).float()

    x = normal(STEPS * BATCH, WIDTH) + 0.3 * normal(WIDTH)
    y = x[:, :TARGET_WIDTH].abs() + normal(TARGET_WIDTH) if case.is_transcoder else x
    weights = {
        "W_enc": directions(WIDTH),
        "W_dec": directions(y.shape[1]),
        "b_dec": 0.3 * normal(y.shape[1]),
        "b_gate" if case.family == "gated" else "b_enc": case.bias + 0.1 * normal(LATENTS),
    }
    if case.family == "gated":
        weights |= {"b_mag": case.bias + 0.5 * normal(LATENTS), "r_mag": 0.2 * normal(LATENTS)}
    if case.family == "jumprelu":
        weights["threshold"] = 0.2 * normal(LATENTS).abs()
    if "skip" in case.arch:
        weights["W_skip"] = 0.2 * normal(TARGET_WIDTH, WIDTH)
    return x, y, weights


def new_adam(p: dict[str, Tensor]) -> torch.optim.Adam:
    groups: list[dict] = [{"params": [w for name, w in p.items() if name != "threshold"]}]
    if "threshold" in p:
        groups.append({"params": [p["threshold"]], "lr": 5 * LR, "betas": (0.9, 0.9)})
    return torch.optim.Adam(groups, lr=LR, eps=ADAM_EPS)


@torch.no_grad()
def update(m: Model, adam: torch.optim.Adam) -> None:
    w = m.p["W_dec"]
    unit_decoder = not m.case.is_transcoder and m.case.family not in ("relu", "gated")
    if unit_decoder:
        w.grad -= (w.grad * w).sum(dim=1, keepdim=True) * w
    adam.step()
    adam.zero_grad()
    if unit_decoder:
        w /= w.norm(dim=1, keepdim=True)
    if "threshold" in m.p:
        m.p["threshold"].clamp_(min=0)


def run(case: Case) -> dict[str, Tensor]:
    inputs, targets, start = starting_point(case)
    m = Model(case, start, inputs.double(), targets.double())
    adam = new_adam(m.p)
    history = []
    for x, y in zip(inputs.double().split(BATCH), targets.double().split(BATCH), strict=True):
        loss, f = LOSSES[case.family](m, x, y)
        fvu = mean_square_norm(m.residual(f, x, y)) / m.target_variance
        history.append([loss.item(), fvu.item(), int((f > 0).sum()) / BATCH])
        loss.backward()
        update(m, adam)
        m.step += 1
        m.dead = ~(f > 0).any(dim=0)

    end = {name: weight.detach().float() for name, weight in m.p.items()}
    if case.family in ("batchtopk", "matryoshka"):
        end["threshold"] = torch.full((LATENTS,), m.smallest_kept)
    settings = {name: torch.tensor(v, dtype=torch.float64) for name, v in case.settings.items()}
    return {
        "inputs": inputs,
        **({"targets": targets} if case.is_transcoder else {}),
        "loss_fvu_l0": torch.tensor(history, dtype=torch.float64),
        **{f"setting.{name}": value for name, value in settings.items()},
        **{f"start.{name}": weight for name, weight in start.items()},
        **{f"end.{name}": weight for name, weight in end.items()},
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
