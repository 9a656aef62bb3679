"""Capture on a CPU: record a step's tensor operations once and replay them without its Python.

So capture mistakes show without a GPU: Python values freeze, rebound buffers go unseen, and reading a tensor on the
host is an error.
"""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from ..errors import CaptureError

_HOST_READS = {"tolist", "numpy", "cpu", "item", "__array__", "__bool__", "__int__", "__float__", "__index__"}
_HOST_WRITES = {"tensor", "as_tensor", "asarray"}  # on a GPU, a copy from unpinned memory
_INDEXING = {"index", "index_put", "index_put_"}

_recorder: ContextVar["_Recorder | None"] = ContextVar("recorder", default=None)


def is_recording() -> bool:
    return _recorder.get() is not None


def launch(kernel: Callable[..., object], *args: Any, **kwargs: Any) -> None:
    """Call a kernel that torch's dispatcher can't see, such as Triton's, so that a recording still holds it."""
    recorder = _recorder.get()
    if recorder is None:
        kernel(*args, **kwargs)
        return
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        kernel(*args, **kwargs)
    recorder.note(kernel, args, kwargs, None)
    recorder.computes = True


@dataclass(frozen=True)
class _Temporary:
    """Stands for a tensor made inside the step."""

    number: int


@dataclass
class _Operation:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[int | None]  # the temporaries it makes; None for an argument that it gives back
    gives_several: bool
    last_uses: list[int] = field(default_factory=list)  # those that are not needed after it


class RecordedGraph:
    """The tensor operations of `run`, as one Python function with no branch."""

    def __init__(self, name: str, run: Callable[[], Sequence[torch.Tensor]]) -> None:
        recorder = _Recorder(name)
        token = _recorder.set(recorder)
        try:
            with _HostGuard(name), recorder:
                results = run()
        finally:
            _recorder.reset(token)
        if not recorder.computes:
            raise CaptureError(f"Step {name!r} can't be captured: it computes nothing.")
        operations, returned = recorder.operations, recorder.refer(list(results))
        for number, index in recorder.last_use.items():
            if index < len(operations):  # a result's last use comes after them all
                operations[index].last_uses.append(number)
        self._replay = _as_function(operations, returned)

    def replay(self) -> Sequence[torch.Tensor]:
        return self._replay()

    def release(self) -> None:
        self._replay = list


def _as_function(operations: Sequence[_Operation], returned: list[Any]) -> Callable[[], list[torch.Tensor]]:
    """A loop over them would cost as much again as a small operation does. No value goes into the code as text."""
    constants: list[Any] = []

    def code_of(value: Any) -> str:
        if type(value) is _Temporary:
            return f"t{value.number}"
        if type(value) in (tuple, list) and any(isinstance(item, _Temporary | tuple | list) for item in value):
            items = "".join(f"{code_of(item)}," for item in value)
            return f"[{items}]" if type(value) is list else f"({items})"
        constants.append(value)
        return f"c[{len(constants) - 1}]"

    lines = ["def replay(c):"]
    for operation in operations:
        named = (f"{key}={code_of(value)}" for key, value in operation.kwargs.items())
        call = f"{code_of(operation.function)}({','.join([*map(code_of, operation.args), *named])})"
        lines.append(f" {_targets(operation)}{call}" + "".join(f"; del t{number}" for number in operation.last_uses))
    scope: dict[str, Any] = {}
    exec("\n".join([*lines, f" return {code_of(returned)}"]), scope)
    return partial(scope.pop("replay"), constants)


def _targets(operation: _Operation) -> str:
    if not any(number is not None for number in operation.results):
        return ""
    names = ["_" if number is None else f"t{number}" for number in operation.results]
    return f"[{','.join(names)}] = " if operation.gives_several else f"{names[0]} = "


class _Recorder(TorchDispatchMode):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self.operations: list[_Operation] = []
        self.computes = False  # views alone would leave a CUDA graph empty
        self.last_use: dict[int, int] = {}  # temporary -> index of an operation
        self._numbers = WeakIdKeyDictionary()  # tensor -> temporary

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if needs_values(func, args, kwargs or {}):
            raise host_sync_error(self._name, func.overloadpacket.__name__)
        result = func(*args, **(kwargs or {}))
        fresh = set(map(address_of, tensors_in(result))) - set(map(address_of, tensors_in(args)))
        computes = bool(fresh) or (func._schema.is_mutable and torch.Tag.inplace_view not in func.tags)
        # A view of what outlives the step is the same in every replay.
        if computes or not (func.is_view or func._schema.is_mutable) or args[0] in self._numbers:
            self.note(func._op, args, kwargs or {}, result)
        self.computes |= computes
        return result

    def note(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        named = {key: self.refer(value) for key, value in kwargs.items()}
        several, given = isinstance(result, tuple | list), {id(value) for value in (*args, *kwargs.values())}
        operation = _Operation(function, self.refer(args), named, [], several)
        for item in result if several else [result]:
            number = len(self.last_use) if isinstance(item, torch.Tensor) and id(item) not in given else None
            operation.results.append(number)
            if number is not None:
                self._numbers[item], self.last_use[number] = number, len(self.operations)
        self.operations.append(operation)

    def refer(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self.refer, value))
        if not isinstance(value, torch.Tensor):
            return value
        if value not in self._numbers:  # as it is now: a graph keeps an address and a shape
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                return torch.ops.aten.alias.default(value) if value.dim() else value
        number = self._numbers[value]
        self.last_use[number] = len(self.operations)
        return _Temporary(number)


class _HostGuard(TorchFunctionMode):
    """Catches the transfers that never reach the dispatcher on a CPU."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _HOST_READS or (name in _HOST_WRITES and not (args and isinstance(args[0], torch.Tensor))):
            raise host_sync_error(self._name, name)
        return func(*args, **(kwargs or {}))


def needs_values(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether an operation's Python result, or its result's shape, depends on a tensor's values."""
    name = func.overloadpacket.__name__
    if name in _INDEXING:
        indices = [index for index in args[1] if index is not None]
        fills = name != "index" and len(indices) == 1 and args[2].numel() == 1  # `x[mask] = 0` is a masked fill
        return not fills and any(index.dtype == torch.bool for index in indices)
    if name == "repeat_interleave":
        return isinstance(args[1] if len(args) > 1 else args[0], torch.Tensor) and "output_size" not in kwargs
    if name == "one_hot":
        return len(args) == 1 or args[1] == -1
    tagged = torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags
    return tagged or name in ("is_nonzero", "nonzero_numpy", "_unique2", "unique") or (name, len(args)) == ("where", 1)


def host_sync_error(step: str, operation: str) -> CaptureError:
    return CaptureError(
        f"Step {step!r} can't be captured: `{operation}` makes the host wait for the device. "
        "Keep values in tensors of a fixed shape that exist before the step."
    )


def tensors_in(result: Any) -> Iterator[torch.Tensor]:
    for item in result if isinstance(result, tuple | list) else (result,):
        if isinstance(item, torch.Tensor):
            yield item


def address_of(tensor: torch.Tensor) -> int:
    """The same for a tensor and all its views, and 0 for an empty one."""
    return tensor.untyped_storage().data_ptr()
