"""Which models run in C and which in PyTorch, and the rows that PyTorch gives."""

import copy
import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import datasets
import huggingface_hub
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import saetape
from saetape.inputs import prepare_inputs

RESID = "blocks.1.hook_resid_post"


@pytest.fixture
def text(documents):
    Path("corpus.txt").write_text("\n".join(documents), "utf-8")
    return "corpus.txt"


@pytest.fixture
def llama(language_models):
    return transformers.AutoModelForCausalLM.from_pretrained(language_models / "llama")


def weights(folder):
    return Path(folder, "sae_weights.safetensors").read_bytes()


def metadata(folder):
    return json.loads(Path(folder, "cfg.json").read_text())["metadata"]


def first_batch(row=0, **options):
    with ExitStack() as cleanup:
        return next(
            prepare_inputs("train", options | {"out": "run"}, cleanup).batches_from(row, dict)
        )


def output_of(model, path, **inputs):
    """By a plain forward hook."""
    seen = []
    with model.get_submodule(path).register_forward_hook(lambda *call: seen.append(call[2])):
        model(**inputs)
    return (seen[0][0] if isinstance(seen[0], tuple) else seen[0]).detach().bfloat16()


def assert_rows_of(model, path, hook, given=None, **options):
    contexts = torch.randint(2, 300, (4, 7), generator=torch.Generator().manual_seed(0))
    batch = first_batch(model=given or model, hook=hook, dataset=[contexts], context=8, **options)
    with_bos = torch.nn.functional.pad(contexts, (1, 0))
    expected = output_of(model, path, input_ids=with_bos).view(4, 8, -1)[:, 1:].flatten(0, 1)
    assert torch.equal(batch["tokens"], contexts.view(-1, 1))
    assert torch.equal(batch[hook], expected)


def test_a_real_model_gives_the_commands_bits_without_pytorch_or_the_hub(command, text):
    model, hook = "distilbert/distilgpt2", "blocks.0.hook_resid_pre"
    options = {"model": model, "hook": hook, "text": text, "steps": 2, "batch": 64, "latents": 64}
    options |= {"holdout": 0, "threads": 1, "device": "cpu"}
    call = f"import saetape, sys; saetape.train(out='run', **{options});"
    call += "assert not {'torch', 'transformers', 'huggingface_hub'} & set(sys.modules)"
    assert prepare_inputs("train", dict(options), ExitStack()) is None  # downloads it if need be
    subprocess.run([sys.executable, "-c", call], check=True)
    command("train --out command " + " ".join(f"--{k} {v}" for k, v in options.items()))
    assert weights("run") == weights("command")


def test_a_name_is_downloaded_for_training_and_for_a_saved_model(
    train, language_models, text, monkeypatch
):
    def download(name, allow_patterns):
        if name != "owner/tiny":
            raise RuntimeError("404")
        home = Path("cache/models--owner--tiny")
        (home / "snapshots/abc").mkdir(parents=True, exist_ok=True)
        (home / "refs").mkdir(exist_ok=True)
        (home / "refs/main").write_text("abc")
        for pattern in allow_patterns:
            for file in (language_models / "llama").glob(pattern):
                shutil.copy(file, home / "snapshots/abc")

    monkeypatch.setenv("HF_HUB_CACHE", "cache")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    sae = train(model="owner/tiny", hook=RESID, text=text, tokens=2000)
    shutil.rmtree("cache")
    assert len(sae.inspect("the whale")["tokens"]) > 1
    Path("cache/models--owner--tiny/snapshots/abc/model.safetensors").unlink()
    assert "ce_clean" in sae.evaluate(text=text, tokens=100)
    with pytest.raises(OSError, match=r"owner/absent .* cannot be downloaded: 404"):
        train(model="owner/absent", hook=RESID, text=text, tokens=2000)


def test_a_damaged_model_is_refused_by_the_c_library(train, language_models, text):
    file = shutil.copytree(language_models / "llama", Path("model")) / "model.safetensors"
    save_file({k: w.clone() for k, w in load_file(file).items() if "1.mlp.up" not in k}, "less")
    Path("less").replace(file)
    with pytest.raises(ValueError, match="has no weight"):
        train(model="model", hook=RESID, text=text, tokens=2000)


