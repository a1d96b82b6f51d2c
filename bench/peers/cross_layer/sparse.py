"""A step with sparse codes and its backward pass written out, on any two sparse products.

Only the encoders' forward products and AuxK are dense.
"""

from collections.abc import Callable
from dataclasses import astuple, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from peers.cases import AUX_WEIGHT, Case, Shape
from peers.cross_layer import dense
from peers.cross_layer.model import Transcoder, keep_largest, largest, step_with

CHECKED = Shape(width=200, latents=192, k=5, batch=31, layers=3)
TOLERANCE = 1e-4  # of a difference's norm, over the reference's
AuxK = Callable[..., tuple[Tensor, Tensor, Tensor]]  # _aux_k_gradients, compiled or not


class Entries(NamedTuple):
    """Where a sparse matrix of `height` rows has values, in the order of its rows."""

    rows: Tensor
    columns: Tensor
    height: int


class Products(NamedTuple):
    # times(entries, values, matrix, out): sparse @ matrix in f32, added to `out` unless it is None.
    times: Callable[[Entries, Tensor, Tensor, Tensor | None], Tensor]
    # dots(entries, left, right): left @ right.T, at the entries only.
    dots: Callable[[Entries, Tensor, Tensor], Tensor]
    take_bf16: bool


def _aux_k_gradients(
    z: Tensor, x: Tensor, decoder: Tensor, excess: Tensor, spread: Tensor, k: int
) -> tuple[Tensor, Tensor, Tensor]:
    """For the dead latents' W_enc, b_enc and W_dec. `excess` is the prediction less the target."""
    codes, decoder = keep_largest(z, k), decoder.to(x.dtype)
    to_output = ((codes @ decoder + excess) * (2 * AUX_WEIGHT / len(x) / spread)).to(x.dtype)
    to_z = to_output @ decoder.T * (codes > 0)
    return (to_z.T @ x).float(), to_z.sum(0, dtype=torch.float32), (codes.T @ to_output).float()


def _add_aux_k(aux_k: AuxK, model: Transcoder, z: Tensor, x: Tensor, excess: Tensor) -> None:
    dead, width = model.dead_latents, model.shape.width
    for i, own in enumerate(excess.split(width, 1)):
        w_enc, b_enc, w_dec = model.w_enc[i], model.b_enc[i], model.w_dec[i]
        gradients = aux_k(z[i][:, dead], x, w_dec[dead, :width], own, own.var(0).sum(), model.aux_k)
        totals = w_enc.grad, b_enc.grad, w_dec.grad[:, :width]
        for total, gradient in zip(totals, gradients, strict=True):
            total.index_add_(0, dead, gradient)


@torch.no_grad()
def backward(
    products: Products, aux_k: AuxK, model: Transcoder, rows: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    shape, x = model.shape, rows.to(model.dtype)
    z = x.new_empty(shape.layers, len(x), shape.latents)
    for i, (w, b) in enumerate(zip(model.w_enc, model.b_enc, strict=True)):
        torch.addmm(b.to(x.dtype), x, w.to(x.dtype).T, out=z[i])
    values, places = largest(z, shape.k)

    # All layers' codes are sorted at once: by row, and then by latent for the transposes.
    places, order = places.sort()
    values = values.gather(1, order).float().relu()
    row_of, latent_of = (places // shape.latents).int(), (places % shape.latents).int()
    latents_t, order = latent_of.sort()
    rows_t, values_t = row_of.gather(1, order), values.gather(1, order)

    dtype = model.dtype if products.take_bf16 else torch.float32
    decoders = [decoder.to(dtype) for decoder in model.w_dec]
    predicted = model.b_dec.repeat(len(x), 1)
    for i, decoder in enumerate(decoders):
        codes = Entries(row_of[i], latent_of[i], len(x))
        products.times(codes, values[i], decoder, predicted[:, i * shape.width :])
    excess = (predicted.view(len(x), shape.layers, -1) - rows[:, None]).flatten(1)
    weight = 2 / (len(x) * model.variance)
    model.b_dec.grad = excess.sum(0) * weight
    to_predicted, inputs = (excess * weight).to(dtype), rows.to(dtype)

    for i, decoder in enumerate(decoders):
        transposed = Entries(latents_t[i], rows_t[i], shape.latents)
        to_output = to_predicted[:, i * shape.width :]
        to_z = products.dots(transposed, decoder, to_output) * (values_t[i] > 0)
        model.w_dec[i].grad = products.times(transposed, values_t[i], to_output, None)
        model.w_enc[i].grad = products.times(transposed, to_z, inputs, None)
        model.b_enc[i].grad = to_z.new_zeros(shape.latents).index_add_(0, latents_t[i], to_z)
    if model.aux_k:
        _add_aux_k(aux_k, model, z, x, excess)
    return predicted, values, places


def check(products: Products, case: Case) -> None:
    """Compare a small model's gradients with those of dense autograd, in f32."""
    rows = torch.randn(CHECKED.batch, CHECKED.width, device=case.device)
    dead = torch.arange(CHECKED.latents, device=case.device) % 8 > 0
    model = Transcoder(replace(case, precision="f32", sizes=astuple(CHECKED)), rows, dead)
    expected = torch.autograd.grad(dense.forward(model, rows)[0], [*model.parameters()])
    backward(products, _aux_k_gradients, model, rows)
    for (name, weight), reference in zip(model.named_parameters(), expected, strict=True):
        assert weight.grad is not None
        difference = float((weight.grad - reference).norm() / reference.norm())
        if not difference < TOLERANCE:
            raise ArithmeticError(f"{name}'s gradient is {difference:.1e} from the dense one")


def make_step(
    products: Products, case: Case, first_batch: Tensor, dead: Tensor
) -> Callable[[Tensor], Tensor]:
    check(products, case)
    aux_k = torch.compile(_aux_k_gradients)
    return step_with(partial(backward, products, aux_k), Transcoder(case, first_batch, dead))
