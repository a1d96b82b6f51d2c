"""Files that leave something unsaid, or say more than we use, against their own libraries."""

import dataclasses
import json

import numpy as np
import pytest
import torch
from sae_lens import SAE
from sparsify import SparseCoder, SparseCoderConfig

import agreement
import ours
import test_saelens
import test_sparsify


def export(model, to_format, out):
    ours.train_sae("export", "--sae", model, "--format", to_format, "--out", out)
    return out


def test_a_gemma_scope_transcoder_is_scored_as_saelens_runs_it(data, tmp_path):
    sae = test_saelens.random_model("jumprelu_transcoder", d_out=32, apply_b_dec_to_input=False)
    np.savez(tmp_path / "params.npz", **{k: v.numpy() for k, v in sae.state_dict().items()})
    theirs = test_saelens.outputs(sae, data.rows)
    agreement.assert_same_figures(theirs, tmp_path, data)
    agreement.assert_training_starts_from(theirs, tmp_path, data, tmp_path / "ours")


@pytest.mark.parametrize("skip", [False, True])
def test_an_early_sparsify_transcoder_is_scored_as_sparsify_runs_it(skip, data, tmp_path):
    config = SparseCoderConfig(k=8, num_latents=200, skip_connection=skip)
    folder = tmp_path / "theirs"
    agreement.randomise(SparseCoder(32, config)).save_to_disk(folder)
    keys = json.loads((folder / "cfg.json").read_text())
    del keys["transcode"]
    (folder / "cfg.json").write_text(json.dumps(keys))

    for model in (folder, export(folder, "sparsify", tmp_path / "copy")):
        theirs = test_sparsify.outputs(SparseCoder.load_from_disk(model), data.rows)
        theirs = dataclasses.replace(theirs, is_transcoder=True)
        agreement.assert_same_figures(theirs, folder, data)


@pytest.mark.parametrize("is_old", [False, True])
def test_saelens_gives_an_exported_model_its_heads_apart(is_old, tmp_path):
    hook = {"hook_name": "blocks.0.attn.hook_z"}
    test_saelens.random_model("standard", reshape_activations="hook_z").save_model(tmp_path)
    config = json.loads((tmp_path / "cfg.json").read_text())
    config["metadata"] |= hook
    if is_old:
        config = {"d_in": 32, "d_sae": 256, "dtype": "float32", "sae_lens_version": "3.2.0"} | hook
    (tmp_path / "cfg.json").write_text(json.dumps(config))

    heads = torch.randn(2, 3, 4, 8)
    copy = SAE.load_from_disk(export(tmp_path, "saelens", tmp_path / "copy"))
    torch.testing.assert_close(copy(heads), SAE.load_from_disk(tmp_path)(heads))
