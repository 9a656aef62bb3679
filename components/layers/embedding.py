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
    """A table for each stream, in one tensor. Before each lies a row of zeros, so an id of -1 adds nothing."""

    table: torch.Tensor
    offsets: torch.Tensor  # [streams]: each one's row for id 0
    parts: Sequence[torch.Tensor]  # views
    dtype: torch.dtype  # of the sum; the table may have a narrower one

    @classmethod
    def zeros(
        cls, sizes: Sequence[int], width: int, reader: WeightReader, stored_as: torch.dtype | None = None
    ) -> "SummedEmbedding":
        *offsets, end = accumulate((size + 1 for size in sizes), initial=1)
        table = torch.zeros(end - 1, width, device=reader.device, dtype=stored_as or reader.dtype)
        parts = [table[offset : offset + size] for offset, size in zip(offsets, sizes, strict=True)]
        return cls(table, torch.tensor(offsets, device="cpu").to(reader.device), parts, reader.dtype)

    @classmethod
    def read(cls, reader: WeightReader, names: Sequence[str]) -> "SummedEmbedding":
        shapes = [reader.source.shapes[name] for name in names]
        embedding = cls.zeros([shape[0] for shape in shapes], shapes[0][1], reader, reader.table_dtype(*names))
        for name, part in zip(names, embedding.parts, strict=True):
            reader.source.fill(name, part)
        return embedding

    def __call__(self, ids: torch.Tensor, ops: Kernels | None = None) -> torch.Tensor:
        """From `[rows, steps, streams]` to `[rows, steps, width]`."""
        return (ops or PlainKernels()).embed(ids, self.table, self.offsets, self.dtype)
