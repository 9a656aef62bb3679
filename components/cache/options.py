"""The options of the `cache` group, which say how a pipeline keeps its keys and values."""

from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, Literal, Self, cast

import torch

from ..errors import InputError
from ..validation import Validated, between, part
from .int8 import SCALE_DTYPE
from .kv_cache import CacheShape, KVCache

USUAL_CAPACITY = 2048
MOST_UNASKED_CAPACITY = 2**14  # to which a cache grows by itself
CAPACITY_STEP = 1024
MAX_CAPACITY = 2**20
MAX_CHARACTERS_PER_POSITION = 32  # far above any real text's


@dataclass(frozen=True, kw_only=True)
class Cache(Validated):
    """The base class of the options that say how a pipeline keeps its keys and values.

    Its fields are the command's `cache.*` keys. The storage that an option allocates is a `KVCache`.
    """

    name: ClassVar[str]
    """A run's record calls the cache by this name."""

    split_keys: ClassVar[bool] = False
    """If this is true, a lone token attends to parts of the keys side by side, and the results are merged."""

    key_prefix = "cache."

    capacity: Annotated[int, between(1, MAX_CAPACITY)] = cast(int, None)
    """A row holds up to this many positions, for its prompt and its frames together.

    None becomes 2,048, or up to 16,384 for a speech model whose longest piece needs more.
    """

    pool_gb: Annotated[float, between(1e-9, 1e6)] | None = None
    """Several rows share one pool of this many GB (10^9 bytes). None sizes the pool by the number of rows."""

    dtype: Literal["auto", "int8"] = "auto"
    """With "auto", keys and values are stored in the model's dtype.

    With "int8" they are rounded, which takes about half the memory of bfloat16 and changes the output a little.
    """

    _may_grow: bool = field(default=False, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.capacity is None:
            object.__setattr__(self, "capacity", USUAL_CAPACITY)
            object.__setattr__(self, "_may_grow", True)
        super().__post_init__()

    def with_room_for(self, positions: int) -> Self:
        """Return this cache or, if it was given no capacity and would hold fewer `positions`, one that holds them."""
        if not self._may_grow or positions <= self.capacity:
            return self
        return replace(self, capacity=min(-(-positions // CAPACITY_STEP) * CAPACITY_STEP, MOST_UNASKED_CAPACITY))

    @property
    def is_int8(self) -> bool:
        """This says whether keys and values are rounded to int8."""
        return self.dtype == "int8"

    @property
    def limit(self) -> int | None:
        """A request can go through this many positions. None means any number."""
        return self.capacity

    @property
    def size(self) -> tuple[str, int]:
        """This is the name of the field that sets how many positions a row keeps, and its value."""
        return "capacity", self.capacity

    def within(self, positions: int) -> Self:
        """Return a cache like this one that keeps no more than `positions`."""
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
        if len(text) > MAX_CHARACTERS_PER_POSITION * max(self.capacity, USUAL_CAPACITY):
            raise InputError(
                f"{name} has {len(text)} characters, far more than fit in the cache's {self.capacity} positions. "
                "Shorten it, or raise cache.capacity."
            )

    def allocate(self, shape: CacheShape, slots: int, *, prompt_pass: int, later_pass: int = 1) -> KVCache:
        """Return empty storage for so many slots.

        `prompt_pass` and `later_pass` are the most tokens in one pass, within the prompt and after it.
        """
        return self._empty(shape, slots, self.capacity)

    def allocate_ring(self, shape: CacheShape, slots: int, window: int) -> KVCache:
        """Return storage for a model that sees only its own `window` and reads a token a pass. It never fills."""
        return self._empty(shape, slots, window)

    def _empty(
        self, shape: CacheShape, slots: int, capacity: int, window: int | None = None, pins: bool = False
    ) -> KVCache:
        """Return a new cache, which stores its keys and values in this option's dtype."""
        if not self.is_int8:
            return KVCache(shape.zeros(slots, capacity), window, pins=pins, split_keys=self.split_keys)
        steps = replace(shape, dtype=torch.int8).zeros(slots, capacity)
        scales = replace(shape, head_dim=1, dtype=SCALE_DTYPE).zeros(slots, capacity)
        return KVCache(steps, window, pins=pins, split_keys=self.split_keys, scales=scales, dtype=shape.dtype)


CacheOption = Annotated[Cache, part("allocate", "stepgraph.StaticCache()")]


@dataclass(frozen=True, kw_only=True)
class StaticCache(Cache):
    """A cache that holds up to `capacity` positions for each row, which a request's prompt and frames share.

    Output that fills it is cut there, with a warning. It is the default cache.
    """

    name = "static"


@dataclass(frozen=True, kw_only=True)
class FlashCache(Cache):
    """A cache like `StaticCache`, with split-key flash decoding, which is faster from about a thousand positions on."""

    name = "flash"
    split_keys = True


@dataclass(frozen=True, kw_only=True)
class EndlessCache(Cache):
    """The base class of the caches that forget positions, and so allow output of any length."""

    capacity: Annotated[int, between(1, MAX_CAPACITY)] = USUAL_CAPACITY
    """The input may have this many positions. The output has no limit."""

    window: Annotated[int, between(2, MAX_CAPACITY)] = 1024
    """A token sees this many positions, its own and those of a pinned prompt included."""

    @property
    def limit(self) -> None:
        return None

    @property
    def size(self) -> tuple[str, int]:
        return "window", self.window


@dataclass(frozen=True, kw_only=True)
class WindowedCache(EndlessCache):
    """A ring of `window` positions that forgets the oldest ones, for output of any length in flat memory."""

    name = "windowed"

    pin_prompt: bool = True
    """If this is true, the prompt stays in view, and the newest frames share what it leaves of the window.

    A prompt that would fill the window is then refused. If this is false, the prompt slides out too.
    """

    def check_fits(self, prompt: int, fed_later: int = 0) -> None:
        if self.pin_prompt and prompt >= self.window:
            raise InputError(
                f"The prompt takes {prompt} positions, and pinned it would fill cache.window of {self.window}. "
                "Shorten the input, raise cache.window, or let the prompt slide out with cache.pin_prompt=false."
            )
        super().check_fits(prompt, fed_later)

    def allocate(self, shape: CacheShape, slots: int, *, prompt_pass: int, later_pass: int = 1) -> KVCache:
        wrapping_pass = later_pass if self.pin_prompt else max(prompt_pass, later_pass)
        return self._empty(shape, slots, self.window + wrapping_pass - 1, self.window, pins=self.pin_prompt)
