"""A TopK trainer written for torch.compile: dense products, static shapes, no wait for the GPU."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from peers.cases import AUX_WEIGHT, LEARNING_RATE, Case

PACKAGES = ()


def _keep_largest(pre_activations: Tensor, k: int) -> tuple[Tensor, Tensor]:
    values, latents = pre_activations.topk(k, sorted=False)
    return torch.zeros_like(pre_activations).scatter(1, latents, values.relu()), latents


class TopKSae(nn.Module):
    def __init__(self, case: Case, first_batch: Tensor, dead: Tensor) -> None:
        super().__init__()
        shape, device = case.shape, first_batch.device
        directions = functional.normalize(torch.randn(shape.latents, shape.width, device=device))
        self.w_enc = nn.Parameter(directions.clone())
        self.w_dec = nn.Parameter(directions)
        self.b_enc = nn.Parameter(torch.zeros(shape.latents, device=device))
        self.b_dec = nn.Parameter(first_batch.mean(0))
        self.variance = first_batch.var(0).sum()
        self.dead_latents = dead.nonzero().flatten()
        self.k = shape.k
        self.aux_k = min(shape.width // 2, case.dead_latents)
        self.device_type = device.type
        self.autocast = case.precision == "bf16"

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the loss, the reconstruction and the latents that fired."""
        with torch.autocast(self.device_type, torch.bfloat16, enabled=self.autocast):
            pre_activations = functional.linear(rows - self.b_dec, self.w_enc, self.b_enc)
            codes, fired = _keep_largest(pre_activations, self.k)
            reconstruction = codes @ self.w_dec + self.b_dec
            error = rows - reconstruction
            loss = error.square().sum(1).mean() / self.variance
            if self.aux_k:
                dead_codes, _ = _keep_largest(pre_activations[:, self.dead_latents], self.aux_k)
                target = error.detach()
                aux_error = dead_codes @ self.w_dec[self.dead_latents] - target
                loss = loss + AUX_WEIGHT * aux_error.square().sum(1).mean() / target.var(0).sum()
        return loss, reconstruction.detach(), fired


def _project(gradient: Tensor, decoder: Tensor) -> None:
    gradient.sub_((gradient * decoder).sum(1, keepdim=True) * decoder)


def _renormalise(decoder: Tensor) -> None:
    decoder.mul_(decoder.square().sum(1, keepdim=True).rsqrt())


def load(_device: str) -> None:
    # Drops the last case's graphs and the tensors they hold, and imports the compiler.
    torch.compiler.reset()


def make_step(case: Case, first_batch: Tensor, dead: Tensor) -> Callable[[Tensor], Tensor]:
    sae = TopKSae(case, first_batch, dead)
    adam = torch.optim.Adam(sae.parameters(), lr=LEARNING_RATE, fused=True)
    forward = torch.compile(sae.forward, fullgraph=True, dynamic=False)
    project = torch.compile(_project, fullgraph=True, dynamic=False)
    renormalise = torch.compile(_renormalise, fullgraph=True, dynamic=False)
    rows_since_fired = torch.zeros_like(dead, dtype=torch.long)
    decoder = sae.w_dec.detach()

    def step(rows: Tensor) -> Tensor:
        loss, reconstruction, fired = forward(rows)
        loss.backward()
        assert sae.w_dec.grad is not None
        project(sae.w_dec.grad, decoder)
        adam.step()
        adam.zero_grad()
        renormalise(decoder)
        rows_since_fired.add_(len(rows)).index_fill_(0, fired.flatten(), 0)
        return reconstruction

    return step
