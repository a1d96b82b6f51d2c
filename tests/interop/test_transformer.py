"""The C transformer gives transformers' rows, logits and gradients, or refuses the model."""

import ctypes
import json
import math
from ctypes import c_int, c_int64, c_void_p

import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

from ours import BUILD, Handle, Shape
from small_models import CONFIGS, load, save_small_model

F32, BF16, I64, CPU, GPU = 0, 1, 5, 0, 1


class Hook(ctypes.Structure):
    _fields_ = (("block", c_int), ("point", c_int), ("width", c_int64))


class Ours:
    """The library, whose functions get the context first, and raise its error."""

    def __init__(self):
        self.library = ctypes.CDLL(BUILD / "libsaetape.so")
        self.library.saet_ctx_new.restype = c_void_p
        self.library.saet_error.restype = ctypes.c_char_p
        self.c = c_void_p(self.library.saet_ctx_new(None))
        self.device = CPU

    def __call__(self, name, *arguments, result=Handle):
        function = getattr(self.library, f"saet_{name}")
        function.restype = result
        value = function(self.c, *arguments)
        if error := self.library.saet_error(self.c):
            raise ValueError(error.decode())
        return value

    def open(self, name):
        return c_void_p(self("lm_open", str(name).encode(), self.device, result=c_void_p))

    def ids(self, tokens):
        return self(
            "from_host", c_void_p(tokens.data_ptr()), Shape(2, tuple(tokens.shape)), I64, CPU
        )

    def read(self, handle):
        shape = self("shape_of", handle, result=Shape)
        values = torch.empty(shape.dims[: shape.rank])
        self(
            "to_host",
            handle,
            c_void_p(values.data_ptr()),
            F32,
            c_int64(values.numel()),
            result=None,
        )
        return values

    def rows(self, lm, tokens, names):
        hooks = (Hook * len(names))(*(self("lm_hook", lm, n.encode(), result=Hook) for n in names))
        rows = (Handle * len(names))()
        self("lm_rows", lm, self.ids(tokens), hooks, len(names), rows, result=None)
        assert [hook.width for hook in hooks] == [self.read(t).shape[-1] for t in rows]
        return [self.read(t) for t in rows]

    def stream(self, lm, tokens, blocks):
        return self("lm_blocks", lm, self("lm_embed", lm, self.ids(tokens)), 0, blocks, None)


@pytest.fixture
def ours():
    library = Ours()
    yield library
    library.library.saet_ctx_free(library.c)


def part(module, *names):
    return next((getattr(module, name) for name in names if hasattr(module, name)), None)


def their_rows(model, tokens):
    """Return the logits, and the rows at every hook by name."""
    rows = {}

    def note(module, name, of_input):
        def hook(_, inputs, output):
            output = output[0] if isinstance(output, tuple) else output
            rows[name] = inputs[0] if of_input else output

        module.register_forward_hook(hook)

    blocks = part(model.get_decoder(), "h", "layers")
    for i, block in enumerate(blocks):
        output = part(part(block, "attn", "attention", "self_attn"), "c_proj", "dense", "o_proj")
        has_four_norms = hasattr(block, "pre_feedforward_layernorm")
        norm2 = part(block, "pre_feedforward_layernorm", "ln_2", "post_attention_layernorm")
        for module, name, of_input in [
            (block, "hook_resid_pre", True),
            (output, "attn.hook_z", True),
            (block.post_attention_layernorm if has_four_norms else output, "hook_attn_out", False),
            (norm2, "hook_resid_mid", True),
            (norm2, "mlp.hook_in", False),
            (part(block.mlp, "c_proj", "dense_4h_to_h", "down_proj"), "mlp.hook_post", True),
            (part(block, "post_feedforward_layernorm", "mlp"), "hook_mlp_out", False),
            (block, "hook_resid_post", False),
        ]:
            note(module, f"blocks.{i}.{name}", of_input)
    with torch.no_grad():
        logits = model(tokens).logits
    for i, block in enumerate(blocks):
        norm2 = part(block, "pre_feedforward_layernorm", "ln_2", "post_attention_layernorm")
        x = rows[f"blocks.{i}.hook_resid_mid"]
        if isinstance(norm2, torch.nn.LayerNorm):
            x = x - x.mean(-1, keepdim=True)
        spread = (x.square().mean(-1, keepdim=True) + part(norm2, "eps", "variance_epsilon")).sqrt()
        rows[f"blocks.{i}.ln2.hook_normalized"] = x / spread
        if getattr(block, "use_parallel_residual", False):
            del rows[f"blocks.{i}.hook_resid_mid"]
    return logits, rows, len(blocks)


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())


