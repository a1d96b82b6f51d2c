"""scripts/abi on edited copies of the headers."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("SAETAPE_BUILD", ROOT / "build")).resolve()
LAST_FIELD = "void (*progress)(int64_t rows);"

pytestmark = pytest.mark.skipif(
    not (shutil.which("abidw") and (BUILD / "libsaetape_mpi.so").exists()),
    reason="needs abigail-tools, and a build with MPI",
)


def abi_after(folder, header, old, new):
    for name in ("include", "scripts", "tests/install", "tests/fixtures"):
        shutil.copytree(ROOT / name, folder / name)
    (folder / "build").symlink_to(BUILD)
    path = folder / "include" / "saetape" / header
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return lambda *flags: subprocess.run(
        [folder / "scripts" / "abi", *flags], capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("header", "old", "new", "cause"),
    [
        ("arch.h", "int from, to;", "int to, from;", "saet_weight_options.from has changed"),
        ("arch.h", "bool shardable;", "bool shardable, newer;", "older caller's padding"),
        ("random.h", "uint64_t counter;", "uint64_t counter, newer;", "cannot gain newer"),
        ("random.h", "uint64_t bound", "uint32_t bound", "saet_rng_below has changed"),
        ("io.h", "#define SAET_SAVE(", "#define SAET_STORE(", "SAET_SAVE is gone"),
        ("ops.h", "SAET_SMALLEST = 1", "SAET_SMALLEST = 2", "SAET_SMALLEST has changed"),
        ("optim.h", "0.999", "0.99", "saet_optim_defaults has changed"),
    ],
)
def test_a_break_fails_and_cannot_be_recorded(tmp_path, header, old, new, cause):
    abi = abi_after(tmp_path, header, old, new)
    assert cause in abi("--record").stderr
    assert abi().returncode == 1


def test_an_addition_passes_once_it_is_recorded(tmp_path):
    abi = abi_after(tmp_path, "sae.h", LAST_FIELD, LAST_FIELD + " int newer;")
    assert abi().returncode == 1
    assert abi("--record").returncode == 0
    assert abi().returncode == 0
