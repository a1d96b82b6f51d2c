#!/usr/bin/env python3
"""Time the whole job, from text to a TopK SAE, beside sparsify's own trainer.

The part `job` times each run as a process, from start to exit. Ours is `train_sae train` with its
defaults. sparsify's has Adam, its best rate, a model that ends at the block, and text that is
tokenised already. The target is the FVU that it reaches. The part `suite` is that job for
every block in one run, and gives the time until all reach their targets. The part `model` times
the language model alone, beside transformers. The status is 1 if a part failed.
"""

import sys
from pathlib import Path

from peers.usage import BUILD, Parser, default_device, positive, positive_integer, row_count
from whole_runs.programs import BenchmarkError

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tools"))

PARTS = ("job", "suite", "model")
ROWS = [1_000_000, 2_000_000, 4_000_000, 8_000_000]


def make_parser() -> Parser:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("--text", type=Path, required=True, metavar="PATH", help="to train on")
    add("--heldout", type=Path, metavar="PATH", help="text to score on")
    add("--heldout-rows", type=row_count, default=200_000, help="default: 200k")
    add("--model", default="gpt2", help="a folder, or a name in the cache (default: gpt2)")
    add("--block", type=int, default=8, help="whose output gives the rows (default: 8)")
    add("--context", type=positive_integer, default=128, help="default: 128")
    add("--latents", type=positive_integer, default=24_576, help="default: 24576")
    add("--k", type=positive_integer, default=32, help="default: 32")
    add("--rows", nargs="+", type=row_count, default=ROWS, help="ours (default: 1M 2M 4M 8M)")
    add("--peer-rows", type=row_count, default=16_000_000, help="sparsify's (default: 16M)")
    add("--lr", nargs="+", type=positive, default=[1e-3, 3e-3], help="its (default: 1e-3 3e-3)")
    add("--batch", type=positive_integer, default=32, help="its contexts a step (default: 32)")
    add("--parts", nargs="+", choices=PARTS, default=["job", "model"], help="default: job model")
    add(
        "--precision",
        choices=("bf16", "f32"),
        default="bf16",
        help="of sparsify's language model, and of both in the part `model` (default: bf16)",
    )
    add("--device", choices=("cpu", "cuda"), default=default_device(), help="default: a GPU if any")
    add("--build", type=Path, default=BUILD, metavar="DIR", help="holds train_sae (default: build)")
    add("--timeout", type=positive_integer, default=3600, help="seconds a run (default: 3600)")
    add("--pytorch", action="store_true", help="also the installed package, on a PyTorch model")
    add("--json", type=Path, metavar="FILE", help="also write the runs here")
    add("extra", nargs="*", metavar="OPTION", help="after --, more options for train_sae train")
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    races = {"job", "suite"}.intersection(options.parts)
    if races and not options.heldout:
        parser.error("the parts `job` and `suite` need --heldout")
    if len(races) > 1 and options.json:
        parser.error("--json has room for the part `job` or `suite`, but not both")
    if options.k > options.latents:
        parser.error(f"--k {options.k} is more than --latents {options.latents}")
    if options.context < 2 or options.peer_rows < options.batch * (options.context - 1):
        parser.error("--peer-rows must fill a --batch of contexts, each of two tokens or more")
    parser.require_program(options.build / "train_sae", "--build")
    if options.json:
        parser.require_writable(options.json)
    options.hook = f"blocks.{options.block}.hook_resid_post"

    import torch  # only now, as it takes seconds

    from from_text import job, model_alone, suite
    from saetape_torch import SaetapeError

    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch finds no GPU")
    failed = False
    for part in options.parts:
        try:
            {"job": job.race, "suite": suite.race, "model": model_alone.race}[part](options)
        except (BenchmarkError, SaetapeError) as error:
            print(f"the part `{part}` failed: {error}", flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
