import copy
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest

import saetape

X = np.random.default_rng(0).normal(size=(2000, 8)).astype(np.float32)
WITH_NAN = np.where(np.arange(2000)[:, None] == 1234, np.nan, X)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"latent": 4}, TypeError, "no keyword 'latent'; did you mean 'latents'"),
        ({"k": -1}, ValueError, "`k`"),
        ({"k": []}, ValueError, "`k`"),
        ({"k": 2.5}, ValueError, "`k`"),
        ({"k": 100}, ValueError, "k"),
        ({"seed": [1, 2]}, TypeError, "seed takes one value"),
        ({"resume": "no"}, TypeError, "resume must be True or False"),
        ({"arch": 3}, TypeError, "arch must be a string"),
        ({"arch": "topk\0"}, ValueError, "null character"),
        ({"device": "tpu"}, ValueError, "tpu"),
        ({"device": "cuda:15"}, RuntimeError, "cuda:15"),
        ({"log": "csv"}, ValueError, "'tensorboard' or 'wandb'"),
        ({"callback": 3}, TypeError, "callback must be a function"),
        ({"lr": 1e30, "optimizer": "adam"}, FloatingPointError, "finite"),
        ({"data": None}, ValueError, "needs `data`"),
        ({"data": "missing.npy"}, ValueError, "missing.npy"),
        ({"data": 3}, TypeError, "data must be paths, an array or an iterable"),
        ({"data": X[0]}, ValueError, "data must be rows"),
        ({"data": X[:0]}, ValueError, "the array holds no rows"),
        ({"data": X[:, :0]}, ValueError, "data must be rows"),
        ({"data": X.astype(int)}, TypeError, "floating-point"),
        ({"data": X.astype(complex)}, TypeError, "complex128"),
        ({"data": X.astype(object)}, TypeError, "object"),
        ({"data": np.ma.masked_less(X, 0)}, TypeError, "MaskedArray"),
        ({"data": WITH_NAN}, ValueError, "the array.*1234"),
        ({"data": {"a": X, "b": X}}, ValueError, "choose one with `key`"),
        ({"data": {"a": X}, "key": "b"}, ValueError, "the array has no b"),
        ({"data": {"activation": X}, "key": "b"}, ValueError, "the array has no b"),
        ({"hook": "blocks.*.x"}, ValueError, "matches no hook in the array"),
        ({"data": [X], "hook": "blocks.*.x"}, ValueError, "give `hook` a range"),
        ({"target": X[1:]}, ValueError, r"target of shape \[1999,8\]"),
        ({"data": "x.npy", "target": X}, TypeError, "target must be paths"),
        ({"data": [X]}, ValueError, "the iterable needs a stated length"),
        ({"data": [], "tokens": 500}, OSError, "ended after only 0 rows"),
        ({"data": [X], "tokens": 5000}, OSError, "ended after only 2000 rows"),
        ({"data": [X, X[:, 1:]], "tokens": 3000}, ValueError, r"shape \[2000,7\] at row 2000"),
        ({"data": [X[:9]] * 5 + [X[:, 1:]], "tokens": 2000}, ValueError, r"2000,7\] at row 45"),
        ({"data": [X.astype("f2"), X], "tokens": 3000}, ValueError, "changes from f16 to f32"),
        ({"data": [X, None], "tokens": 3000}, TypeError, "not NoneType"),
        ({"data": [(X, X)], "tokens": 2000}, TypeError, "not tuple"),
        ({"data": [X, X], "target": [X], "tokens": 4000}, ValueError, "equally many"),
        ({"data": [X] * 10 + [WITH_NAN], "tokens": 22000}, ValueError, "the iterable.*21234"),
    ],
)
def test_a_wrong_keyword_or_wrong_data_names_its_cause(train, options, error, cause):
    with pytest.raises(error, match=cause):
        train(**{"data": X} | options)


def test_an_earlier_run_is_kept(train):
    train(data=X)
    before = Path("run/sae_weights.safetensors").read_bytes()
    with pytest.raises(ValueError, match="add resume=True or overwrite=True"):
        train(data=X)
    with pytest.raises(ValueError, match="values are not those that the run began with"):
        train(data=X + 1, resume=True)
    with pytest.raises(ValueError, match="cannot resume"):
        train(data=cycle([X]), tokens=9000, resume=True)
    assert Path("run/sae_weights.safetensors").read_bytes() == before


def test_a_model_refuses_what_it_cannot_read_and_goes_on_working(train):
    import torch

    sae = train(data=X, arch="batchtopk")
    codes, fixed = sae.encode(X), train(data=X, out="topk").encode(X)
    emptied = torch.ones(4, 8)
    emptied.untyped_storage().resize_(0)
    for use, error, cause in [
        (lambda: sae.encode(X[:, 1:]), ValueError, r"shape \[2000, 7\], instead of \[2000, 8\]"),
        (lambda: sae.encode(X.tolist()), TypeError, "not list"),
        (lambda: sae.encode(X > 0), TypeError, "floating-point"),
        (lambda: sae.encode(X, precision="8bit"), ValueError, "'f32' or 'bf16'"),
        (lambda: sae.encode(torch.ones(4, 8, device="meta")), ValueError, "device meta"),
        (lambda: sae.encode(torch.ones(4, 8).to_sparse()), TypeError, "dense"),
        (lambda: sae.encode(emptied), ValueError, "no memory"),
        (lambda: sae.decode(X), ValueError, "codes have shape"),
        (lambda: sae.decode(None), TypeError, "NoneType"),
        (lambda: sae.decode(codes, X[1:]), ValueError, "rows"),
        (lambda: sae.decode(replace(fixed, ids=fixed.ids + 64)), IndexError, "64"),
        (lambda: sae.decode(replace(codes, ids=codes.ids - 10**12)), IndexError, "-"),
        (lambda: sae.decode(replace(codes, offsets=codes.offsets * 9)), IndexError, "offset"),
        (lambda: sae.decode(replace(codes, offsets=-codes.offsets)), IndexError, "offset"),
        (lambda: sae.decode(replace(codes, ids=codes.values)), TypeError, "integer ids"),
        (lambda: sae.evaluate(data=X[:, 1:]), ValueError, "width"),
        (lambda: sae.evaluate(data=X, k=3), TypeError, "eval has no keyword 'k'"),
        (lambda: copy.copy(sae), TypeError, "cannot be copied"),
        (lambda: saetape.load("missing"), ValueError, "missing"),
    ]:
        with pytest.raises(error, match=cause):
            use()
    np.testing.assert_array_equal(sae.encode(X).values, codes.values)


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("change", ["grow", "share", "empty"])
def test_a_callback_that_moves_a_tensor_stops_the_run(train, change, whole):
    import torch

    x = torch.randn(1_200_000, 8)  # so large that freeing it unmaps it
    move = {
        "grow": lambda: x.resize_(2 * len(x), 8),
        "share": x.share_memory_,
        "empty": lambda: x.untyped_storage().resize_(0),
    }[change]
    with pytest.raises(RuntimeError, match="memory was moved"):
        train(data=x if whole else [x], steps=500, buffer=1024, callback=lambda _: move())
    assert list(Path("run/checkpoints").iterdir())
