"""SAELens's caches and .pt files."""

import pytest
import torch
from datasets import Dataset, load_from_disk
from sae_lens import CacheActivationsRunner, CacheActivationsRunnerConfig
from sae_lens.analysis.compat import default_model_class_name


def test_a_cache_that_saelens_wrote(produce, models, prose, tmp_path):
    hook, cache = "blocks.1.hook_resid_post", tmp_path / "cache"
    config = CacheActivationsRunnerConfig(
        dataset_path="prose",
        model_name=str(models / "gpt2"),
        model_class_name=default_model_class_name(),
        model_batch_size=2,
        hook_name=hook,
        d_in=32,
        training_tokens=192,
        context_size=8,
        buffer_size_gb=8_192e-9,
        new_cached_activations_path=str(cache),
        device="cpu",
    )
    CacheActivationsRunner(config, override_dataset=Dataset.from_dict({"text": [prose]})).run()
    assert len(list(cache.glob("*.arrow"))) > 1
    saved = load_from_disk(cache).with_format("torch")[:]

    shards = produce("--convert", cache)
    assert torch.equal(shards["activation"], saved[hook][:, 1:].flatten(0, 1).bfloat16())
    assert shards["tokens"].tolist() == saved["token_ids"][:, 1:].flatten().tolist()
    assert shards.sae_lens["hook_name"] == hook
    assert shards.sae_lens["seqpos_slice"] == [1, None]


def test_pt_files_convert_and_restart(produce, tmp_path, monkeypatch):
    monkeypatch.setattr("harvest.saved.BLOCK_ELEMENTS", 40)
    rows, sequences = torch.randn(5, 23).T, torch.randn(6, 4, 5, dtype=torch.float64)
    torch.save(rows, tmp_path / "a.pt")
    torch.save({"acts": sequences, "tokens": torch.arange(24).view(6, 4)}, tmp_path / "b.pt")
    options = ["--convert", tmp_path / "a.pt", tmp_path / "b.pt", "--keep-first", "--shard-rows", 7]
    whole = produce(*options)
    expected = torch.cat([rows.bfloat16(), sequences.flatten(0, 1).bfloat16()])
    assert torch.equal(whole["activation"], expected)
    assert whole["tokens"].tolist() == [-1] * 23 + list(range(24))
    for index, position in enumerate(whole.positions):
        assert produce(*options, "--position", position).equals(whole, first_row=7 * index)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (torch.zeros(3, 6), "width 6, not 5"),
        (torch.zeros(3, 5, dtype=torch.int64), "not floats"),
        (torch.zeros(3, 1, 5), "--keep-first"),
        ({"a": torch.zeros(3, 5), "b": torch.zeros(3, 5)}, "holds a, b: choose one with --key"),
        ({"a": torch.zeros(3, 5), "tokens": torch.zeros(4)}, "tokens [4]"),
        ([1, 2], "holds a list"),
        (torch.nn.Linear(2, 2), "plain tensors"),
    ],
)
def test_other_pt_contents_are_refused(refusal, tmp_path, saved, cause):
    torch.save(torch.zeros(3, 5), tmp_path / "good.pt")
    torch.save(saved, tmp_path / "bad.pt")
    assert cause in refusal("--convert", tmp_path / "good.pt", tmp_path / "bad.pt")


def test_other_paths_are_refused(refusal, tmp_path):
    assert "not a whole torch.save file" in refusal("--convert", __file__)
    assert "no state.json" in refusal("--convert", tmp_path)
