import json
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pytest

import saetape

SMALL = "--latents 64 --k 4 --batch 128 --threads 1 --device cpu"
STREAM = {"tokens": 5000, "buffer": 1000, "holdout": 200}


def weights(folder):
    return Path(folder, "sae_weights.safetensors").read_bytes()


def pieces(rows, size=250):
    return (rows[first : first + size] for first in range(0, len(rows), size))


def failing(items, after, failure):
    yield from islice(items, after)
    raise failure


def test_paths_and_arrays_give_the_bits_of_the_command(train, command, rows):
    np.save("rows.npy", rows)
    command(f"train {SMALL} --data rows.npy --epochs 2 --buffer 2000 --out command")
    forms = {
        "path": Path("rows.npy"),
        "array": rows,
        "mapped": np.load("rows.npy", mmap_mode="r"),
        "three_axes": rows.reshape(60, 100, -1),
        "by_columns": np.asfortranarray(rows),
        "big_endian": rows.astype(">f4"),
        "doubles": rows.astype(np.float64),
        "named": {"activation": rows, "other": rows + 1},
    }
    for name, data in forms.items():
        sae = train(data=data, epochs=2, buffer=2000, out=name)
        assert weights(name) == weights("command"), name
    assert sae.figures == json.loads(Path("command/run.json").read_text())["held_out"]
    assert sae.figures["fvu"] < 0.5


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_tensor_gives_the_bits_of_a_file_that_holds_it(train, rows, torch_device, dtype):
    import torch
    from safetensors.torch import save_file

    x = (300 * torch.tensor(rows)).to(getattr(torch, dtype))  # its squares overflow f16
    save_file({"activation": x}, "rows.safetensors")
    train(data="rows.safetensors", out="file", device=torch_device)
    train(data=x.to(torch_device).requires_grad_(), device=torch.device(torch_device))
    assert weights("run") == weights("file")


def test_an_iterable_gives_the_same_model_however_it_is_cut(train, rows, torch_device):
    import torch

    def one_buffer():
        buffer = torch.empty(100, rows.shape[1], device=torch_device)
        for piece in pieces(rows, 100):
            yield buffer.copy_(torch.tensor(piece))

    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.tensor(rows)), 77)
    forms = {"list": [rows[:0], rows], "small": pieces(rows, 7), "one": one_buffer(), "dl": loader}
    for name, data in forms.items():
        sae = train(data=data, out=name, device=torch_device, **STREAM)
        assert weights(name) == weights("list"), name
    assert sae.figures["rows"] + sae.figures["outlier_rows"] == 200
    assert sae.figures["fvu"] < 0.6


def test_an_endless_iterable_is_asked_for_little_more_than_the_run_takes(train, rows):
    asked = []
    train(data=(asked.append(len(x)) or x for x in cycle(pieces(rows, 50))), tokens=3000)
    assert 3000 <= sum(asked) <= 3000 + 128 + 50


def test_joining_small_batches_copies_no_large_or_unused_array(train, rows):
    large = np.zeros((1 << 20, rows.shape[1]), np.float32)
    large[: len(rows)] = rows
    batches = [{"activation": x, "unused": large} for x in (*pieces(rows[:5000], 100), large)]
    tracemalloc.start()
    train(data=batches, tokens=8000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.nbytes / 4


def test_an_unused_array_of_another_height_changes_no_row(train, rows):
    train(data=list(pieces(rows, 500)), out="plain", **STREAM)
    train(data=[{"pattern": rows[:900], "activation": x} for x in pieces(rows, 500)], **STREAM)
    assert weights("run") == weights("plain")


def test_a_mask_leaves_rows_out(train, rows):
    padded = np.concatenate([rows.reshape(60, 100, -1), np.full((60, 5, 16), np.nan, "f4")], 1)
    train(data={"activation": padded, "attention_mask": np.isfinite(padded[..., 0])}, out="masked")
    train(data=rows)
    assert weights("masked") == weights("run")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), KeyError("mine"), SystemExit(3)])
def test_what_an_iterable_raises_is_raised_and_the_run_resumes_to_the_same_bits(
    train, rows, failure
):
    long = np.tile(rows, (5, 1))
    options = {"tokens": 30000, "buffer": 4000, "holdout": 200}
    train(data=pieces(long), out="whole", **options)
    with pytest.raises(type(failure)) as raised:
        train(data=failing(pieces(long), 90, failure), **options)
    assert raised.value is failure
    assert weights("run") != weights("whole")
    resumed = train(data=pieces(long, 333), resume=True, **options)
    assert weights("run") == weights("whole")
    assert resumed.figures == saetape.load("whole").figures


def test_an_iterable_that_ends_early_keeps_its_checkpoint(train, rows):
    long = np.tile(rows, (5, 1))
    options = {"tokens": 30000, "buffer": 4000}
    with pytest.raises(OSError, match="the iterable ended after only 21000 rows"):
        train(data=pieces(long[:21000]), **options)
    train(data=pieces(long), resume=True, **options)
    train(data=pieces(long), out="whole", **options)
    assert weights("run") == weights("whole")


