"""Rows from activations that other tools saved: SAELens's Arrow caches and .pt files."""

import json
import pickle
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from harvest.errors import InputError, blaming_input
from harvest.options import Options
from harvest.position import Position
from harvest.rows import Rows
from harvest.source import SAE_LENS_VERSION, Source

TOKEN_KEYS = ("token_ids", "tokens")
UNKNOWN_TOKEN = -1
BLOCK_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class Block:
    states: Tensor  # [rows, d] or [sequences, positions, d]
    tokens: Tensor | None
    hook_name: str | None = None


def _choose_key(names: Iterable[str], wanted: str | None, path: Path) -> str:
    choices = [name for name in names if name not in TOKEN_KEYS]
    if not choices:
        raise InputError(f"{path} holds no activations")
    if wanted is None and len(choices) == 1:
        return choices[0]
    if wanted is None or wanted not in choices:
        raise InputError(f"{path} holds {', '.join(map(str, choices))}: choose one with --key")
    return wanted


def _arrow_tensor(column: Any) -> Tensor:
    """Read nested lists of equal lengths."""
    values = getattr(column, "storage", column)
    shape = [len(values)]
    while hasattr(values.type, "value_type"):
        shape.append(len(values[0]))
        values = values.flatten()
    return torch.from_numpy(values.to_numpy(zero_copy_only=False, writable=True)).view(shape)


def _arrow_blocks(folder: Path, wanted: str | None) -> Iterator[Block]:
    import pyarrow

    state = folder / "state.json"
    if not state.is_file():
        raise InputError(f"{folder} is not a SAELens cache: it has no state.json")
    for entry in json.loads(state.read_bytes())["_data_files"]:
        with pyarrow.memory_map(str(folder / entry["filename"])) as file:
            for records in pyarrow.ipc.open_stream(file):
                names = records.schema.names
                key = _choose_key(names, wanted, folder)
                tokens = _arrow_tensor(records["token_ids"]) if "token_ids" in names else None
                yield Block(_arrow_tensor(records[key]), tokens, hook_name=key)


def _pt_blocks(path: Path, wanted: str | None) -> Iterator[Block]:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole torch.save file of PyTorch 1.6 or later")
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} is not a torch.save file of plain tensors") from error
    tokens = None
    if isinstance(saved, dict):
        tensors = {name: value for name, value in saved.items() if isinstance(value, Tensor)}
        tokens = next((tensors[name] for name in TOKEN_KEYS if name in tensors), None)
        saved = tensors[_choose_key(tensors, wanted, path)]
    if not isinstance(saved, Tensor):
        raise InputError(f"{path} holds a {type(saved).__name__}, not a tensor or a dict of them")
    _check_block(Block(saved, tokens), path)
    step = max(1, BLOCK_ELEMENTS // saved[0].numel())
    for first in range(0, len(saved), step):
        span = slice(first, first + step)
        yield Block(saved[span].detach(), None if tokens is None else tokens[span])


def _check_block(block: Block, path: Path) -> None:
    states, shape = block.states, list(block.states.shape)
    if not states.is_floating_point() or states.ndim not in (2, 3) or 0 in shape:
        raise InputError(
            f"{path} holds {states.dtype} {shape}, not floats [rows, d] or [sequence, position, d]"
        )
    if block.tokens is not None and block.tokens.shape != states.shape[:-1]:
        raise InputError(f"{path} has tokens {list(block.tokens.shape)} for activations {shape}")


def _blocks(
    paths: Sequence[Path], key: str | None, start: Position
) -> Iterator[tuple[Block, Position]]:
    width = None
    for source in range(start.source, len(paths)):
        path = paths[source]
        first = start.offset if source == start.source else 0
        read = _arrow_blocks if path.is_dir() else _pt_blocks
        with blaming_input(f"read {path}"):
            for offset, block in enumerate(islice(read(path, key), first, None), first):
                _check_block(block, path)
                width = width or block.states.shape[-1]
                if block.states.shape[-1] != width:
                    raise InputError(f"{path} has width {block.states.shape[-1]}, not {width}")
                yield block, Position(source, offset)


def _rows(block: Block, position: Position, keep_first: bool) -> Rows:
    states, tokens = block.states, block.tokens
    if tokens is None:
        tokens = torch.full(states.shape[:-1], UNKNOWN_TOKEN)
    if states.ndim == 3 and not keep_first:
        if states.shape[1] == 1:
            raise InputError("the sequences have only position 0; --keep-first converts it")
        states, tokens = states[:, 1:], tokens[:, 1:]
    tensors = {
        "activation": states.to(torch.bfloat16).flatten(0, -2).contiguous(),
        "tokens": tokens.to(torch.int32).flatten().contiguous(),
    }
    return Rows(tensors, position)


def convert(options: Options) -> Source:
    paths = options.convert or []
    blocks = _blocks(paths, options.key, options.start)
    first = next(blocks, None)
    if first is None:
        raise InputError("--convert found no rows" + (" at --position" if options.position else ""))

    # Only what is known: the files don't say how their model was loaded or its text packed.
    states = first[0].states
    has_positions = states.ndim == 3
    known = {
        "model_name": options.model,
        "hook_name": options.hook or first[0].hook_name,
        "context_size": states.shape[1] if has_positions else None,
        "seqpos_slice": [1, None] if has_positions and not options.keep_first else None,
    }
    return Source(
        (_rows(block, position, options.keep_first) for block, position in chain([first], blocks)),
        SAE_LENS_VERSION | {key: value for key, value in known.items() if value is not None},
        f"converting rows of width {states.shape[-1]}",
    )
