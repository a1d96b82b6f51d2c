"""Dense products under autograd and torch.compile, with no wait for the GPU."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from peers.cases import AUX_WEIGHT, Case
from peers.cross_layer.model import Transcoder, keep_largest, largest, step_with

PACKAGES = ()


def forward(model: Transcoder, rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The loss, and then what a Backward returns."""
    shape, dead = model.shape, model.dead_latents
    with torch.autocast(rows.device.type, torch.bfloat16, enabled=model.dtype == torch.bfloat16):
        z = [functional.linear(rows, w, b) for w, b in zip(model.w_enc, model.b_enc, strict=True)]
        values, places = largest(torch.stack(z).detach(), shape.k)
        least = values.amin(1)
        predicted: Tensor = model.b_dec
        for i, decoder in enumerate(model.w_dec):
            codes = torch.where(z[i] >= least[i], z[i].relu(), 0)
            predicted = predicted + functional.pad(codes @ decoder, (i * shape.width, 0))
        error = rows.repeat(1, shape.layers) - predicted
        loss = error.square().sum(1).mean() / model.variance
        if model.aux_k:
            targets = error.detach().split(shape.width, 1)
            for i, decoder in enumerate(model.w_dec):
                codes = keep_largest(z[i][:, dead], model.aux_k)
                missed = codes @ decoder[dead, : shape.width] - targets[i]
                loss = loss + AUX_WEIGHT * missed.square().sum(1).mean() / targets[i].var(0).sum()
    return loss, predicted.detach(), values, places


def load(_device: str) -> None:
    torch.compiler.reset()  # which frees the graphs of the case before


def make_step(case: Case, first_batch: Tensor, dead: Tensor) -> Callable[[Tensor], Tensor]:
    compiled = torch.compile(forward, fullgraph=True, dynamic=False)

    def backward(model: Transcoder, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        loss, predicted, values, places = compiled(model, rows)
        loss.backward()
        return predicted, values, places

    return step_with(backward, Transcoder(case, first_batch, dead))
