"""A cache with a rule of its own."""

from dataclasses import dataclass

import torch

import stepgraph


@dataclass(frozen=True, kw_only=True)
class ShortKeys(stepgraph.EvictingCache):
    """The prompt and the `recent` positions stay. Of the others, the one with the longest key leaves."""

    name = "short_keys"
    recent: int = 8

    def scores(self, entries):  # [rows, window]; the lowest leaves
        stays = (entries.positions < entries.prompt) | (entries.position - entries.positions <= self.recent)
        return -entries.keys(layer=0).float().norm(dim=(1, 3)).masked_fill(stays, -torch.inf)