def forward_errors(ours, name, model, tokens):
    logits, rows, blocks = their_rows(model, tokens)
    lm = ours.open(name)
    found = dict(zip(rows, ours.rows(lm, tokens, list(rows)), strict=True))
    stream = ours.stream(lm, tokens, blocks)
    found["logits"] = ours.read(ours("lm_logits", lm, stream))
    found["losses"] = ours.read(ours("lm_cross_entropy", lm, stream, ours.ids(tokens)))
    losses = torch.nn.functional.cross_entropy(logits[:, :-1].mT, tokens[:, 1:], reduction="none")
    expected = rows | {"logits": logits, "losses": losses}
    return {key: relative_error(found[key], expected[key]) for key in expected}


def assert_agrees(ours, name, model, tokens):
    for key, error in forward_errors(ours, name, model, tokens).items():
        assert error < 1e-4, key


def random_tokens(vocabulary=97):
    return torch.randint(1, vocabulary, (2, 70), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("old_config", [False, True])
@pytest.mark.parametrize("name", CONFIGS)
def test_a_small_model_agrees(ours, tmp_path, name, old_config):
    model = save_small_model(CONFIGS[name], tmp_path, old_config)
    assert_agrees(ours, tmp_path, model, random_tokens())


def test_a_mistral_whose_blocks_differ_agrees(ours, tmp_path):
    kinds = ["sliding_attention", "full_attention", "sliding_attention"]
    config = CONFIGS["mistral"] | {"layer_types": kinds, "head_dim": 8}
    model = save_small_model(config, tmp_path, old_config=True)
    assert_agrees(ours, tmp_path, model, random_tokens())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_shards_of_16_bits_agree(ours, tmp_path, dtype):
    model = save_small_model(CONFIGS["gemma2"], tmp_path, dtype=dtype, max_shard_size="20KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert_agrees(ours, tmp_path, model, random_tokens())


def download(name):
    return snapshot_download(name, allow_patterns=["config.json", "model.safetensors"])


@pytest.mark.parametrize("name", ["gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_real_model_is_found_by_name_and_agrees(ours, name):
    assert_agrees(ours, name, load(download(name)), random_tokens(20_000)[:1, :40].contiguous())


def test_pythia_is_as_near_to_f64_as_transformers_is(ours):
    """Its later attention scores are so large that f32 rounding moves rows by up to 1e-3."""
    name, tokens = "EleutherAI/pythia-70m", random_tokens(20_000)[:1, :40].contiguous()
    _, in_f32, _ = their_rows(load(download(name)), tokens)
    _, in_f64, _ = their_rows(load(download(name), torch.float64, "sdpa"), tokens)
    for hook, found in zip(in_f64, ours.rows(ours.open(name), tokens, list(in_f64)), strict=True):
        their_error = relative_error(in_f32[hook], in_f64[hook])
        assert relative_error(found, in_f64[hook]) < max(1e-4, 2 * their_error), hook


def gradient_errors(ours, name, model, tokens):
    model.zero_grad()
    model.get_input_embeddings().padding_idx = None  # whose row would get no gradient
    model(tokens, labels=tokens).loss.backward()
    lm, weights = ours.open(name), []
    while any((weight := ours("lm_parameter", lm, len(weights))).words):
        weights.append(weight)
    losses = ours("lm_cross_entropy", lm, ours.stream(lm, tokens, 3), ours.ids(tokens))
    ours("backward", ours("mean", losses, -(2**31)), result=None)
    found = [ours.read(ours("grad", weight)) for weight in weights]
    # Fused matrices are split and transposed, so compare all the numbers in order of size.
    expected = torch.cat([weight.grad.flatten() for weight in model.parameters()]).sort().values
    in_order = torch.cat([g.flatten() for g in found]).sort().values
    return {
        "embedding's gradient": relative_error(found[0], model.get_input_embeddings().weight.grad),
        "all gradients": relative_error(in_order, expected),
    }


@pytest.mark.parametrize("name", ["gpt2", "neox", "gemma2", "qwen3"])
def test_gradients_agree(ours, tmp_path, name):
    model = save_small_model(CONFIGS[name], tmp_path)
    for key, error in gradient_errors(ours, tmp_path, model, random_tokens()).items():
        assert error < 1e-4, key


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("precision", [F32, BF16])
@pytest.mark.parametrize("name", [name for name in CONFIGS if "images" not in name])
def test_a_gpu_agrees_about_as_well_as_the_cpu(ours, tmp_path, name, precision):
    ours("set_precision", precision, result=None)
    case = ours, tmp_path, save_small_model(CONFIGS[name], tmp_path), random_tokens()
    on_cpu = forward_errors(*case) | gradient_errors(*case)
    ours.device = GPU
    for key, error in (forward_errors(*case) | gradient_errors(*case)).items():
        assert error < max(1e-4, 2 * on_cpu[key]), key


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "mixtral"}, 'model_type is "mixtral", which saetape cannot run; tools/act'),
        ({"quantization_config": {"bits": 4}}, "quantization_config is"),
        ({"hidden_act": "relu2"}, 'hidden_act is "relu2"'),
        ({"rope_scaling": {"type": "yarn", "factor": 2}}, 'type is "yarn"'),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"use_bidirectional_attention": True}, "use_bidirectional_attention is true"),
        ({"hidden_size": "32"}, 'hidden_size is "32", but must be a whole number'),
        ({"num_key_value_heads": 3}, "does not divide"),
        ({"intermediate_size": 41}, r"gate_proj.weight as \[40,32\], but .* means \[41,32\]"),
        ({"num_hidden_layers": 4}, "has no weight model.layers.3.input_layernorm.weight"),
    ],
)
def test_a_config_is_refused_by_cause(ours, tmp_path, change, cause):
    save_small_model(CONFIGS["llama"], tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS["llama"] | change))
    with pytest.raises(ValueError, match=cause):
        ours.open(tmp_path)


