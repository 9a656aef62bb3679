"""`cache=static`."""

from dataclasses import dataclass
from typing import ClassVar

from stepgraph.components.cache.storage import KVCache
from stepgraph.components.errors import InputError, check_integer
from stepgraph.components.models.decoder import Decoder

MAX_CAPACITY = 2**20


@dataclass(frozen=True, kw_only=True)
class StaticCache:
    """A fixed number of positions a row, allocated at load. A request's prompt and frames share them."""

    name: ClassVar[str] = "static"
    capacity: int = 2048

    def __post_init__(self) -> None:
        check_integer("cache.capacity", self.capacity, 1, MAX_CAPACITY)

    def check_fits(self, positions: int) -> None:
        if positions > self.capacity:
            raise InputError(
                f"The prompt takes {positions} positions, and the cache holds {self.capacity}. "
                "Shorten the input, or raise cache.capacity: each frame of output takes one more position."
            )

    def allocate(self, decoder: Decoder, slots: int) -> KVCache:
        return decoder.new_cache(slots, self.capacity)
