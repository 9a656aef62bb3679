"""A vector quantizer's table, which checkpoints keep as running sums."""

import torch

from stepgraph.components.loading.weights import WeightReader


def read_codebook(reader: WeightReader, table: str, sums: str) -> torch.Tensor:
    """Float32 `[codes, width]`."""
    return reader.exact(f"{table}.{sums}") / reader.exact(f"{table}.cluster_usage").clamp(min=1e-5)[:, None]
