"""bench/quality.py's search for a coefficient, and its journal, with formulas for trainers."""

from argparse import Namespace

import pytest

from peers.quality_journal import CONDITIONS, Journal
from peers.quality_search import OURS, Scores, Search, Setting


def relu_search(lr=1e-3):
    return Search(Setting("relu", OURS, "bf16", lr), target=32, tries=4)


@pytest.mark.parametrize("l0_at_one", [20, 100, 900])
def test_the_search_finds_the_fvu_at_the_target(l0_at_one):
    search = relu_search()
    while not search.finished:
        coefficient = search.next_coefficient()
        l0 = l0_at_one * coefficient**-1.3
        search.add(coefficient, Scores(1e-3, l0, fvu=l0**-0.4, dead_fraction=0))
    assert search.bracket()
    assert search.at_target().fvu == pytest.approx(32**-0.4)


def test_the_journal_recalls_only_finished_runs_of_the_same_kind(tmp_path):
    def journal(**changes):
        return Journal(Namespace(json=tmp_path / "runs", **dict.fromkeys(CONDITIONS, 1) | changes))

    scores = Scores(1e-3, 40.0, 0.3, 0.01)
    journal().add(relu_search(), 2.0, scores, seconds=1)
    journal().add(relu_search(), 3.0, "it diverged", seconds=1)
    journal().add(relu_search(lr=1e-2), 4.0, scores, seconds=1)
    journal(latents=2).add(relu_search(), 5.0, scores, seconds=1)

    search = relu_search()
    journal().recall(search)
    assert search.runs == [(2.0, scores)]
