"""A request's rows of the decoder, where guidance gives it several."""

import torch

from ..components.cache.storage import KVCache
from ..components.runtime.rows import Batch


class Branches:
    """Each slot has `most` caches side by side, and uses as many as its request has branches.

    A step's activations are `[requests * branches, steps, width]`, with a request's branches next to each other.
    """

    def __init__(self, slots: int, most: int, device: torch.device) -> None:
        self._most, self._numbers = most, torch.arange(most, device=device)
        self._counts = torch.zeros(slots, dtype=torch.int64, device=device)

    def caches_of(self, slot: int) -> slice:
        return slice(self._most * slot, self._most * (slot + 1))

    def start(self, slot: int, branches: int, cache: KVCache, scratch: KVCache | None = None, prompt: int = 0) -> None:
        self._counts[slot].fill_(branches)
        cache.clear(self.caches_of(slot), prompt)
        if scratch is not None:
            scratch.clear(self.caches_of(slot))

    def new_span(self, span: Batch, branches: int) -> Batch:
        """With a row for each branch of each request of `span`."""
        return Batch(*span.slots.new_zeros(3, len(span.slots) * branches))

    def locate(self, span: Batch, wide: Batch) -> None:
        """Inside a step: fill in `wide` from its requests' rows. A branch that a request lacks is padding."""
        slots, numbers = span.slots[:, None], self._numbers[: len(wide.slots) // len(span.slots)]
        torch.add(numbers, slots, alpha=self._most, out=wide.slots.view(len(slots), -1))
        wide.start.view(len(slots), -1).copy_(span.start[:, None])
        torch.mul(span.count[:, None], numbers < self._counts[slots], out=wide.count.view(len(slots), -1))
