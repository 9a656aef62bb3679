"""A vector quantizer's table, which checkpoints keep as running sums."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F

from ..loading.weights import WeightReader


def read_codebook(reader: WeightReader, table: str, sums: str) -> torch.Tensor:
    """Float32 `[codes, width]`."""
    return reader.exact(f"{table}.{sums}") / reader.exact(f"{table}.cluster_usage").clamp(min=1e-5)[:, None]


def read_output_table(reader: WeightReader, names: Iterable[tuple[str, str]], sums: str) -> torch.Tensor:
    """`[codebooks, codes, width]`, from the names of each codebook's quantizer and table."""
    tables = (
        F.linear(read_codebook(reader, table, sums), reader.exact(f"{quantizer}.output_proj.weight")[:, :, 0])
        for quantizer, table in names
    )
    return torch.stack([table.to(reader.dtype) for table in tables])
