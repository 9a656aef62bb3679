"""The options of the `cache` group."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

from ..errors import InputError
from ..validation import Validated, between, part
from .storage import CacheShape, KVCache

MAX_CAPACITY = 2**20
MAX_CHARACTERS_PER_POSITION = 32  # far above any real text's


@dataclass(frozen=True, kw_only=True)
class Cache(Validated):
    name: ClassVar[str]
    split_keys: ClassVar[bool] = False
    key_prefix = "cache."
    capacity: Annotated[int, between(1, MAX_CAPACITY)] = 2048

    @property
    def limit(self) -> int | None:
        """How many positions a request can go through, or None for any number."""
        return self.capacity

    @property
    def size(self) -> tuple[str, int]:
        """The key that sets how many positions a row keeps, and its value."""
        return "capacity", self.capacity

    def within(self, positions: int) -> Self:
        """The same, keeping no more than `positions`."""
        key, size = self.size
        smaller: dict = {key: min(size, positions)}
        return replace(self, **smaller)

    def check_fits(self, prompt: int, fed_later: int = 0) -> None:
        """Refuse an input of `prompt` positions, and `fed_later` more that go in beside the frames."""
        if prompt + fed_later > self.capacity:
            raise InputError(
                f"The prompt takes {prompt + fed_later} positions, and cache.capacity is {self.capacity}. "
                "Shorten the input, or raise cache.capacity"
                + (": each frame of output takes one more position." if self.limit else ".")
            )

    def check_could_fit(self, name: str, text: str) -> None:
        """Refuse a text that can't possibly fit, without tokenizing it."""
        if len(text) > MAX_CHARACTERS_PER_POSITION * max(self.capacity, Cache.capacity):
            raise InputError(
                f"{name} has {len(text)} characters, far more than fit in the cache's {self.capacity} positions. "
                "Shorten it, or raise cache.capacity."
            )

    def allocate(self, shape: CacheShape, slots: int, *, prompt_pass: int, later_pass: int = 1) -> KVCache:
        """`prompt_pass` and `later_pass` are the most tokens in one pass, within the prompt and after it."""
        return KVCache(shape.zeros(slots, self.capacity), split_keys=self.split_keys)

    def allocate_ring(self, shape: CacheShape, slots: int, window: int) -> KVCache:
        """For a model that sees only its own `window`, a token a pass. It needs no more, and so it never fills."""
        return KVCache(shape.zeros(slots, window), split_keys=self.split_keys)


CacheOption = Annotated[Cache, part("allocate", "stepgraph.StaticCache()")]


@dataclass(frozen=True, kw_only=True)
class StaticCache(Cache):
    """A fixed number of positions a row, allocated at load. A request's prompt and frames share them."""

    name = "static"


@dataclass(frozen=True, kw_only=True)
class FlashCache(Cache):
    """As `StaticCache`, but a token attends to parts of the keys side by side, which is faster in a long context."""

    name, split_keys = "flash", True


@dataclass(frozen=True, kw_only=True)
class WindowedCache(Cache):
    """A ring of `window` positions, for output of any length. `capacity` bounds only the input.

    With `pin_prompt` the prompt stays in view, and the newest frames share what it leaves of the window.
    """

    name = "windowed"
    window: Annotated[int, between(2, MAX_CAPACITY)] = 1024
    pin_prompt: bool = True

    @property
    def limit(self) -> None:
        return None

    @property
    def size(self) -> tuple[str, int]:
        return "window", self.window

    def check_fits(self, prompt: int, fed_later: int = 0) -> None:
        if self.pin_prompt and prompt >= self.window:
            raise InputError(
                f"The prompt takes {prompt} positions, and pinned it would fill cache.window of {self.window}. "
                "Shorten the input, raise cache.window, or let the prompt slide out with cache.pin_prompt=false."
            )
        super().check_fits(prompt, fed_later)

    def allocate(self, shape: CacheShape, slots: int, *, prompt_pass: int, later_pass: int = 1) -> KVCache:
        wrapping_pass = later_pass if self.pin_prompt else max(prompt_pass, later_pass)
        return KVCache(shape.zeros(slots, self.window + wrapping_pass - 1), self.window, pins=self.pin_prompt)