@pytest.mark.parametrize("kind", [iter, lambda items: map(np.asarray, items)])
def test_resuming_with_the_same_iterator_goes_on_with_its_next_rows(train, rows, kind):
    def interrupt(line):
        if line["tokens"] > 30_000:
            raise KeyboardInterrupt

    batches = kind(x for x in islice(cycle(pieces(rows)), 440))  # too few to skip any again
    options = {"data": batches, "tokens": 100_000, "buffer": 1300}
    with pytest.raises(KeyboardInterrupt):
        train(callback=interrupt, **options)
    with pytest.warns(UserWarning, match="other rows than before"):
        assert train(resume=True, **options).figures["fvu"] < 0.3


def test_a_target_that_was_read_before_is_refused(train, rows):
    options = {"data": [rows] * 9, "target": (np.tanh(rows) for _ in range(9))}
    train(tokens=9000, **options)
    with pytest.raises(ValueError, match="out of step"):
        train(tokens=20000, resume=True, **options)


def test_a_callback_may_change_the_directory(train, rows, tmp_path):
    Path("elsewhere").mkdir()
    train(data=pieces(rows), callback=lambda _: os.chdir(tmp_path / "elsewhere"), **STREAM)
    assert (tmp_path / "run/cfg.json").exists()


def test_a_run_on_an_iterable_can_be_made_longer(train, rows):
    short = train(data=cycle([rows]), tokens=5000).figures["fvu"]
    assert train(data=cycle([rows]), tokens=50000, resume=True).figures["fvu"] < 0.8 * short


def test_ctrl_c_saves_and_the_gil_is_free_meanwhile(train, rows):
    def interrupt_once_it_trains():
        while not Path("run/metrics.jsonl").exists() or not Path("run/metrics.jsonl").read_text():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    threading.Thread(target=interrupt_once_it_trains).start()
    with pytest.raises(KeyboardInterrupt):
        train(data=rows, steps=10**7)
    assert list(Path("run/checkpoints").glob("*.safetensors"))
    assert saetape.load("run").latents == 64


def test_the_callback_gets_every_line_of_every_run_of_a_sweep(train, rows):
    lines = []
    runs = train(data=rows, k=[2, 4], lr="3e-3", epochs=5, callback=lines.append)
    assert list(runs) == ["k2", "k4"]
    for name, sae in runs.items():
        saved = map(json.loads, Path("run", name, "metrics.jsonl").read_text().splitlines())
        wanted = [line | {"model": name} for line in saved]
        assert wanted
        assert [line for line in lines if line["model"] == name] == wanted
        assert sae.encode(rows[:3]).ids.shape == (3, int(name[1]))


def test_transcoders_take_a_target_in_the_form_of_the_data(train, command, rows):
    target = np.tanh(rows[:, :10])
    np.save("x.npy", rows), np.save("y.npy", target)
    command(f"train {SMALL} --data x.npy --target y.npy --out command")
    assert train(data=rows, target=target).output_widths == [10]
    assert weights("run") == weights("command")
    named = train(
        data=rows, target=target, hook="blocks.0.x", target_hook="blocks.0.y", out="named"
    )
    assert (weights("named"), named.hooks) == (weights("command"), ["blocks.0.x"])
    train(data=pieces(rows), target=pieces(target), out="two", **STREAM)
    both = ({"x": x, "y": y} for x, y in zip(pieces(rows), pieces(target), strict=True))
    train(data=both, key="x", target_key="y", out="one", **STREAM)
    assert weights("one") == weights("two")


def test_progress_is_printed_with_names_as_text(train, rows, capsys):
    train(data=rows, out="a\x1b[2Jb", progress=True)
    printed = capsys.readouterr().err
    assert "topk SAE: width 16, 64 latents" in printed
    assert "/a\\x1b[2Jb" in printed


def test_metrics_go_to_tensorboard(train, rows):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    lines = []
    train(data=rows, epochs=5, log="tensorboard", callback=lines.append)
    logged = EventAccumulator("run/tensorboard").Reload().Scalars("fvu")
    assert [(e.step, e.value) for e in logged] == [
        (line["step"], pytest.approx(line["fvu"])) for line in lines
    ]


def test_metrics_go_to_a_wandb_run_that_stays_open(train, rows, monkeypatch):
    import wandb

    lines = []
    with wandb.init(mode="disabled") as run:
        monkeypatch.setattr(run, "log", (logged := []).append)
        train(data=rows, epochs=5, log="wandb", callback=lines.append)
        assert wandb.run is run
    assert lines
    assert logged == lines


def test_help_lists_the_options_of_the_command():
    assert "dead_after: a latent that is silent" in saetape.train.__doc__


@pytest.mark.parametrize("order", ["torch, saetape", "saetape, torch"])
def test_it_lives_beside_pytorch_in_either_order(order):
    first, second = order.split(", ")
    program = f"""
import sys, {first}
{first == "saetape"} and saetape.train and "torch" in sys.modules and sys.exit("it imports torch")
import {second}
x = torch.randn(4000, 64)
before = x.T @ x
sae = saetape.train(data=x, k=8, out="run", progress=False)
assert torch.equal(x.T @ x, before) and sae.encode(x).ids.shape == (4000, 8)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
