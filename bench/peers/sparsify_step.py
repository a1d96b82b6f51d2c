"""sparsify's SparseCoder, stepped as its Trainer steps it, with PyTorch's fused Adam."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from peers.cases import AUX_WEIGHT, LEARNING_RATE, Case
from peers.imports import import_sparsify

PACKAGES = ("eai-sparsify",)


class SparsifyTrainer:
    """The Trainer itself takes only a language model and text, so its loop is repeated here."""

    def __init__(self, first_batch: Tensor, latents: int, k: int, lr: float) -> None:
        device = first_batch.device
        sparsify = import_sparsify(device.type)
        config = sparsify.SparseCoderConfig(num_latents=latents, k=k)
        self.coder: Any = sparsify.SparseCoder(first_batch.shape[1], config, device, torch.float32)
        self.coder.b_dec.data = first_batch.mean(0)
        self.adam = torch.optim.Adam(self.coder.parameters(), lr=lr, fused=True)
        self.rows_since_fired = torch.zeros(latents, dtype=torch.long, device=device)
        self.aux_weight = AUX_WEIGHT
        self.cpu_autocast = False

    def step(self, rows: Tensor, dead: Tensor | None) -> Tensor:
        """Train on one batch and return its reconstruction."""
        self.coder.set_decoder_norm_to_unit_norm()
        with torch.autocast("cpu", torch.bfloat16, enabled=self.cpu_autocast):
            output = self.coder(rows, dead_mask=dead)
        (output.fvu + self.aux_weight * output.auxk_loss).backward()
        self.coder.remove_gradient_parallel_to_decoder_directions()
        self.adam.step()
        self.adam.zero_grad()
        self.rows_since_fired += len(rows)
        self.rows_since_fired.index_fill_(0, output.latent_indices.flatten(), 0)
        reconstruction: Tensor = output.sae_out.detach()
        return reconstruction


def load(device: str) -> None:
    import_sparsify(device)


def make_step(case: Case, first_batch: Tensor, dead: Tensor) -> Callable[[Tensor], Tensor]:
    trainer = SparsifyTrainer(first_batch, case.shape.latents, case.shape.k, LEARNING_RATE)
    trainer.cpu_autocast = case.device == "cpu" and case.precision == "bf16"
    # With no mask it skips AuxK, and the wait for the GPU that counting the mask takes.
    mask = dead if case.dead_latents else None
    return lambda rows: trainer.step(rows, mask)
