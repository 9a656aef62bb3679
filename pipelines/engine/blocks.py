"""The blocks of a paged cache: which are free, which hold a shared prefix, and which each sequence has."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Protocol

from ...components.cache.kv_cache import BLOCK_POSITIONS, blocks_for
from ..contract.prompt import Prompt
from ..contract.sequence import UNBOUNDED


class PagedStorage(Protocol):
    """A `PagedKVCache`."""

    blocks: int
    capacity: int

    def assign(self, entries: list[tuple[int, int, int]]) -> None: ...
    def copy_out(self, blocks: list[int]) -> Any: ...
    def copy_in(self, blocks: list[int], contents: Any) -> None: ...


@dataclass(eq=False)
class BlockTable:
    """One sequence's. Its branches have rows of the cache side by side."""

    first_row: int
    prefilled: list[int]  # positions of each branch, before its first step
    shared: int = 0  # of those, the ones in a prefix's blocks
    prefix: Hashable = None
    blocks: list[list[int]] = field(default_factory=list)
    swapped: Any = None  # the contents of its blocks, while they are on the host
    swapped_sizes: list[int] = field(default_factory=list)


class BlockManager:
    """A sequence takes blocks as it grows. A prefix stays after its last user, until its blocks are needed.

    Unless the cache `keeps_prompts`, its ring writes over them, so none is shared. A step takes `passes` positions.
    """

    def __init__(self, storage: PagedStorage, keeps_prompts: bool, passes: int = 1) -> None:
        self.free = list(reversed(range(storage.blocks)))
        self.users = [0] * storage.blocks  # a kept prefix counts as one
        self.prefixes: dict[Hashable, list[list[int]]] = {}  # each branch's blocks; last used last
        self.unwritten: set[Hashable] = set()  # prefixes whose blocks the next prefill must fill
        self._storage = storage
        self._keeps_prompts = keeps_prompts
        self._passes = passes
        self._most = blocks_for(storage.capacity)
        self._entries: dict[tuple[int, int], int] = {}  # that the device's table lacks

    def holds(self, rows: int) -> bool:
        """Whether so many can all be at their longest."""
        return rows * self._most <= len(self.users)

    def table_for(self, prompt: Prompt, first_row: int) -> BlockTable:
        """It has no blocks yet."""
        table = BlockTable(first_row, [len(ids) - 1 for ids in prompt.ids], blocks=[[] for _ in prompt.ids])
        shared = min(prompt.shared, *table.prefilled) // BLOCK_POSITIONS * BLOCK_POSITIONS
        if shared and self._keeps_prompts:
            vectors = [(place, vector.tobytes()) for place, vector in sorted(prompt.vectors.items()) if place < shared]
            table.shared, table.prefix = shared, (*(ids[:shared].tobytes() for ids in prompt.ids), *vectors)
            if prompt.latents is not None:
                table.prefix = table.prefix, prompt.latents[:shared].tobytes()
            if prompt.cached is not None:
                table.prefix = table.prefix, prompt.cached.digest
        return table

    def has_room(self, table: BlockTable, steps: int, spare: int = 0) -> bool:
        """Whether `grow` would leave `spare` blocks free. To that end it drops prefixes that nobody uses."""
        held = table.blocks if any(table.blocks) else self.prefixes.get(table.prefix, table.blocks)
        needed = spare + sum(self._sizes(table, steps)) - sum(map(len, held))
        for key in list(self.prefixes) if needed > len(self.free) else ():
            if needed > len(self.free) and key != table.prefix and self.users[self.prefixes[key][0][0]] == 1:
                self._drop(key)
        return needed <= len(self.free)

    def grow(self, table: BlockTable, steps: int) -> int:
        """Give it blocks for this many steps, and bring it back if it was swapped out. Returns the steps that fit."""
        if not any(table.blocks) and table.prefix in self.prefixes:
            self.prefixes[table.prefix] = shared = self.prefixes.pop(table.prefix)
            for branch, blocks in enumerate(shared):
                self._append(table, branch, blocks)
        for branch, size in enumerate(self._sizes(table, steps)):
            self._append(table, branch, [self.free.pop() for _ in range(size - len(table.blocks[branch]))])
        if table.prefix is not None and table.prefix not in self.prefixes:
            self.prefixes[table.prefix] = shared = [own[: table.shared // BLOCK_POSITIONS] for own in table.blocks]
            self.unwritten.add(table.prefix)
            for block in chain(*shared):
                self.users[block] += 1
        if table.swapped is not None:
            earlier = (own[:size] for own, size in zip(table.blocks, table.swapped_sizes, strict=True))
            self._storage.copy_in(list(chain(*earlier)), table.swapped)
            table.swapped = None
        return min(
            UNBOUNDED if len(own) == self._most else (len(own) * BLOCK_POSITIONS - used) // self._passes
            for own, used in zip(table.blocks, table.prefilled, strict=True)
        )

    def swap_out(self, table: BlockTable) -> None:
        """Move its contents to the host. It will come back with a copy of its own of any prefix."""
        table.swapped = self._storage.copy_out(list(chain(*table.blocks)))
        table.swapped_sizes, table.prefix = list(map(len, table.blocks)), None
        self.release(table)

    def release(self, table: BlockTable) -> None:
        self._give_back(chain(*table.blocks))
        table.blocks = [[] for _ in table.blocks]

    def drop_prefixes(self) -> None:
        for key in list(self.prefixes):
            self._drop(key)

    def upload(self) -> None:
        """Call before the next pass."""
        if self._entries:
            self._storage.assign([(*place, block) for place, block in self._entries.items()])
            self._entries.clear()

    def _sizes(self, table: BlockTable, steps: int) -> list[int]:
        sizes = [min(blocks_for(used + steps * self._passes), self._most) for used in table.prefilled]
        return sizes if table.swapped is None else list(map(max, sizes, table.swapped_sizes))

    def _append(self, table: BlockTable, branch: int, blocks: list[int]) -> None:
        for block in blocks:
            self._entries[table.first_row + branch, len(table.blocks[branch])] = block
            self.users[block] += 1
            table.blocks[branch].append(block)

    def _drop(self, key: Hashable) -> None:
        self.unwritten.discard(key)
        self._give_back(chain(*self.prefixes.pop(key)))

    def _give_back(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            self.users[block] -= 1
            if not self.users[block]:
                self.free.append(block)