@pytest.mark.parametrize(
    ("family", "options", "error", "cause"),
    [
        ("llama", {"hook": "blocks.1.hook_resid"}, ValueError, "attn.hook_z"),
        ("llama", {"hook": "block.1.hook_resid_post"}, ValueError, "attn.hook_z"),
        ("llama", {"hook": "model.layers.1.mpl"}, ValueError, "did you mean 'model.layers.1.mlp'"),
        ("llama", {"hook": "model.layer.*"}, ValueError, "no module 'model.layer'"),
        ("llama", {"hook": "layers.1-3"}, ValueError, "blocks are 0 to 2"),
        ("llama", {"hook": "rotary_emb"}, ValueError, "not one row for each"),
        ("llama", {"hook": "layers.1", "loss": "kl"}, ValueError, "loss='kl' needs"),
        ("llama", {"hook": 1}, TypeError, "not int"),
        ("llama", {"model": 1}, TypeError, "not int"),
        ("llama", {"model": "./absent"}, FileNotFoundError, "is no folder"),
        ("llama", {"model": torch.nn.Linear(1, 1), "hook": None}, ValueError, "`hook`"),
        ("llama", {"model": torch.nn.Linear(1, 1)}, ValueError, "modules' paths"),
        ("llama", {"tokenizer": 1}, TypeError, "not int"),
        ("mixtral", {"context": 33}, ValueError, "32 positions"),
        ("mixtral", {"hook": "blocks.1.hook_resid"}, ValueError, "unknown hook"),
    ],
)
def test_bad_options(train, language_models, text, family, options, error, cause):
    usual = {"model": language_models / family, "hook": RESID, "text": text, "tokens": 2000}
    with pytest.raises(error, match=cause):
        train(**usual | options)


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("hook", "path"),
    [
        (RESID, "model.layers.1"),
        ("model.layers.1.mlp", "model.layers.1.mlp"),
        ("layers.0.self_attn", "model.layers.0.self_attn"),
    ],
)
def test_rows_are_those_of_a_forward_hook(language_models, hook, path, by_name):
    folder = language_models / "mixtral"
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert_rows_of(model, path, hook, folder if by_name else model, device="cpu")


def test_the_text_model_in_a_multimodal_wrapper(llama, tokenizer):
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    vision = transformers.CLIPVisionConfig(**tower, num_hidden_layers=3, image_size=32)
    config = transformers.LlavaConfig(vision_config=vision, text_config=llama.config)
    model = transformers.LlavaForConditionalGeneration(config).eval()
    model.save_pretrained("llava")
    tokenizer.save_pretrained("llava")
    path = next(name for name, _ in model.named_modules() if name.endswith("_model.layers.1"))
    assert_rows_of(model, path, RESID, tokenizer=tokenizer)
    assert_rows_of(model, path, RESID, "llava", device="cpu")


def test_a_transformer_lens_model(language_models, llama):
    bridge = pytest.importorskip("transformer_lens.model_bridge").TransformerBridge
    model = bridge.boot_transformers(str(language_models / "llama"), device="cpu")
    options = {"hook": "blocks.*.hook_resid_post", "dataset": ["the whale"]}
    theirs, plain = first_batch(model=model, **options), first_batch(model=llama, **options)
    torch.testing.assert_close(theirs, plain)


def test_images(train):
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, num_hidden_layers=2, image_size=8, patch_size=2)
    model, images = transformers.ViTModel(config).eval(), torch.randn(32, 3, 8, 8)
    table = datasets.Dataset.from_dict({"pixel_values": images.numpy(), "label": ["cat"] * 32})
    expected = output_of(model, "layernorm", pixel_values=images).flatten(0, 1)
    for dataset in (table, [{"pixel_values": images}], torch.utils.data.TensorDataset(images)):
        rows = first_batch(5, model=model, hook="layernorm", dataset=dataset)["layernorm"]
        assert torch.equal(rows, expected[5:])
    with pytest.warns(UserWarning, match="ran out after 544 rows"):
        sae = train(model=model, hook=RESID, dataset=table, tokens=2000)
    assert sae.evaluate(model=model, dataset=table)["rows"] == 544

    convolutions = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), torch.nn.ReLU())
    rows = first_batch(model=convolutions, hook="1", dataset=[(images, torch.zeros(32))])["1"]
    assert torch.equal(rows[1], convolutions(images)[0, :, 0, 1].bfloat16())


