"""Reading the tool's output with the safetensors package, not with the tool's own code."""

import json
from dataclasses import dataclass

import torch
from safetensors import safe_open


@dataclass
class Shards:
    tensors: dict
    lengths: list
    positions: list
    sae_lens: dict
    vocabulary: list | None

    def __getitem__(self, name):
        return self.tensors[name]

    def equals(self, other, first_row=0):
        return all(
            torch.equal(rows, other[name][first_row:]) for name, rows in self.tensors.items()
        )


def read_folder(folder):
    files, metadata = [], []
    for path in sorted(folder.iterdir()):
        with safe_open(path, "pt") as file:
            files.append({name: file.get_tensor(name) for name in list(file.keys())})
            metadata.append(file.metadata())
    vocabulary = metadata[0].pop("vocabulary", "null")
    assert all(set(keys) == {"sae_lens", "position"} for keys in metadata)
    return Shards(
        {name: torch.cat([file[name] for file in files]) for name in files[0]},
        [len(file["tokens"]) for file in files],
        [keys["position"] for keys in metadata],
        json.loads(metadata[0]["sae_lens"]),
        json.loads(vocabulary),
    )


def assert_bf16_of(rows, expected):
    assert rows.dtype == torch.bfloat16
    torch.testing.assert_close(rows.float(), expected, rtol=2**-8, atol=1e-3)
