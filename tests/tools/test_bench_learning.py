"""The benchmarks of what is learnt: their scores on known cases, and each command when tiny."""

import json
import os
import sys
from argparse import Namespace
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from safetensors.torch import save_file

import known_features
import text_to_sae
import time_to_fvu
from from_text import sparsify_job, suite, trainers
from learning import curves, recovery
from learning.curves import Results, Run
from learning.dictionary import Dictionary, score
from learning.synthetic import Truth
from peers.shards import read_shards
from whole_runs.programs import Finished

BUILD = Path(os.environ.get("SAETAPE_BUILD", Path(__file__).parents[2] / "build")).resolve()


@pytest.fixture
def command(monkeypatch, capsys):
    """Run a benchmark in this process, for its status and all that it printed."""

    def run(module, *options):
        options = ["--device", "cpu", "--build", BUILD, *options]
        monkeypatch.setattr(sys, "argv", [module.__name__, *map(str, options)])
        before = set(sys.modules)
        try:
            status = module.main()
        except SystemExit as stop:
            status = stop.code
        finally:  # the peers came without their __init__, which another test may need
            for name in set(sys.modules) - before:
                if name.partition(".")[0] in ("sae_lens", "sparsify", "transformer_lens"):
                    del sys.modules[name]
        return status, "".join(reversed(capsys.readouterr()))

    return run


def test_scores_of_a_dictionary_that_is_worked_out_by_hand(monkeypatch):
    monkeypatch.setattr(recovery, "BATCH", 3)
    rows = torch.tensor([[2.0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 2]])
    truth = Truth(torch.eye(3), rows, rows.nonzero())
    # Latent 0 misses row 1, latent 1 also fires on row 3, and latent 2 never fires.
    w_enc = torch.tensor([[1.0, 0, 0], [0, 1, 0], [0, 1, 0]])
    w_dec = torch.tensor([[1.0, 0, 0], [0, 1, 0], [0, -0.8, -0.6]])
    zero = torch.zeros(3)
    sae = Dictionary(zero, w_enc, zero, w_dec, zero, torch.full([3], 1.5))

    scores = score(sae, rows)
    assert (scores.fvu, scores.l0, scores.dead) == pytest.approx((9 / 8.75, 3 / 4, 1 / 3))
    similarity = recovery.similarities(sae, truth)
    assert recovery.mean_f1(sae, truth, similarity.argmax(1)) == pytest.approx(4 / 9)
    assert recovery.mcc(similarity) == pytest.approx(2.6 / 3)  # feature 1 is taken


def test_the_time_to_an_fvu_is_interpolated_at_the_best_rate():
    runs = [Run("saetape", 1, None, 1, 0.4, 0), Run("saetape", 4, None, 4, 0.1, 0)]
    runs += [Run("sparsify", 9, 1, 32, 0.1, 0), Run("sparsify", 9, 2, 32, 0.3, 0)]
    runs += [Run("sparsify", 1, 1, 2, 0.4, 0), Run("saelens", 1, 1, 5, 0.3, 0)]
    assert curves.summary(Results("", 0.2, runs)).splitlines()[1:] == [
        "  saetape   2.00 s",
        "  sparsify  8.00 s, 4.0 times ours",
        "  SAELens   not reached; 0.3000 in 5.00 s",
    ]
    assert "at most 5.00 s" in curves.summary(Results("", 0.35, runs))


def test_known_features_makes_its_data_once_and_recovers_features(command, tmp_path):
    data, results = tmp_path / "data", tmp_path / "results.json"
    options = ["--size=tiny", "--data", data, "--json", results, "--archs", "batchtopk"]
    extra = ["--", "--threads=1", "--batch=128"]
    status, output = command(known_features, *options, "--seeds", 0, 1, *extra)
    first, second = json.loads(results.read_text())
    assert status == 0
    assert "making 16,000 rows" in output
    assert f"{(first['mcc'] + second['mcc']) / 2:.3f}" in output.splitlines()[-1]
    assert first["fvu"] != second["fvu"]
    assert first["mcc"] > 0.45  # random directions get 0.33
    assert first["f1"] > 0.25

    status, output = command(known_features, *options, "--", "--no-such-option")
    assert status == 1
    assert "making" not in output
    assert "--no-such-option" in json.loads(results.read_text())[0]["error"]
    assert "was made for" in command(known_features, *options, "--rows=1k")[1]
    assert "holds other files" in command(known_features, "--data", tmp_path)[1]


def write_shards(folder, *shards):
    folder.mkdir()
    for number, rows in enumerate(shards):
        save_file({"activation": rows.bfloat16()}, folder / f"{number}.safetensors")
    return folder


