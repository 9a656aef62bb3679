"""A sampler that sees the head and the row's history."""

from dataclasses import dataclass

import torch

import stepgraph


@dataclass(frozen=True, kw_only=True)
class NoRepeats(stepgraph.TopK):
    """The high note is never one of the last three."""

    name = "no_repeats"
    history_frames = 3

    def adjust_draw(self, logits, draw):  # [rows, ids]
        if draw.codebook != 1:
            return logits
        ids = torch.arange(logits.shape[1], device=logits.device)
        return logits.masked_fill((ids[:, None] == draw.history[:, None]).any(2), -torch.inf)
