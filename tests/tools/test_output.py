"""Folders and pipes."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from harvest.cli import main
from shard_files import read_folder

TOOL = Path(__file__).parents[2] / "tools" / "activations.py"


@pytest.fixture
def options(gpt2_options, text_file):
    return [*map(str, gpt2_options), "--shard-rows", "100", "--text", str(text_file)]


def contents(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def test_shards_have_the_stated_names_and_layout(options, tmp_path):
    assert main([*options, "--tokens", "233", "--out", str(tmp_path)]) == 0
    assert list(contents(tmp_path)) == [f"shard-0000{index}.safetensors" for index in range(3)]
    shards = read_folder(tmp_path)
    assert shards.lengths == [100, 100, 33]
    assert {name: (rows.dtype, rows.shape) for name, rows in shards.tensors.items()} == {
        "activation": (torch.bfloat16, (233, 32)),
        "tokens": (torch.int32, (233,)),
    }
    assert all(struct.unpack_from("<Q", data)[0] % 8 == 0 for data in contents(tmp_path).values())


def test_shards_are_replaced_only_when_asked(options, refusal, tmp_path):
    out = tmp_path / "out"
    assert main([*options, "--tokens", "300", "--out", str(out)]) == 0
    before = contents(out)
    assert "--overwrite" in refusal(*options)
    assert "blocks are 0 to 2" in refusal(
        *options, "--overwrite", "--hook", "blocks.3.hook_mlp_out"
    )
    assert contents(out) == before

    restart = ["--position", read_folder(out).positions[1], "--overwrite"]
    assert main([*options, *restart, "--tokens", "300", "--out", str(out)]) == 0
    assert contents(out) == before
    assert main([*options, "--overwrite", "--tokens", "50", "--out", str(out)]) == 0
    assert read_folder(out).lengths == [50]


def test_a_shard_appears_whole_or_not_at_all(options, tmp_path, monkeypatch, capsys):
    def failing_chunks(*_):
        yield memoryview(b"half")
        assert not list(tmp_path.glob("*.safetensors"))
        raise OSError("disk full")

    monkeypatch.setattr("harvest.serialise.serialise", failing_chunks)
    assert main([*options, "--out", str(tmp_path)]) == 1
    assert "disk full" in capsys.readouterr().err
    assert contents(tmp_path) == {}


def test_a_pipe_carries_the_same_files_and_may_be_closed(options, tmp_path):
    assert main([*options, "--tokens", "300", "--out", str(tmp_path)]) == 0
    expected = b"".join(contents(tmp_path).values())
    # Far more text than the pipe holds, so that the tool is still writing when it closes.
    command = [sys.executable, TOOL, *options, *[options[-1]] * 50, "--out", "-", "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tool:
        assert tool.stdout.read(len(expected)) == expected
        tool.stdout.close()
        assert tool.wait(60) == 0
        assert tool.stderr.read() == b""


def test_a_short_text_keeps_its_rows_and_fails(options, refusal, tmp_path):
    line = refusal(*options, "--shard-rows", "1M", "--tokens", "1M")
    shards = read_folder(tmp_path / "out")
    assert f"ended after {shards.lengths[0]:,} of 1,000,000 rows" in line
    assert json.loads(shards.positions[0])["first_row"] == 0
