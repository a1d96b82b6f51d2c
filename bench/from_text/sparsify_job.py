"""sparsify's whole job, as a process: python -m from_text.sparsify_job SETTINGS_AS_JSON

Its last line is the seconds that it took once the language model was loaded.
"""

import json
import sys
import time
from argparse import Namespace

import torch

from from_text.inputs import model_up_to
from peers.imports import import_sparsify_trainer


def train(settings: Namespace) -> None:
    sparsify_config, sparsify_trainer = import_sparsify_trainer(settings.device)
    contexts = torch.load(settings.contexts)
    config = sparsify_config.TrainConfig(
        sparsify_config.SaeConfig(num_latents=settings.latents, k=settings.k),
        batch_size=settings.batch,
        layers=settings.blocks,
        exclude_tokens=[int(contexts[0, 0])],
        optimizer="adam",
        lr=settings.lr,
        lr_warmup_steps=min(len(contexts) // settings.batch // 20, 1000),
        save_every=len(contexts) + 1,  # so only at the end
        save_dir=settings.out,
        log_to_wandb=False,
    )
    model = model_up_to(max(settings.blocks), settings.model, settings.precision, settings.device)
    dataset = [{"input_ids": ids} for ids in contexts]
    started = time.monotonic()
    sparsify_trainer.Trainer(config, dataset, model).fit()
    print(f"\n{time.monotonic() - started}")


if __name__ == "__main__":
    train(Namespace(**json.loads(sys.argv[1])))
