"""SAELens's TopK SAE under its own SAETrainer, with that trainer's Adam and clipping."""

from collections.abc import Callable

from torch import Tensor

from peers.cases import LEARNING_RATE, Case
from peers.imports import import_saelens

PACKAGES = ("sae-lens", "transformer-lens")


def load(_device: str) -> None:
    import_saelens()


def make_step(case: Case, first_batch: Tensor, dead: Tensor) -> Callable[[Tensor], Tensor]:
    topk, training = import_saelens()
    shape = case.shape
    sae = topk.TopKTrainingSAE(
        topk.TopKTrainingSAEConfig(
            d_in=shape.width, d_sae=shape.latents, k=shape.k, device=case.device
        )
    )
    sae.b_dec.data = first_batch.mean(0)
    config = training.SAETrainerConfig(
        total_training_samples=10**9,
        train_batch_size_samples=shape.batch,
        lr=LEARNING_RATE,
        lr_end=LEARNING_RATE,
        device=case.device,
        autocast=case.precision == "bf16",
    )
    trainer = training.SAETrainer(config, sae, data_provider=iter(()))
    steps_since_fired = dead * (config.dead_feature_window + 1.0)

    def step(rows: Tensor) -> Tensor:
        trainer.n_forward_passes_since_fired.copy_(steps_since_fired)
        reconstruction: Tensor = trainer.step(rows).sae_out.detach()
        trainer.n_training_steps += 1
        return reconstruction

    return step
