"""What a pipeline is made of, as its model and the engine see it."""

from dataclasses import dataclass

import torch

from ...components.cache.options import Cache
from ...components.cache.storage import CacheShape, KVCache, PagedKVCache
from ...components.codecs.base import Codec
from ...components.errors import InputError
from ...components.graph.policy import GraphPolicy
from ...components.runtime.on_demand import OnDemand
from ...components.sampling.adjusting import check_same_adjustment
from ...components.sampling.samplers import OTHER_HEADS, Sampler, SamplingValues
from ..model import Model
from ..request import Request
from .prefill import LONGEST_CHUNK


@dataclass(eq=False)
class Setup:
    """Before loading, the memory planner may change `cache`, `rows` and `pool_blocks`."""

    model: Model
    opened_codec: Codec | None
    graph: GraphPolicy
    cache: Cache
    sampler: Sampler
    device: torch.device
    dtype: torch.dtype
    rows: int
    encoders: OnDemand  # of recordings
    pool_blocks: int | None = None  # if set, the cache is paged
    low_memory: bool = False  # a model that works in phases keeps only the running one's weights on the device

    @property
    def codec(self) -> Codec:
        assert self.opened_codec is not None
        return self.opened_codec

    @property
    def resident_gb(self) -> float | None:
        return getattr(self.graph, "resident_gb", None)

    def sampling_for(self, request: Request) -> dict[str, SamplingValues]:
        """The model's own values, under the request's sampler or else the pipeline's."""
        sampler, own = request.sampler or self.sampler, self.model.sampling
        check_same_adjustment(sampler, self.sampler)
        values = {"main": sampler.first_values(own["main"] or SamplingValues())}
        for head in OTHER_HEADS:
            if head in own:
                values[head] = sampler.head_values(head, own[head] or values["main"])
            elif key := next((key for key, value in getattr(sampler, head).items() if value is not None), None):
                raise InputError(f"sampler.{head}.{key} is set, and this model has no such head. Use sampler.{key}.")
        return values

    def allocate_cache(self, shape: CacheShape, rows: int, cache: Cache) -> KVCache:
        if self.model.ring_positions is not None:
            return cache.allocate_ring(shape, rows, self.model.ring_positions)
        if self.pool_blocks is not None:
            return PagedKVCache(shape, rows, cache.capacity, self.pool_blocks, cache.split_keys)
        return cache.allocate(shape, rows, prompt_pass=LONGEST_CHUNK)
