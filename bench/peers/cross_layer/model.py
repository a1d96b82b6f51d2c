"""What the ways share: the weights, BatchTopK's selection, and the step around the gradients.

The loss is saetape's: the sum over the layers of FVU and AuxK, though a layer's AuxK always takes
its own target. Nothing is whitened. As in bench_step, one batch is every layer's input and target,
but no work is shared between them.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from peers.cases import LEARNING_RATE, Case


class Transcoder(nn.Module):
    def __init__(self, case: Case, first_batch: Tensor, dead: Tensor) -> None:
        super().__init__()
        self.shape = shape = case.shape
        layers, latents, width = range(shape.layers), shape.latents, shape.width
        with first_batch.device:
            self.w_enc = nn.ParameterList(torch.randn(latents, width) / width for _ in layers)
            self.b_enc = nn.ParameterList(torch.zeros(latents) for _ in layers)
            # A layer's decoders into its own target and all later ones, side by side.
            self.w_dec = nn.ParameterList(
                torch.randn(latents, (shape.layers - i) * width) / width for i in layers
            )
        self.b_dec = nn.Parameter(first_batch.mean(0).repeat(shape.layers))
        self.variance = first_batch.var(0).sum()
        # Tensor cores are slow unless sizes are multiples of 8, so it is spared any rest.
        self.dead_latents = dead.nonzero().flatten()[: int(dead.sum()) // 8 * 8]
        self.aux_k = min(max(width // 2, 1), len(self.dead_latents))
        self.dtype = torch.bfloat16 if case.precision == "bf16" else torch.float32


# Sets the gradients for a batch. It returns the predictions [batch, layers * width], and what
# `largest` gave.
Backward = Callable[[Transcoder, Tensor], tuple[Tensor, Tensor, Tensor]]


def largest(z: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k * batch largest of each layer's z [batch, latents], and their flat places.

    They all lie in the k * batch groups with the largest maxima. So two small searches give what
    one of the whole matrix would, in a fraction of its time.
    """
    layers, batch, latents = z.shape
    size = math.gcd(latents, 2 ** int(math.log2(latents / k) / 2))
    groups = z.view(layers, -1, size)
    best = groups.amax(2).topk(k * batch, sorted=False).indices
    candidates = groups.gather(1, best[:, :, None].expand(-1, -1, size))
    values, places = candidates.flatten(1).topk(k * batch, sorted=False)
    return values, best.gather(1, places // size) * size + places % size


def keep_largest(z: Tensor, k: int) -> Tensor:
    """For AuxK: the ReLU of each row's k largest, and 0 elsewhere."""
    if k == z.shape[1]:
        return z.relu()
    least = z.detach().topk(k, sorted=False).values.amin(1, keepdim=True)
    return torch.where(z >= least, z.relu(), 0)


def step_with(backward: Backward, model: Transcoder) -> Callable[[Tensor], Tensor]:
    """Like any BatchTopK trainer, it also follows the thresholds and which latents fire."""
    shape, device = model.shape, model.b_dec.device
    adam = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE, fused=True)
    thresholds = torch.zeros(shape.layers, device=device)
    rows_since_fired = torch.zeros(shape.layers, shape.latents, dtype=torch.long, device=device)

    def step(rows: Tensor) -> Tensor:
        predicted, values, places = backward(model, rows)
        adam.step()
        adam.zero_grad()
        thresholds.lerp_(values.amin(1).float(), 0.01)
        rows_since_fired.add_(len(rows)).scatter_(1, places % shape.latents, 0)
        return predicted.view(len(rows), shape.layers, -1).transpose(0, 1)

    return step
