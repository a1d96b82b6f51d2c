"""Running a model as far as its hooks, and bringing the rows to the host."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harvest.contexts import Batch
from harvest.hooks import Hook, find_blocks, find_hook
from harvest.rows import Rows


class _AllCaptured(Exception):  # noqa: N818
    """Unwinds the forward pass, which has no other way to stop early."""


class HookedModel:
    """A model that gives a tensor of rows for each entry of `hook_names` (tensor name: hook)."""

    def __init__(
        self, model: nn.Module, layers: int, hook_names: dict[str, str], device: torch.device
    ) -> None:
        blocks = find_blocks(model, layers)
        hooks = {tensor: find_hook(name, blocks) for tensor, name in hook_names.items()}
        # Later blocks never run, so they need no room on the GPU.
        del blocks[max(hook.layer for hook in hooks.values()) + 1 :]
        for tensor_name, hook in hooks.items():
            self._attach(tensor_name, hook)
        self._model = model.to(device)
        self._device = device
        self._tensor_names = list(hooks)
        self._kept = torch.empty(0)
        self._captured: dict[str, Tensor] = {}
        self._copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def _attach(self, tensor_name: str, hook: Hook) -> None:
        def on_input(_module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
            self._capture(tensor_name, args[0] if args else kwargs["hidden_states"])

        def on_output(_module: nn.Module, _args: Sequence[Any], output: Any) -> None:
            self._capture(tensor_name, output if isinstance(output, Tensor) else output[0])

        if hook.takes_input:
            hook.module.register_forward_pre_hook(on_input, with_kwargs=True)
        else:
            hook.module.register_forward_hook(on_output)

    def _capture(self, tensor_name: str, states: Tensor) -> None:
        # Copied at once, because some models go on to update their states in place.
        rows = states.flatten(0, -2).index_select(0, self._kept)
        self._captured[tensor_name] = rows.to(torch.bfloat16)
        if len(self._captured) == len(self._tensor_names):
            raise _AllCaptured

    def _forward(self, tokens: Tensor, kept: Tensor) -> dict[str, Tensor]:
        self._kept, self._captured = kept, {}
        with torch.no_grad(), suppress(_AllCaptured):
            self._model(input_ids=tokens)
        return {name: self._captured[name] for name in self._tensor_names}

    def _forward_on_gpu(
        self, tokens: Tensor, kept: Tensor, copy_stream: torch.cuda.Stream
    ) -> tuple[dict[str, Tensor], torch.cuda.Event]:
        """Queue the batch and its copy to the host, which overlaps the next batch."""
        with torch.cuda.device(self._device):
            captured = self._forward(
                tokens.pin_memory().to(self._device, non_blocking=True),
                kept.pin_memory().to(self._device, non_blocking=True),
            )
            copy_stream.wait_stream(torch.cuda.current_stream())
            on_host = {}
            with torch.cuda.stream(copy_stream):
                for name, rows in captured.items():
                    on_host[name] = torch.empty(rows.shape, dtype=rows.dtype, pin_memory=True)
                    on_host[name].copy_(rows, non_blocking=True)
                    rows.record_stream(copy_stream)
            return on_host, copy_stream.record_event()

    def run(self, batch: Batch) -> Rows:
        tokens = torch.from_numpy(batch.tokens.astype(np.int64))
        kept = torch.from_numpy(batch.kept)
        ids = {"tokens": torch.from_numpy(batch.tokens.ravel()[batch.kept])}
        if self._copy_stream is None:
            return Rows(self._forward(tokens, kept) | ids, batch.position)
        tensors, copied = self._forward_on_gpu(tokens, kept, self._copy_stream)
        return Rows(tensors | ids, batch.position, wait=copied.synchronize)
