"""Arrays and iterables as a run's rows."""

import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any, TypeAlias

from saetape.arrays import Array, as_rows, checked, device_of, is_array, is_tensor, module_of
from saetape.structs import CPU

INPUT, TARGET, TOKENS = "activation", "target", "tokens"
BARE = ("the array of data", "the array of target")  # as keys: they serve under any name
MASKS = ("mask", "attention_mask", "attn_mask")

# Matrices of one height, named as the tensors of a shard are. Tokens are [rows, 1].
Batch: TypeAlias = dict[str, Array]
# Leaves only the arrays that the run reads. The others may have any height.
Chooser: TypeAlias = Callable[[Batch], Batch]


@dataclass(frozen=True)
class RowSource:
    """What saet_memory_source describes."""

    name: str
    batches_from: Callable[[int, Chooser], Iterator[Batch]]  # of that row on
    is_whole: bool = False
    sae_lens: dict[str, Any] | None = None
    vocabulary: str | None = None  # as JSON
    usual_reuse: int = 1
    keys: list[str] | None = None  # if they are known beforehand


def is_paths(data: object) -> bool:
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def height_of(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def _pick(batch: Batch, key: str | None, stream: int) -> Array | None:
    """A stream's rows. The first stream needs no key."""
    if stream < len(BARE) and BARE[stream] in batch and key != TOKENS:
        return batch[BARE[stream]]
    if key is not None:
        return batch.get(key)
    names = [name for name in batch if name not in (TARGET, TOKENS, *BARE)]
    if INPUT not in names and len(names) != 1:
        raise ValueError(f"data has the tensors {list(batch)}: choose one with `key` or `hook`")
    return batch[INPUT if INPUT in names else names[0]]


def choose(name: str, keys: list[str | None], batch: Batch) -> Batch:
    """The streams' arrays, named by their numbers."""
    arrays = [_pick(batch, key, stream) for stream, key in enumerate(keys)]
    if arrays[0] is None:
        raise ValueError(f"{name} has no {keys[0]}")
    return {str(stream): x for stream, x in enumerate(arrays) if x is not None}


def _as_batch(item: object, target: object | None) -> Batch:
    if isinstance(item, list | tuple) and len(item) == 1:  # as a TensorDataset gives
        item = item[0]
    beside = {} if target is None else {BARE[1]: as_rows(target, "target")}
    if not isinstance(item, Mapping):
        return {BARE[0]: as_rows(item, "data")} | beside
    batch = {
        str(key): as_rows(x, f"data['{key}']")
        for key, x in item.items()
        if key not in (TOKENS, *MASKS) and is_array(x) and "float" in str(x.dtype)
    }
    if not batch:
        raise ValueError(f"data has no array of floating-point numbers among {list(item)}")
    batch |= beside
    if TOKENS in item:
        batch[TOKENS] = checked(item[TOKENS], "the tokens").reshape(-1, 1)
    for key in (key for key in MASKS if key in item):
        mask = checked(item[key], "the mask").reshape(-1)
        if (mask < 0).any() or any(len(x) != len(mask) for x in batch.values()):
            raise ValueError(f"{key} must have 1 for each row to use, and 0 for the others")
        return {name: x[_beside(x, mask != 0)] for name, x in batch.items()}
    return batch


def _beside(x: Array, mask: Array) -> Array:
    if is_tensor(x):
        return module_of(x).as_tensor(mask, device=x.device)
    return mask.cpu().numpy() if is_tensor(mask) else mask


def skip_rows(batches: Iterable[Batch], rows: int) -> Iterator[Batch]:
    for batch in batches:
        height = height_of(batch)
        if rows < height:
            yield {key: x[rows:] for key, x in batch.items()} if rows else batch
        rows = max(rows - height, 0)


# Those that earlier runs took rows from. Built-in ones take no weak reference, so only the latest
# of them are kept.
_read_iterators: weakref.WeakSet[Iterator[Any]] = weakref.WeakSet()
_read_builtin_iterators: deque[Iterator[Any]] = deque(maxlen=4)
_ENDED = object()


def was_read_before(iterable: Iterable[Any] | None) -> bool:
    """Notes that it is being read. Only an iterator would go on where it is."""
    if not isinstance(iterable, Iterator):
        return False
    if any(iterable is read for read in (*_read_iterators, *_read_builtin_iterators)):
        return True
    try:
        _read_iterators.add(iterable)
    except TypeError:
        _read_builtin_iterators.append(iterable)
    return False


def _pairs(data: Iterable[Any], target: Iterable[Any]) -> Iterator[Batch]:
    for item, wanted in zip_longest(data, target, fillvalue=_ENDED):
        if item is _ENDED or wanted is _ENDED:
            raise ValueError("data and target must give equally many arrays")
        yield _as_batch(item, wanted)


def _batches(
    data: Iterable[Any], target: Iterable[Any] | None, first_row: int, chosen: Chooser
) -> Iterator[Batch]:
    goes_on = was_read_before(data) | was_read_before(target)
    if target is not None and goes_on:
        raise ValueError("data and target may be out of step after an earlier run: make both anew")
    batches = (_as_batch(item, None) for item in data) if target is None else _pairs(data, target)
    return skip_rows(map(chosen, batches), 0 if goes_on else first_row)


def rows_in_memory(options: dict[str, Any]) -> RowSource | None:
    """Takes arrays or iterables out of `data` and `target`, and leaves their name there."""
    data, target = options.get("data"), options.get("target")
    if data is None or is_paths(data):
        if target is not None and not is_paths(target):
            raise TypeError("target must be paths, as data is")
        return None
    if is_array(data) or isinstance(data, Mapping):
        whole = _as_batch(data, target)
        if is_array(data) and data.ndim < 2:
            raise ValueError(f"data must be rows [..., width], but its shape is {list(data.shape)}")
        source = RowSource(
            "the array", lambda _, chosen: map(chosen, [whole]), is_whole=True, keys=list(whole)
        )
        first = next(iter(whole.values()))
        if options.get("device") is None and device_of(first) != CPU:
            options["device"] = first.device
    elif not isinstance(data, Iterable):
        raise TypeError(f"data must be paths, an array or an iterable, not {type(data).__name__}")
    elif target is not None and (is_array(target) or is_paths(target)):
        raise TypeError("target must be an iterable of arrays, as data is")
    else:
        source = RowSource("the iterable", partial(_batches, data, target))
    options["data"] = source.name
    if target is not None or options.get("target_key") is not None:
        options["target"] = source.name
    return source
