"""Sparse codes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np

from saetape.arrays import Array, checked, copy_out, is_tensor, lend, module_of, zeros_like
from saetape.library import Context
from saetape.structs import CodesForm, Tensor


@dataclass(frozen=True, eq=False)
class Codes:
    """Each row's active latents, as NumPy arrays or as PyTorch tensors, like the rows.

    They stand for an array of `shape`, which is [..., latents]. If every row has k entries, as
    with TopK, `values` and `ids` are [..., k] and `offsets` is None. Otherwise they are flat, and
    row r has the entries from offsets[r] up to offsets[r + 1].
    """

    values: Array
    ids: Array
    offsets: Array | None
    shape: tuple[int, ...]
    # The encoded rows, if the model reads them again to decode.
    inputs: Sequence[Array] | None = field(default=None, repr=False)

    def to_dense(self) -> Array:
        """All latents' values, with the zeros."""
        rows, latents = prod(self.shape[:-1]), self.shape[-1]
        dense = zeros_like(self.values, (rows, latents), "float32")
        counts = (
            self.ids.shape[-1] if self.offsets is None else self.offsets[1:] - self.offsets[:-1]
        )
        ids, values = self.ids.reshape(-1), self.values.reshape(-1)
        if is_tensor(values):
            row_ids = module_of(values).arange(rows, device=ids.device).repeat_interleave(counts)
            dense.index_put_((row_ids, ids), values, accumulate=True)
        else:
            np.add.at(dense, (np.arange(rows).repeat(counts), ids), values)
        return dense.reshape(self.shape)


def copy_codes(c: Context, codes: Tensor, like: Array, shape: tuple[int, int]) -> Codes:
    form = c.codes_form_of(codes)
    if form != CodesForm.FIXED:
        codes = c.codes_compress(codes)
    return Codes(
        copy_out(c, c.codes_values(codes), like, "float32"),
        copy_out(c, c.codes_ids(codes), like, "int64"),
        None if form == CodesForm.FIXED else copy_out(c, c.codes_offsets(codes), like, "int64"),
        shape,
    )


def join_codes(parts: list[Codes], shape: tuple[int, ...], inputs: Sequence[Array] | None) -> Codes:
    """The codes of consecutive batches as one."""

    def concatenate(arrays: list[Array]) -> Array:
        return module_of(arrays[0]).concatenate(arrays) if len(arrays) > 1 else arrays[0]

    values = concatenate([part.values for part in parts])
    ids = concatenate([part.ids for part in parts])
    if parts[0].offsets is None:
        fixed = (*shape[:-1], ids.shape[-1])
        return Codes(values.reshape(fixed), ids.reshape(fixed), None, shape, inputs)
    offsets = [parts[0].offsets]
    for part in parts[1:]:
        offsets.append(offsets[-1][-1] + checked(part.offsets, "offsets")[1:])
    return Codes(values, ids, concatenate(offsets), shape, inputs)


def lend_codes(c: Context, codes: Codes | Array, latents: int, alive: list[Array]) -> Tensor:
    """Sparse or dense codes as the library's, whose memory stays in `alive`."""

    def lent(x: Array, name: str, *shape: int) -> Tensor:
        alive.append(checked(x, name).reshape(shape))
        return lend(c, alive[-1])

    def lent_values(x: Array, *shape: int) -> Tensor:
        values: Tensor = c.cast(lent(x, "the codes' values", *shape), 0)
        return values

    rows = prod(codes.shape[:-1])
    if not isinstance(codes, Codes):
        result: Tensor = c.codes_from_dense(lent_values(codes, rows, latents))
    elif codes.offsets is None:
        fixed = (rows, codes.ids.shape[-1])
        ids = lent(codes.ids, "the codes' ids", *fixed)
        result = c.codes_from_ids(ids, lent_values(codes.values, *fixed), latents)
    else:
        offsets = lent(codes.offsets, "the codes' offsets", rows + 1)
        ids = lent(codes.ids, "the codes' ids", len(codes.ids))
        result = c.codes_from_csr(offsets, ids, lent_values(codes.values, len(codes.ids)), latents)
    return result
