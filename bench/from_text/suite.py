"""The whole job for an SAE at every block, until the last of ours is as good as sparsify's."""

import json
from argparse import Namespace
from dataclasses import asdict

import transformers

from from_text.job import PEER, race_at
from learning import curves
from peers.cases import OURS
from whole_runs.programs import BenchmarkError

COLUMNS = "{:>5}{:>16}{:>18}"


def summary(blocks: list[curves.Results]) -> str:
    """sparsify is charged only its quickest run, though each block has its best rate's FVU."""
    lines = [COLUMNS.format("block", "sparsify's FVU", "our time to it")]
    reached, shortest_will_do = [], True
    for block, results in enumerate(blocks):
        curve = results.curves()[OURS]
        seconds = curves.seconds_to(results.fvu, curve)
        sooner = curve[0].fvu < results.fvu
        shortest_will_do &= sooner
        if seconds is None:
            verdict = "not reached"
        else:
            verdict = f"{'at most ' * sooner}{seconds:.2f} s"
            reached.append(seconds)
        lines.append(COLUMNS.format(block, f"{results.fvu:.4f}", verdict))

    theirs = min(run.seconds for run in blocks[0].runs if run.trainer == PEER)
    if len(reached) < len(blocks):
        verdict = f"not reached: give more --rows. sparsify took {theirs:.2f} s"
    else:
        most, least = ("at most ", "at least ") if shortest_will_do else ("", "")
        ours, ratio = f"{most}{max(reached):.2f} s", f"{least}{theirs / max(reached):.1f}"
        verdict = f"{ours}. sparsify took {theirs:.2f} s, {ratio} times ours"
    return "\n".join([*lines, f"time to sparsify's FVU at every block: {verdict}"])


def race(options: Namespace) -> None:
    try:
        config = transformers.AutoConfig.from_pretrained(options.model, local_files_only=True)
    except (OSError, ValueError) as error:
        raise BenchmarkError(f"transformers cannot open {options.model}") from error
    blocks = race_at(options, range(config.num_hidden_layers))
    print("", summary(blocks), "", sep="\n", flush=True)
    if options.json:
        options.json.write_text(json.dumps([asdict(each) for each in blocks], indent=2) + "\n")