def test_the_users_model_is_left_as_it_was(train, llama, tokenizer, text, torch_device):
    def state():
        modules = [
            (m.training, sorted(vars(m)), len(m._forward_hooks), len(m._forward_pre_hooks))
            for m in llama.modules()
        ]
        kinds = [(w.dtype, w.device, w.requires_grad, w.grad) for w in llama.parameters()]
        settings = tokenizer.backend_tokenizer.truncation, transformers.logging.get_verbosity()
        return modules, kinds, llama.config.to_dict(), settings

    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.backend_tokenizer.enable_truncation(5)
    llama.to(torch_device).train().model.norm.eval()
    during = set()
    llama.model.layers[0].register_forward_hook(
        lambda block, *_: during.add((block.training, torch.is_grad_enabled()))
    )
    llama.model.layers[2].register_forward_pre_hook(lambda *_: pytest.fail("past the last hook"))
    before = state()
    hooks = {"hook": "blocks.1.hook_resid_mid", "target_hook": "blocks.1.hook_mlp_out"}
    train(model=llama, tokenizer=tokenizer, text=text, tokens=2000, device=torch_device, **hooks)
    assert state() == before
    assert during == {(False, False)}
    assert metadata("run")["hook_name_out"] == hooks["target_hook"]


def test_a_suite_has_its_origin_and_is_evaluated_by_it(train, llama, language_models, documents):
    suite = train(
        model=llama, hook="model.layers.*.mlp", dataset=documents, tokens=2000, context=16
    )
    assert list(suite) == [f"model.layers.{block}.mlp" for block in range(3)]
    said = metadata("run/model.layers.2.mlp")
    assert said["model_name"] == str(language_models / "llama")
    assert (said["hook_name"], said["context_size"]) == ("model.layers.2.mlp", 16)
    assert said["exclude_special_tokens"] == [0, 1]
    figures = suite.evaluate(dataset=documents, tokens=700)
    assert figures["rows"] == 700
    assert figures == suite.evaluate(model=llama, dataset=documents, tokens=700, context=16)
    with pytest.raises(ValueError, match=r"inspect\(\) needs a model that the C library runs"):
        suite.inspect("the whale")


def test_rows_of_rewritten_weights_are_not_made_from_plain_ones(train, llama, documents):
    train(model=llama, hook="layers.1", dataset=documents, tokens=2000)
    config = json.loads(Path("run/cfg.json").read_text())
    config["metadata"]["model_from_pretrained_kwargs"] = {"fold_ln": True}
    Path("run/cfg.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="trained with fold_ln"):
        saetape.load("run").evaluate(dataset=documents)


def test_resuming_gives_the_same_bits_without_running_earlier_rows(train, llama, documents):
    def interrupt(line):
        if line["step"] >= 1000:
            raise KeyboardInterrupt

    passes = []
    llama.register_forward_pre_hook(lambda *_: passes.append(None))
    options = {"model": llama, "dataset": documents, "tokens": 12_000, "batch": 16, "buffer": 2048}
    train(out="whole", hook=RESID, context=16, **options)
    assert json.loads(Path("whole/run.json").read_text())["reuse"] == 4
    assert "captain" in Path("whole/report.html").read_text("utf-8")
    in_whole_run = len(passes)
    with pytest.raises(KeyboardInterrupt):
        train(hook=RESID, context=16, callback=interrupt, **options)
    passes.clear()
    train(resume=True, **options)
    assert 0 < len(passes) < in_whole_run
    assert weights("run") == weights("whole")


def test_a_chat_has_one_bos_and_special_tokens_give_no_rows(llama, tokenizer):
    seen = []
    llama.register_forward_pre_hook(lambda *call: seen.append(call[2]), with_kwargs=True)
    chats = [[{"role": "user", "content": "sea"}]] * 2
    batch = first_batch(model=llama, hook=RESID, dataset=chats)
    assert tokenizer.decode(seen[0]["input_ids"][0]) == "<s>user: sea</s>" * 2
    assert tokenizer.decode(batch["tokens"][:, 0]) == "user: sea" * 2


def test_a_corpus_that_runs_out(train, llama, documents):
    options = {"model": llama, "hook": RESID, "tokens": 4000}
    with pytest.warns(UserWarning, match="starts again"):
        train(dataset=documents[:20], **options)
    with pytest.raises(OSError, match="the corpus ended after only"):
        train(dataset=iter(documents[:20]), overwrite=True, **options)
    with pytest.raises(ValueError, match="gives no rows"):
        train(dataset=["<s>"], overwrite=True, **options)
