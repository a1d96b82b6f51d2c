"""Models pass between train_sae and the real sparsify, in both directions."""

import pytest
import torch
from sparsify import SparseCoder, SparseCoderConfig

import agreement
import ours


@torch.no_grad()
def outputs(coder, rows):
    result = coder(rows)
    z = coder.encoder(rows if coder.cfg.transcode else rows - coder.b_dec)
    codes = torch.zeros_like(z).scatter(1, result.latent_indices, result.latent_acts)
    near_ties = agreement.near_topk_ties(z, coder.cfg.k)
    return agreement.Outputs(codes, result.sae_out, near_ties, coder.cfg.transcode)


@pytest.mark.parametrize("options", ["--k 8", "--k 8 --target", "--k 8 --target --skip"])
def test_sparsify_reproduces_our_model(options, train, data, tmp_path):
    folder = train(options)
    ours.train_sae("export", "--sae", folder, "--format", "sparsify", "--out", tmp_path / "theirs")
    coder = SparseCoder.load_from_disk(tmp_path / "theirs")
    assert coder.cfg.normalize_decoder == ("--target" not in options)
    theirs = outputs(coder, data.rows)
    agreement.assert_same_outputs(theirs, folder, data)
    assert agreement.assert_same_figures(theirs, folder, data)["fvu"] < 0.6


@pytest.mark.parametrize(
    "config",
    [
        {"num_latents": 200},
        {"expansion_factor": 4},
        {"num_latents": 200, "transcode": True},
        {"num_latents": 200, "transcode": True, "skip_connection": True},
    ],
    ids=str,
)
def test_we_reproduce_a_model_that_sparsify_saved(config, data, tmp_path):
    coder = agreement.randomise(SparseCoder(32, SparseCoderConfig(k=8, **config)))
    folder = tmp_path / "theirs"
    coder.save_to_disk(folder)
    theirs = outputs(coder, data.rows)
    agreement.assert_same_outputs(theirs, folder, data)
    agreement.assert_same_figures(theirs, folder, data)
    agreement.assert_training_starts_from(theirs, folder, data, tmp_path / "ours")
