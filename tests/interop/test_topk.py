"""TopK folders pass between train_sae and the real SAELens, in both directions.

The programs are taken from build/, or from the folder in SAETAPE_BUILD. To use real activations in
place of planted ones, set SAETAPE_ACTIVATIONS to a shard from tools/activations.py.
"""

import ctypes
import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from sae_lens import SAE, TopKSAE, TopKSAEConfig
from safetensors import safe_open
from safetensors.torch import load_file, save_file

BUILD = Path(os.environ.get("SAETAPE_BUILD", Path(__file__).parents[2] / "build")).resolve()
LATENTS, K = 512, 8

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*model_from_pretrained_kwargs")


def train_sae(*words):
    command = [BUILD / "train_sae", *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    if "SAETAPE_ACTIVATIONS" in os.environ:
        return Path(os.environ["SAETAPE_ACTIVATIONS"])
    torch.manual_seed(0)
    strengths = torch.rand(20_000, 200) * (torch.rand(20_000, 200) < 0.03)
    rows = 10 * strengths @ torch.randn(200, 48) + 5 * torch.randn(48)
    origin = {"model_name": "gpt2", "hook_name": "blocks.8.hook_resid_post", "context_size": 128}
    path = tmp_path_factory.mktemp("data") / "rows.safetensors"
    save_file({"activation": rows.bfloat16()}, path, {"sae_lens": json.dumps(origin)})
    return path


@pytest.fixture(scope="module")
def rows(shard):
    return load_file(shard)["activation"].float()


@pytest.fixture(scope="module")
def folder(shard, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    train_sae(
        "train", "--data", shard, "--out", out, "--latents", LATENTS, "--k", K, "--batch", 128
    )
    return out


class Handle(ctypes.Structure):
    """A saet_tensor, or the saet_codes that holds one."""

    _fields_ = (("words", ctypes.c_uint64 * 2),)


class Shape(ctypes.Structure):
    _fields_ = (("rank", ctypes.c_int32), ("dims", ctypes.c_int64 * 8))


def our_codes(folder, rows):
    """The dense codes that libsaetape gives for a folder."""
    library = ctypes.CDLL(BUILD / "libsaetape.so")
    for name in ("saet_ctx_new", "saet_sae_load"):
        getattr(library, name).restype = ctypes.c_void_p
    for name in ("saet_from_host", "saet_sae_encode", "saet_codes_to_dense"):
        getattr(library, name).restype = Handle
    library.saet_error.restype = ctypes.c_char_p
    f32 = cpu = 0

    c = ctypes.c_void_p(library.saet_ctx_new(None))
    sae = ctypes.c_void_p(library.saet_sae_load(c, bytes(folder), None, cpu))
    shape = Shape(2, tuple(rows.shape))
    x = library.saet_from_host(c, ctypes.c_void_p(rows.data_ptr()), shape, f32, cpu)
    dense = library.saet_codes_to_dense(c, library.saet_sae_encode(c, sae, ctypes.byref(x)))
    codes = torch.empty(len(rows), LATENTS)
    count = ctypes.c_int64(codes.numel())
    library.saet_to_host(c, dense, ctypes.c_void_p(codes.data_ptr()), f32, count)
    error = library.saet_error(c)
    library.saet_ctx_free(c)
    assert not error
    return codes


@torch.no_grad()
def assert_same_codes(sae, folder, rows):
    theirs, ours = sae.encode(rows), our_codes(folder, rows)
    best = ((rows - sae.b_dec) @ sae.W_enc + sae.b_enc).topk(K + 1).values
    rounding = 1e-5 * best.abs().max(dim=1).values
    clear = (best[:, K - 1] - best[:, K] > rounding) & (best.abs().min(dim=1).values > rounding)
    assert clear.float().mean() > 0.99
    assert torch.equal(ours[clear] > 0, theirs[clear] > 0)
    assert ((ours - theirs).abs().max(dim=1).values <= rounding)[clear].all()


@torch.no_grad()
def assert_same_figures(sae, folder, shard, rows):
    codes = sae.encode(rows)
    x, y = rows.double(), sae.decode(codes).double()
    theirs = {
        "fvu": float((x - y).square().sum() / (x - x.mean(dim=0)).square().sum()),
        "mse": float((x - y).square().mean()),
        "l0": int((codes > 0).sum()) / len(rows),
        "cosine": float(torch.cosine_similarity(x, y).mean()),
        "dead_fraction": int((codes == 0).all(dim=0).sum()) / LATENTS,
        "rows": len(rows),
    }
    ours = json.loads(train_sae("eval", "--sae", folder, "--data", shard, "--json"))
    assert ours == pytest.approx(theirs, rel=1e-4)
    return ours


def test_saelens_reads_our_config(folder, shard):
    sae = SAE.load_from_disk(folder)
    assert isinstance(sae, TopKSAE)
    assert (sae.cfg.k, sae.cfg.d_sae) == (K, LATENTS)
    with safe_open(shard, "pt") as file:
        origin = json.loads(file.metadata()["sae_lens"])
    assert {key: sae.cfg.metadata[key] for key in origin} == origin
    torch.testing.assert_close(sae.W_dec.norm(dim=1), torch.ones(LATENTS))
    rates = 10 ** load_file(folder / "sparsity.safetensors")["sparsity"]
    assert float(rates.sum()) == pytest.approx(K, rel=0.01)


def test_saelens_reproduces_our_codes_and_figures(folder, shard, rows):
    sae = SAE.load_from_disk(folder)
    assert_same_codes(sae, folder, rows)
    assert assert_same_figures(sae, folder, shard, rows)["fvu"] < 0.6


def test_we_reproduce_a_model_that_saelens_saved(shard, rows, tmp_path):
    torch.manual_seed(1)
    sae = TopKSAE(TopKSAEConfig(d_in=rows.shape[1], d_sae=LATENTS, k=K))
    for parameter in sae.parameters():
        parameter.data = 0.1 * torch.randn(parameter.shape)
    sae.save_model(tmp_path)
    assert_same_codes(sae, tmp_path, rows)
    assert_same_figures(sae, tmp_path, shard, rows)
