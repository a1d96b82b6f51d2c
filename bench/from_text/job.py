"""Each trainer's whole job in turn, with its saved models scored on the same held-out rows."""

from argparse import Namespace

import torch

from from_text import trainers
from from_text.inputs import shuffled_contexts
from learning import curves
from learning.dictionary import score
from peers.cases import OURS

TIMING = """Each time is from start to exit, and in brackets from when PyTorch has the language
model. sparsify's text is tokenised already."""
PEER, PACKAGE = "sparsify", "package"


def race_at(options: Namespace, blocks: range) -> list[curves.Results]:
    """For each block. Its target is the best FVU that any of sparsify's rates gave there."""
    heldout = trainers.heldout_rows(options, blocks)
    steps = options.peer_rows // (options.batch * (options.context - 1))
    contexts = shuffled_contexts(options, steps * options.batch)
    hardware = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    sizes = f"{options.latents:,} latents, k {options.k}; {hardware}"
    titles = [f"{options.model}, {trainers.hook_of(block)}, {sizes}" for block in blocks]
    together = f"{options.model}, {len(blocks)} blocks, {sizes}"
    print(together if len(blocks) > 1 else titles[0], TIMING, sep="\n")
    print(f"block {curves.COLUMN_NAMES}", flush=True)
    runs: list[list[curves.Run]] = [[] for _ in blocks]

    def record(trainer: str, rows: int, lr: float | None, trained: trainers.Trained) -> None:
        seconds, once_loaded, saes = trained
        brackets = "" if once_loaded is None else f"  ({once_loaded:.2f})"
        for block, sae, x, own in zip(blocks, saes, heldout, runs, strict=True):
            scores = score(sae, x)
            own.append(curves.Run(trainer, rows, lr, seconds, scores.fvu, scores.dead))
            print(f"{block:>5} {own[-1].line()}{brackets}", flush=True)

    for rows in sorted(set(options.rows)):
        record(OURS, rows, None, trainers.ours(options, blocks, rows, from_pytorch=False))
        if options.pytorch:
            record(PACKAGE, rows, None, trainers.ours(options, blocks, rows, from_pytorch=True))
    peer_rows = contexts[:, 1:].numel()
    for lr in options.lr:
        record(PEER, peer_rows, lr, trainers.sparsify(options, blocks, contexts, lr))
    return [
        curves.Results(title, min(run.fvu for run in own if run.trainer == PEER), own)
        for title, own in zip(titles, runs, strict=True)
    ]


def race(options: Namespace) -> None:
    (results,) = race_at(options, range(options.block, options.block + 1))
    print("", curves.summary(results), "", sep="\n", flush=True)
    if options.json:
        options.json.write_text(results.to_json())