def as_integers(path):
    save_file({name: weight.int() for name, weight in load_file(path).items()}, path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "has no model.safetensors"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "model.safetensors"),
        (as_integers, "as integers"),
    ],
)
def test_bad_weights_are_refused_on_opening(ours, tmp_path, damage, cause):
    save_small_model(CONFIGS["llama"], tmp_path)
    damage(tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=cause):
        ours.open(tmp_path)


def test_a_model_that_cannot_fit_is_refused_before_it_is_read(ours, tmp_path):
    """Its embedding is a hole of 2 TiB in the file."""
    width, vocabulary = 2**11, 2**28
    config = {"model_type": "llama", "tie_word_embeddings": True, "vocab_size": vocabulary}
    config |= {"hidden_size": width, "intermediate_size": width}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    (tmp_path / "config.json").write_text(json.dumps(config))
    matrices = [f"self_attn.{x}" for x in "qkvo"] + [f"mlp.{x}" for x in ("gate", "up", "down")]
    shapes = {f"layers.0.{name}_proj": [width, width] for name in matrices}
    shapes |= {f"layers.0.{name}_layernorm": [width] for name in ("input", "post_attention")}
    shapes |= {"norm": [width], "embed_tokens": [vocabulary, width]}
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    lm = ours.open(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(ValueError, match=r"needs 2048.0 GiB more for its weights, but cpu has"):
        ours.stream(lm, random_tokens(), 1)
