"""Checking that a restart's rows follow on from the shards that the folder keeps."""

import json
from pathlib import Path
from typing import Any

from safetensors import safe_open

from harvest.errors import InputError, blaming_input
from harvest.position import Position
from harvest.rows import checksum_of

NAMES = ("model_name", "hook_name", "hook_name_out")


def check_follows(shard: Path, start: Position, sae_lens: dict[str, Any]) -> None:
    with blaming_input(f"read {shard}"), safe_open(shard, "pt") as file:
        origin = json.loads(file.metadata()["sae_lens"])
        position = Position.from_json(file.metadata()["position"])
        rows = file.get_slice("activation")
        count = rows.get_shape()[0]
        last_row = checksum_of(rows[count - 1 : count])
    for name in NAMES if position.version else origin.keys() & NAMES:  # 0 recorded fewer
        if origin.get(name) != sae_lens.get(name):
            raise InputError(f"{shard} has {name} {origin.get(name)}, not {sae_lens.get(name)}")
    follows = position.first_row + count == start.first_row and position.version == start.version
    if not follows or (start.version and start.previous_row != last_row):
        raise InputError(f"--position does not follow on from {shard}")
