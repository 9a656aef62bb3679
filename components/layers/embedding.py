"""The sum of several streams' embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch

from ..kernels.base import Kernels
from ..kernels.plain import PlainKernels
from ..loading.weights import WeightReader


@dataclass(frozen=True)
class SummedEmbedding:
    """An embedding table for each stream, all in one tensor. A call sums each position's rows.

    `embedding(ids, ops)` turns `[rows, steps, streams]` into `[rows, steps, width]`. A row of zeros lies before each
    table, so the id `NOTHING` adds nothing.
    """

    table: torch.Tensor
    """This tensor holds all the streams' tables."""

    offsets: torch.Tensor
    """Each stream's id 0 is at this row of the table, as `[streams]`."""

    parts: Sequence[torch.Tensor]
    """Each stream's own table is a view here."""

    dtype: torch.dtype
    """The sum has this dtype. The table may have a narrower one."""

    @classmethod
    def zeros(
        cls, sizes: Sequence[int], width: int, reader: WeightReader, stored_as: torch.dtype | None = None
    ) -> "SummedEmbedding":
        """Return an embedding with empty `parts` to fill in. `sizes` has each stream's number of ids."""
        *offsets, end = accumulate((size + 1 for size in sizes), initial=1)
        table = torch.zeros(end - 1, width, device=reader.device, dtype=stored_as or reader.dtype)
        parts = [table[offset : offset + size] for offset, size in zip(offsets, sizes, strict=True)]
        return cls(table, torch.tensor(offsets, device="cpu").to(reader.device), parts, reader.dtype)

    @classmethod
    def read(cls, reader: WeightReader, names: Sequence[str]) -> "SummedEmbedding":
        """Read one named table for each stream, and join them."""
        shapes = [reader.source.shapes[name] for name in names]
        embedding = cls.zeros([shape[0] for shape in shapes], shapes[0][1], reader, reader.table_dtype(*names))
        for name, part in zip(names, embedding.parts, strict=True):
            reader.source.fill(name, part)
        return embedding

    def __call__(self, ids: torch.Tensor, ops: Kernels | None = None) -> torch.Tensor:
        """From `[rows, steps, streams]` to `[rows, steps, width]`."""
        return (ops or PlainKernels()).embed(ids, self.table, self.offsets, self.dtype)
