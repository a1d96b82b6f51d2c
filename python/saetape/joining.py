"""Joining small batches, since handing one to the library takes a quarter of a GPU's step."""

from collections.abc import Iterator

from saetape.arrays import copy_of, device_of, module_of
from saetape.rows import Batch, height_of

ENOUGH_BYTES = 1 << 26


def _kind(batch: Batch) -> list[object]:
    """Batches that differ stay apart, so that the library's errors name the right row."""
    height = height_of(batch)
    return [
        (key, str(x.dtype), device_of(x), x.shape[1], len(x) - height) for key, x in batch.items()
    ]


def _copied(batch: Batch) -> Batch:
    """The iterable may reuse its memory."""
    return {key: copy_of(x) for key, x in batch.items()}


class Joiner:
    def __init__(self, batches: Iterator[Batch]) -> None:
        self._batches = batches
        self._put_back: list[Batch] = []

    def _next(self) -> Batch | None:
        return self._put_back.pop() if self._put_back else next(self._batches, None)

    def take(self, wanted: int) -> Batch | None:
        """It asks for no more batches once it has `wanted` rows. None at the end."""
        if (first := self._next()) is None:
            return None
        row_bytes = sum(x.shape[1] * x.dtype.itemsize for x in first.values())
        enough = min(wanted, ENOUGH_BYTES // row_bytes)

        def is_small(batch: Batch) -> bool:
            return all(4 * len(x) < enough for x in batch.values())

        if not is_small(first):
            return first
        kind, parts, rows = _kind(first), [_copied(first)], height_of(first)
        while rows < enough and (batch := self._next()) is not None:
            if _kind(batch) != kind or not is_small(batch):
                self._put_back.append(batch)
                break
            parts.append(_copied(batch))
            rows += height_of(batch)
        return {key: module_of(x).concatenate([p[key] for p in parts]) for key, x in first.items()}
