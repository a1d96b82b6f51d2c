"""What it means for a peer and us to compute the same thing with one model."""

import json
import math
from dataclasses import dataclass

import pytest
import torch

import ours


@dataclass
class Outputs:
    """A peer's results on some rows."""

    codes: torch.Tensor
    reconstructions: torch.Tensor
    near_ties: torch.Tensor  # the codes that rounding could switch on or off
    is_transcoder: bool


def near(z, boundary):
    return (z - boundary).abs() <= 1e-5 * z.abs().amax(dim=1, keepdim=True)


def near_topk_ties(z, k):
    last_in_and_first_out = z.topk(k + 1).values[:, k - 1 :]
    return near(z, 0) | near(z, last_in_and_first_out.mean(dim=1, keepdim=True))


def assert_close_rows(actual, expected):
    assert ((actual - expected).norm(dim=1) <= 1e-4 * expected.norm(dim=1)).all()


def assert_same_outputs(theirs, model, data):
    codes = ours.codes(model, data.shard)
    switched = (codes > 0) != (theirs.codes > 0)
    assert not (switched & ~theirs.near_ties).any()
    settled = ~switched.any(dim=1)
    assert settled.float().mean() > 0.99
    assert (theirs.codes > 0).sum() > len(codes)
    assert (codes - theirs.codes)[settled].abs().max() <= 1e-5 * theirs.codes.max()

    width = theirs.reconstructions.shape[1]
    reconstructions = ours.reconstructions(model, data.rows, width, theirs.is_transcoder)
    assert_close_rows(reconstructions[settled], theirs.reconstructions[settled])


def dead_by_chance(active):
    firings, latents = active.sum(dim=0), active.shape[1]
    never, once, twice = (int((firings == times).sum()) for times in range(3))
    if_alike = latents * math.exp(-int(firings.sum()) / latents)
    return min(never, int(max(if_alike, once * (once - 1) / (2 * twice + 2)) + 0.5)) / latents


def assert_same_figures(theirs, model, data):
    """Returns what `train_sae eval` measured."""
    x = (data.target if theirs.is_transcoder else data.rows).double()
    y, active = theirs.reconstructions.double(), theirs.codes > 0
    expected = {
        "fvu": float((x - y).square().sum() / (x - x.mean(dim=0)).square().sum()),
        "mse": float((x - y).square().mean()),
        "l0": int(active.sum()) / len(x),
        "cosine": float(torch.cosine_similarity(x, y).mean()),
        "dead_fraction": int((~active).all(dim=0).sum()) / active.shape[1],
        "dead_by_chance": dead_by_chance(active),
        "rows": len(x),
        "outlier_rows": 0,
    }
    target = ["--target", data.shard] if theirs.is_transcoder else []
    printed = ours.train_sae("eval", "--sae", model, "--data", data.shard, *target, "--json")
    figures = json.loads(printed)
    assert figures.pop("outlier_fvu") is None
    assert figures == pytest.approx(expected, rel=1e-4)
    return figures


def assert_training_starts_from(theirs, model, data, out, needs_penalty=False):
    """With a learning rate of 0, --init must end with the model that it was given."""
    target = ["--target", data.shard] if theirs.is_transcoder else []
    options = ["--lr", 0, "--steps", 3, "--batch", 64]
    if needs_penalty:
        options += ["--l1", 2]
    ours.train_sae("train", "--init", model, "--data", data.shard, *target, *options, "--out", out)
    assert_same_outputs(theirs, out, data)


def randomise(model):
    """A peer starts its biases at 0 and ties its weights, which would hide mistakes."""
    torch.manual_seed(1)
    for parameter in model.parameters():
        parameter.data = 0.1 * torch.randn(parameter.shape)
    model.b_dec.data *= 50
    return model
