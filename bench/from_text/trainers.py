"""Each trainer's whole job as a process, for one block or for several together."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from safetensors.torch import load_file

from from_text.inputs import train_sae
from learning.dictionary import Dictionary, load_dictionary
from peers.shards import read_shards
from whole_runs.programs import flags, run

SHARED_SETTINGS = ("model", "latents", "k", "batch", "precision", "device")
FROM_PYTORCH = """import json, sys, time, saetape, torch, transformers
keywords = json.loads(sys.argv[1])
dtype = {"bf16": torch.bfloat16, "f32": torch.float32}[keywords.pop("precision")]
model = transformers.AutoModel.from_pretrained(keywords.pop("model"), dtype=dtype)
model.to(keywords["device"])
started = time.monotonic()
saetape.train(model=model, **keywords)
print(time.monotonic() - started)"""


class Trained(NamedTuple):
    seconds: float
    once_loaded: float | None  # the part of those after PyTorch has the language model
    saes: list[Dictionary]  # for each block


def hook_of(block: int | str) -> str:
    return f"blocks.{block}.hook_resid_post"


def _row_options(options: Namespace, blocks: range) -> dict[str, object]:
    hook = hook_of(f"{blocks[0]}-{blocks[-1]}" if len(blocks) > 1 else blocks[0])
    return {"hook": hook, "context": options.context, "device": options.device}


def heldout_rows(options: Namespace, blocks: range) -> list[torch.Tensor]:
    words = flags(text=options.heldout, tokens=options.heldout_rows, precision="f32")
    keys = map(hook_of, blocks) if len(blocks) > 1 else ["activation"]
    with TemporaryDirectory() as out:
        train_sae(options, "activations", *words, *flags(out=out, **_row_options(options, blocks)))
        return [read_shards(Path(out), options.device, key=key) for key in keys]


def ours(options: Namespace, blocks: range, rows: int, from_pytorch: bool) -> Trained:
    folders = map(hook_of, blocks) if len(blocks) > 1 else ["."]
    with TemporaryDirectory() as out:
        given = _row_options(options, blocks) | {"text": str(options.text), "out": out}
        given |= {"tokens": rows, "latents": options.latents, "k": options.k}
        if from_pytorch:
            given |= {"model": options.model, "precision": options.precision}
            done = run([sys.executable, "-c", FROM_PYTORCH, json.dumps(given)], options.timeout)
        else:
            done = train_sae(options, "train", *flags(**given), *options.extra)
        saes = [load_dictionary(Path(out, name), options.device) for name in folders]
        return Trained(done.seconds, float(done.output.split()[-1]) if from_pytorch else None, saes)


def _load_sparsify(options: Namespace, out: Path, block: int) -> Dictionary:
    """Its folder has the name of the block's module, such as h.8."""
    (saved,) = out.rglob(f"*.{block}/sae.safetensors")
    weights = load_file(saved, device=options.device)
    w_enc, b_enc, b_dec = weights["encoder.weight"].T, weights["encoder.bias"], weights["b_dec"]
    return Dictionary(b_dec, w_enc, b_enc, weights["W_dec"], b_dec, options.k)


def sparsify(options: Namespace, blocks: range, contexts: torch.Tensor, lr: float) -> Trained:
    with TemporaryDirectory() as out:
        settings = {name: getattr(options, name) for name in SHARED_SETTINGS}
        settings |= {"blocks": [*blocks], "lr": lr, "out": out, "contexts": f"{out}/contexts.pt"}
        torch.save(contexts, settings["contexts"])
        command = [sys.executable, "-m", "from_text.sparsify_job", json.dumps(settings)]
        done = run(command, options.timeout)
        saes = [_load_sparsify(options, Path(out), block) for block in blocks]
        return Trained(done.seconds, float(done.output.split()[-1]), saes)
