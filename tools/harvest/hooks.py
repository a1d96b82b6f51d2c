"""Finding TransformerLens's hook points in a Hugging Face model."""

import re
from dataclasses import dataclass

from torch import nn

from harvest.errors import InputError

MLP_NAMES = ("mlp", "feed_forward", "ffn")
# For each point: whether it is a module's input, and that module's possible paths in a block.
POINTS = {
    "hook_resid_pre": (True, ("",)),
    "hook_resid_post": (False, ("",)),
    "mlp.hook_in": (True, (*MLP_NAMES, "intermediate")),
    # Gemma 2 normalises the MLP's output before adding it, and TransformerLens hooks after that.
    "hook_mlp_out": (False, ("post_feedforward_layernorm", *MLP_NAMES, "output.dense")),
}


@dataclass(frozen=True)
class Hook:
    layer: int
    module: nn.Module
    takes_input: bool


def find_blocks(model: nn.Module, layers: int) -> nn.ModuleList:
    for module in model.modules():
        if isinstance(module, nn.ModuleList) and len(module) == layers:
            return module
    raise InputError(f"{type(model).__name__} has no list of {layers} transformer blocks")


def parse_hook(name: str, layers: int) -> tuple[int, str]:
    match = re.fullmatch(r"blocks\.(\d+)\.(.+)", name)
    if match is None or match[2] not in POINTS:
        raise InputError(f"unknown hook '{name}': use blocks.N. and one of {', '.join(POINTS)}")
    if int(match[1]) >= layers:
        raise InputError(f"no hook '{name}': the model's blocks are 0 to {layers - 1}")
    return int(match[1]), match[2]


def find_hook(name: str, blocks: nn.ModuleList) -> Hook:
    layer, point = parse_hook(name, len(blocks))
    takes_input, paths = POINTS[point]
    modules = dict(blocks[layer].named_modules())
    for path in paths:
        if path in modules:
            return Hook(layer, modules[path], takes_input)
    raise InputError(f"no hook '{name}': cannot find the MLP in a {type(blocks[layer]).__name__}")
