#!/usr/bin/env python3
"""Six training steps and then inference, of cross-layer transcoders and of crosscoders.

It is dense PyTorch autograd in f64. It writes layers.safetensors, which the C tests replay in f32.
With --check it writes nothing, and fails if that file is not what it would write.
"""

import argparse
import math
import sys
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import torch
from architectures import is_positive
from safetensors.torch import load_file, save_file
from topk import mean_square_norm, relu_of_largest, variance
from torch import Tensor

FIXTURE = Path(__file__).with_suffix(".safetensors")
STEPS, BATCH, LATENTS, K = 6, 8, 24, 3
WIDTHS, TARGET_WIDTH = (4, 7, 6), 5
LAYERS = len(WIDTHS)
LR, ADAM_EPS = 0.01, 0.1  # so large that a step depends on its gradient's size
L1, BANDWIDTH, AUX_WEIGHT = 0.2, 0.4, 0.25


class Selection:
    """How one dictionary turns z into codes, and what it remembers between steps."""

    def __init__(self, rule: str, threshold: Tensor) -> None:
        self.rule, self.threshold = rule, threshold
        self.dead = torch.zeros(LATENTS, dtype=torch.bool)
        self.integral = 0.0

    def infer(self, z: Tensor) -> Tensor:
        if self.rule == "topk":
            return relu_of_largest(z, K)
        return z * is_positive(z - self.threshold)

    def train(self, z: Tensor, step: int, worth: Tensor | float) -> tuple[Tensor, Tensor | float]:
        """The codes and their penalty. BatchTopK ranks by z times its latent's `worth`."""
        if self.rule == "topk":
            return self.infer(z), 0.0
        if self.rule == "jumprelu":
            return self._jump(z)
        scores = relu_of_largest((z * worth).detach().reshape(1, -1), K * BATCH).reshape(z.shape)
        self.threshold.lerp_(scores[scores > 0].min() / worth, 10 / (step + 10))
        return z * (scores > 0), 0.0

    def _jump(self, z: Tensor) -> tuple[Tensor, Tensor]:
        above = z.detach() - self.threshold
        # The step's value, with the slope in the threshold of a ramp as wide as the bandwidth.
        ramp = above * is_positive(BANDWIDTH / 2 - above.abs()) / BANDWIDTH
        slope, fires = ramp - ramp.detach(), is_positive(above)
        l0 = (fires + slope).sum(dim=1).mean()
        excess = float(np.clip(math.log(l0.item() / K), -1, 1))
        stride = max(self.integral, 1)
        self.integral += 0.2 * stride * float(np.clip(excess, -0.1, 0.1))
        steered = L1 * (1 + self.integral + 20 * stride * excess)
        return z * fires + self.threshold.detach() * slope, steered * l0

    def aux_k(self, z: Tensor, decoder: Tensor, e: Tensor) -> Tensor | float:
        if not self.dead.any():
            return 0.0
        a = relu_of_largest(z[:, self.dead], min(e.shape[1] // 2, int(self.dead.sum())))
        e = e.detach()
        return AUX_WEIGHT * mean_square_norm(a @ decoder[self.dead] - e) / variance(e)


class Model(ABC):
    """`streams` are the inputs, and then any targets. Names end in a dictionary's suffix."""

    suffixes: tuple[str, ...]

    def __init__(self, rule: str, seed: int) -> None:
        self._generator = np.random.RandomState(seed)  # NumPy never changes this one's stream
        self.p: dict[str, Tensor] = {}
        rows = (STEPS + 1) * BATCH  # the last batch is for inference
        # Each stream has a spread of its own, so that another one's variance would not do.
        self.streams = [
            self.draw(0.7 + 0.2 * i, rows, width, about=0.3 * i)
            for i, width in enumerate(self.stream_widths())
        ]
        self.means = [x.mean(dim=0) for x in self.streams]
        self.variances = [variance(x) for x in self.streams]
        self.draw_matrices()
        self.selections = []
        for suffix in self.suffixes:
            self.p["b_enc" + suffix] = self.draw(0.1, LATENTS, about=-0.3)
            threshold = self.draw(0.2, LATENTS, about=0.8 if rule == "jumprelu" else 0).abs()
            self.selections.append(Selection(rule, threshold))
            if rule != "topk":
                self.p["threshold" + suffix] = threshold
        self.moments = {
            name: weight.requires_grad_().new_zeros(2, *weight.shape)
            for name, weight in self.p.items()
            if rule == "jumprelu" or not name.startswith("threshold")
        }

    def draw(self, spread: float, *shape: int, about: float = 0) -> Tensor:
        """In f64, with values that f32 holds exactly."""
        return torch.from_numpy(self._generator.normal(about, spread, shape)).float().double()

    @abstractmethod
    def stream_widths(self) -> tuple[int, ...]: ...

    @abstractmethod
    def draw_matrices(self) -> None: ...

    @abstractmethod
    def z(self, rows: list[Tensor]) -> list[Tensor]:
        """One for each dictionary."""

    @abstractmethod
    def predict(self, f: list[Tensor]) -> Tensor:
        """All predicted streams, side by side."""

    @abstractmethod
    def loss(self, rows: list[Tensor], step: int) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The loss, the FVU and the codes."""

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Adam, written out because importing torch.optim's would double this script's time."""
        for name, (mean, square) in self.moments.items():
            weight = self.p[name]
            lr, beta2 = (5 * LR, 0.9) if name.startswith("threshold") else (LR, 0.999)
            mean.lerp_(weight.grad, 1 - 0.9)
            square.lerp_(weight.grad.square(), 1 - beta2)
            spread = (square / (1 - beta2 ** (step + 1))).sqrt()
            weight -= lr * mean / (1 - 0.9 ** (step + 1)) / (spread + ADAM_EPS)
            weight.grad = None


class CrossLayer(Model):
    suffixes = tuple(f"_{layer}" for layer in range(LAYERS))

    def stream_widths(self) -> tuple[int, ...]:
        return (*WIDTHS, *[TARGET_WIDTH] * LAYERS)

    def draw_matrices(self) -> None:
        for i, width in enumerate(WIDTHS):
            self.p[f"W_enc_{i}"] = self.draw(width**-0.5, LATENTS, width)
            self.p[f"W_dec_{i}"] = self.draw(0.3, LATENTS, LAYERS - i, TARGET_WIDTH)
            self.p[f"b_dec_{i}"] = self.draw(0.3, TARGET_WIDTH, about=1)

    def z(self, rows: list[Tensor]) -> list[Tensor]:
        return [
            (rows[i] - self.means[i]) @ self.p[f"W_enc_{i}"].T + self.p[f"b_enc_{i}"]
            for i in range(LAYERS)
        ]

    def predict(self, f: list[Tensor]) -> Tensor:
        targets = [
            self.p[f"b_dec_{t}"] + sum(f[i] @ self.p[f"W_dec_{i}"][:, t - i] for i in range(t + 1))
            for t in range(LAYERS)
        ]
        return torch.cat(targets, dim=1)

    def loss(self, rows: list[Tensor], step: int) -> tuple[Tensor, Tensor, list[Tensor]]:
        z = self.z(rows)
        chosen = [select.train(z[i], step, 1.0) for i, select in enumerate(self.selections)]
        f = [codes for codes, _ in chosen]
        e = (torch.cat(rows[LAYERS:], dim=1) - self.predict(f)).split(TARGET_WIDTH, dim=1)
        variances = self.variances[LAYERS:]
        fvus = torch.stack([mean_square_norm(e[t]) / variances[t] for t in range(LAYERS)])
        total = fvus.sum()
        for i, select in enumerate(self.selections):
            turn = step % (LAYERS - i)
            total = total + select.aux_k(z[i], self.p[f"W_dec_{i}"][:, turn], e[i + turn])
            total = total + chosen[i][1] / variances[i]
        return total, fvus.mean(), f


class Crosscoder(Model):
    suffixes = ("",)

    def stream_widths(self) -> tuple[int, ...]:
        return WIDTHS

    def draw_matrices(self) -> None:
        width = sum(WIDTHS)
        decoder = torch.nn.functional.normalize(self.draw(1, LATENTS, width))
        self.p["W_enc"] = self.draw(width**-0.5, LATENTS, width)
        self.p["W_dec"] = decoder.float().double()
        self.p["b_dec"] = self.draw(0.3, width)

    def z(self, rows: list[Tensor]) -> list[Tensor]:
        parts = zip(rows, self.means, self.p["W_enc"].split(WIDTHS, dim=1), strict=True)
        return [self.p["b_enc"] + sum((x - mean) @ encoder.T for x, mean, encoder in parts)]

    def predict(self, f: list[Tensor]) -> Tensor:
        return f[0] @ self.p["W_dec"] + self.p["b_dec"]

    def loss(self, rows: list[Tensor], step: int) -> tuple[Tensor, Tensor, list[Tensor]]:
        (z,), (select,), decoder = self.z(rows), self.selections, self.p["W_dec"]
        norms = sum(part.norm(dim=1) for part in decoder.detach().split(WIDTHS, dim=1))
        f, penalty = select.train(z, step, norms)
        e = torch.cat(rows, dim=1) - self.predict([f])
        fvu = mean_square_norm(e) / sum(self.variances)
        aux = select.aux_k(z, decoder, e)
        return fvu + penalty / sum(self.variances) + aux, fvu, [f]

    @torch.no_grad()
    def update(self, step: int) -> None:
        """A latent's decoder, over all streams together, keeps norm 1."""
        decoder = self.p["W_dec"]
        decoder.grad -= torch.linalg.vecdot(decoder.grad, decoder)[:, None] * decoder
        super().update(step)
        decoder.copy_(torch.nn.functional.normalize(decoder))


def stored(group: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{group}.{name}": tensor.detach().float() for name, tensor in tensors.items()}


def run(m: Model) -> dict[str, Tensor]:
    start = stored("start", m.p)
    *batches, unseen = map(list, zip(*(x.split(BATCH) for x in m.streams), strict=True))
    history = []
    for step, rows in enumerate(batches):
        loss, fvu, f = m.loss(rows, step)
        loss.backward()
        m.update(step)
        for select, codes in zip(m.selections, f, strict=True):
            select.threshold.detach().clamp_(min=0)
            select.dead = (codes <= 0).all(dim=0)
            if not select.dead.any():
                sys.exit("a step leaves AuxK no dead latent: change the seed or the sizes")
        firing = torch.stack(f) > 0
        dead = torch.stack([select.dead for select in m.selections]).double().mean()
        history.append([loss.item(), fvu.item(), firing.sum(2).double().mean().item(), dead.item()])

    f = [select.infer(z) for select, z in zip(m.selections, m.z(unseen), strict=True)]
    return {
        "loss_fvu_l0_dead": torch.tensor(history, dtype=torch.float64),
        **stored("stream", {str(i): x for i, x in enumerate(m.streams)}),
        **start,
        **stored("end", m.p),
        **stored("unseen", {"codes": torch.cat(f, dim=1), "predicted": m.predict(f)}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare with the committed file")
    check = parser.parse_args().check
    tensors: dict[str, Tensor] = {}
    for rule in ("topk", "batchtopk", "jumprelu"):
        models = {"cross_layer_transcoder": CrossLayer(rule, 0), "crosscoder": Crosscoder(rule, 0)}
        for kind, model in models.items():
            tensors |= {f"{rule}_{kind}.{name}": value for name, value in run(model).items()}
    if check:
        torch.testing.assert_close(load_file(FIXTURE), tensors, rtol=2e-7, atol=1e-9)
    else:
        save_file(tensors, FIXTURE)


if __name__ == "__main__":
    main()