def test_only_the_rows_that_are_needed_are_read(tmp_path):
    rows = torch.arange(24.0).view(12, 2)
    folder = write_shards(tmp_path / "rows", *rows.split(4))
    assert torch.equal(read_shards(folder, most=6).float(), rows[:6])


def test_time_to_fvu_trains_all_three_and_plots_from_its_json(command, tmp_path):
    torch.manual_seed(0)
    rows = torch.randn(2304, 2) @ torch.randn(2, 16) + 3
    data = write_shards(tmp_path / "data", *rows[:2048].split(1024))
    heldout = write_shards(tmp_path / "heldout", rows[2048:])
    results, svg = tmp_path / "results.json", tmp_path / "plot.svg"
    options = ["--data", data, "--heldout", heldout, "--latents=32", "--k=4", "--fvu=0.2"]
    options += ["--rows", 128, "4k", "--batch=64", "--sparsify-lr=1e-2", "--saelens-lr=1e-2"]
    extra = ["--", "--threads=1", "--batch=32"]
    status, output = command(time_to_fvu, *options, "--json", results, *extra)
    assert status == 0, output
    by_trainer = Results.from_json(results.read_text()).curves()
    assert list(by_trainer) == ["saetape", "sparsify", "saelens"]
    assert all(long.fvu < min(short.fvu, 0.2) for short, long in by_trainer.values())

    status, shown = command(time_to_fvu, "--results", results, "--svg", svg)
    assert output.endswith(shown)
    assert len(ElementTree.parse(svg).findall("{*}circle")) == 6

    narrow = write_shards(tmp_path / "narrow", torch.ones(4, 3))
    for change, cause in [
        (["--heldout", narrow], "--heldout has width 3, and --data 16"),
        (["--data", tmp_path], "no shards in"),
        (["--batch=256"], "more than the rows to train on"),
        (["--rows=1.5"], "not a count of rows"),
        (["--results", svg], "is not what --json writes"),
    ]:
        status, output = command(time_to_fvu, *options, *change)
        assert status == 2
        assert cause in output


@pytest.fixture
def from_text(models, text_file, monkeypatch):
    """The options of a toy race from text."""

    def run_here(words, _timeout):
        """A process of its own would spend seconds on imports."""
        sparsify_job.train(Namespace(**json.loads(words[-1])))
        return Finished("90", seconds=100, peak_host_bytes=0)

    monkeypatch.setattr(trainers, "run", run_here)
    monkeypatch.setattr(torch, "set_float32_matmul_precision", lambda _: None)  # sparsify calls it
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    options = ["--model", models / "gpt2", "--text", text_file, "--heldout", text_file]
    options += ["--context=16", "--latents=64", "--k=8", "--precision=f32", "--heldout-rows=1k"]
    return [*options, "--peer-rows=3k", "--batch=4"]


def test_text_to_sae_races_both_parts(command, from_text, tmp_path):
    options = [*from_text, "--rows", 300, "20k", "--lr", 1e-5, 1e-2]
    results = tmp_path / "results.json"
    status, output = command(text_to_sae, *options, "--block=1", "--json", results)
    assert status == 0, output
    found = Results.from_json(results.read_text())
    short, long, timid, tuned = (run.fvu for run in found.runs)
    assert long < found.fvu == tuned < min(timid, 0.5)
    assert long < short
    assert "times ours" in output
    assert float(output.split()[-1]) < 1e-8  # the FVU between the two language models

    status, output = command(text_to_sae, *options, "--block=7")
    assert status == 1
    assert output.count("has no hook blocks.7") == 2


def test_a_suite_is_scored_on_the_rows_that_each_sae_learned(command, from_text, tmp_path):
    options = [*from_text, "--parts=suite", "--rows=3k", "--peer-rows=1500", "--lr=1e-2"]
    status, output = command(text_to_sae, *options, "--json", tmp_path / "runs")
    assert status == 0, output
    blocks = json.loads((tmp_path / "runs").read_text())
    assert [[run["fvu"] < 0.5 for run in block["runs"]] for block in blocks] == [[True, True]] * 3


def test_a_suite_takes_as_long_as_its_slowest_block():
    def last_line(*targets):
        runs = [Run("saetape", 1, None, 2, 0.4, 0), Run("saetape", 4, None, 8, 0.1, 0)]
        runs += [Run("sparsify", 9, 0.1, seconds, 0.5, 0) for seconds in (30, 20)]
        return suite.summary([Results("", fvu, runs) for fvu in targets]).splitlines()[-1]

    assert last_line(0.5, 0.2, 0.3).endswith(": 4.00 s. sparsify took 20.00 s, 5.0 times ours")
    assert last_line(0.5, 0.6).endswith("2.00 s. sparsify took 20.00 s, at least 10.0 times ours")
    assert "not reached" in last_line(0.5, 0.05)
