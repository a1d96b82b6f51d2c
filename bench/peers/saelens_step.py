"""SAELens's SAEs under its own SAETrainer, with that trainer's Adam and clipping."""

from typing import Any

import torch
from torch import Tensor

from peers.cases import LEARNING_RATE, Case
from peers.imports import import_saelens, saelens_training_classes

PACKAGES = ("sae-lens", "transformer-lens")
# How each architecture's class names begin, and what it calls the weight of its penalty.
NAMES = {
    "topk": ("TopK", ""),
    "jumprelu": ("JumpReLU", "l0_coefficient"),
    "gated": ("Gated", "l1_coefficient"),
    "relu": ("Standard", "l1_coefficient"),
}


def _make_sae(case: Case) -> Any:
    import_saelens()
    prefix, coefficient = NAMES[case.arch]
    sae_class, config_class = saelens_training_classes(prefix)
    sparsity = {coefficient: case.settings["l1"]} if coefficient else {"k": case.shape.k}
    config = config_class(
        d_in=case.shape.width, d_sae=case.shape.latents, device=case.device, **sparsity
    )
    return sae_class(config)


@torch.no_grad()
def _start_sparse(sae: Any, case: Case, rows: Tensor) -> None:
    """Lower the bias until about k latents fire on a row.

    Its products are dense at any L0, so the thousands of steps that would bring it there by
    training are spared.
    """
    kth_largest = ((rows - sae.b_dec) @ sae.W_enc).topk(case.shape.k).values[:, -1]
    (sae.b_gate if case.arch == "gated" else sae.b_enc).sub_(kth_largest.mean())


class Step:
    def __init__(self, case: Case, first_batch: Tensor, dead: Tensor) -> None:
        self.sae = _make_sae(case)
        self.sae.b_dec.data = first_batch.mean(0)
        if case.codes == "sparse":
            _start_sparse(self.sae, case, first_batch)
        _, training = import_saelens()
        config = training.SAETrainerConfig(
            total_training_samples=10**9,
            train_batch_size_samples=case.shape.batch,
            lr=LEARNING_RATE,
            lr_end=LEARNING_RATE,
            device=case.device,
            autocast=case.precision == "bf16",
        )
        self.trainer = training.SAETrainer(config, self.sae, data_provider=iter(()))
        self.steps_since_fired = dead * (config.dead_feature_window + 1.0)

    def __call__(self, rows: Tensor) -> Tensor:
        self.trainer.n_forward_passes_since_fired.copy_(self.steps_since_fired)
        reconstruction: Tensor = self.trainer.step(rows).sae_out.detach()
        self.trainer.n_training_steps += 1
        return reconstruction

    @torch.no_grad()
    def l0(self, rows: Tensor) -> float:
        return int(self.sae.encode(rows).to_dense().count_nonzero()) / len(rows)


def load(_device: str) -> None:
    import_saelens()


make_step = Step
