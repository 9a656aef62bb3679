"""Finding the tensors in a user's modules, objects and containers, and noticing when they move."""

import numbers
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import torch

MODULE_TABLES = ("_modules", "_parameters", "_buffers")  # no part of a tensor's name
MAX_DEPTH = 32


class Binding(NamedTuple):
    """`container[key]` was `value`. An object's container is its `__dict__`."""

    container: Any
    key: Any
    value: Any
    holds_tensors: bool

    def is_intact(self) -> bool:
        try:
            return self.container[self.key] is self.value
        except LookupError:
            return False


class Holders:
    """What `root` holds now, by path."""

    def __init__(self, name: str, root: object) -> None:
        self._name, self._root = name, root
        self.tensors: dict[str, torch.Tensor] = {}
        self.bindings: dict[str, Binding] = {}  # of tensors, of what leads to them, and of plain values
        self._seen: dict[int, bool] = {}
        self._walk(name, root, 0)

    def changed_path(self) -> str | None:
        """A tensor or a plain value that has since been replaced, added or removed."""
        now = Holders(self._name, self._root).bindings
        for path in {**self.bindings, **now}:
            if path not in self.bindings or path not in now:
                return path
            old, new = self.bindings[path].value, now[path].value
            if old is not new and not (_is_plain(old) and _is_plain(new) and old == new):
                return path
        return None

    def restore_bindings(self) -> None:
        for binding in self.bindings.values():
            if not binding.is_intact() and isinstance(binding.container, dict | list):
                binding.container[binding.key] = binding.value

    def _walk(self, path: str, holder: object, depth: int) -> bool:
        if isinstance(holder, torch.Tensor):
            self.tensors[path] = holder
            return True
        if id(holder) in self._seen or depth > MAX_DEPTH:
            return self._seen.get(id(holder), False)
        self._seen[id(holder)] = False
        for label, container, key in _members(holder, declared=depth == 0 or (depth == 1 and _is_list(self._root))):
            value = container[key]
            holds_tensors = self._walk(path + label, value, depth + 1)
            if holds_tensors or _is_plain(value):
                self.bindings[path + label] = Binding(container, key, value, holds_tensors)
            self._seen[id(holder)] |= holds_tensors
        return self._seen[id(holder)]


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _is_plain(value: object) -> bool:
    return value is None or isinstance(value, numbers.Number | str)


def _members(holder: Any, declared: bool) -> Iterator[tuple[str, Any, Any]]:
    """A label, a container and a key for each member. Functions and runners met on the way hold no state."""
    if _is_list(holder):
        yield from ((f"[{index}]", holder, index) for index in range(len(holder)))
    elif isinstance(holder, dict):
        yield from ((f"[{key!r}]", holder, key) for key in holder)
    elif isinstance(holder, torch.nn.Module):
        yield from ((f".{key}", vars(holder), key) for key in vars(holder) if key not in MODULE_TABLES)
        for table in (vars(holder)[name] for name in MODULE_TABLES):
            yield from ((f".{key}", table, key) for key in table)
    elif (
        hasattr(holder, "__dict__") and not isinstance(holder, type | ModuleType) and (declared or not callable(holder))
    ):
        yield from ((f".{key}", vars(holder), key) for key in vars(holder))
