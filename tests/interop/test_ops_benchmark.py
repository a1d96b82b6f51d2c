"""bench/ops.py times the same arithmetic on both sides, and would notice if it did not."""

import os
from pathlib import Path

import pytest
import torch

from named_ops import cases
from named_ops.passes import OurPass, TheirPass, disagreement
from saetape_torch import Context

BUILD = Path(os.environ.get("SAETAPE_BUILD", Path(__file__).parents[2] / "build")).resolve()


@pytest.mark.parametrize("name", cases.CASES)
def test_the_sides_agree_until_an_element_is_wrong(name, monkeypatch):
    monkeypatch.setattr(cases, "CPU_DIVISOR", 512)
    torch.manual_seed(0)
    case = cases.CASES[name]
    problem = case.make_problem(torch.device("cpu"))
    expected = TheirPass(case.theirs, problem)()
    with Context(BUILD / "libsaetape.so") as c:
        ours = OurPass(c, case.ours, problem)
        ours()  # a gradient left over from this pass would show in the next
        actual = ours.results()
    assert disagreement(actual, expected) is None

    for wrong in (1.01, torch.nan):
        gradient = actual[-1].clone()
        gradient.view(-1)[gradient.argmax()] *= wrong
        assert "differs in 1 of" in disagreement([*actual[:-1], gradient], expected)
