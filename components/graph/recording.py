"""Capture on a CPU: record a step's tensor operations once and replay them without its Python.

It is no faster than running the step. It is there so that capture mistakes show without a GPU: Python values freeze,
rebound buffers go unseen, and reading a tensor on the host is an error.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from stepgraph.components.errors import CaptureError

_HOST_READS = {"tolist", "numpy", "cpu", "item", "__array__", "__bool__", "__int__", "__float__", "__index__"}
_HOST_WRITES = {"tensor", "as_tensor", "asarray"}  # on a GPU, a copy from unpinned memory
_INDEXING = {"index", "index_put", "index_put_"}

_recorder: ContextVar["_Recorder | None"] = ContextVar("recorder", default=None)


def launch(kernel: Callable[..., object], *args: Any, **kwargs: Any) -> None:
    """Call a kernel that torch's dispatcher can't see, such as Triton's, so that a recording still holds it."""
    recorder = _recorder.get()
    if recorder is None:
        kernel(*args, **kwargs)
        return
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        kernel(*args, **kwargs)
    recorder.note(kernel, args, kwargs, None)


@dataclass(frozen=True)
class _Temporary:
    """Stands for a tensor made inside the step."""

    number: int


@dataclass
class _Operation:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[int]  # the temporaries it makes
    last_uses: list[int] = field(default_factory=list)  # those that are not needed after it


class Recording:
    """The tensor operations of `run`."""

    def __init__(self, name: str, run: Callable[[], None]) -> None:
        recorder = _Recorder(name)
        token = _recorder.set(recorder)
        try:
            with _HostGuard(name), recorder:
                run()
        finally:
            _recorder.reset(token)
        if not recorder.operations:
            raise CaptureError(f"Step {name!r} can't be captured: it runs no tensor operation.")
        self._operations = recorder.operations
        for number, index in recorder.last_use.items():
            self._operations[index].last_uses.append(number)

    def replay(self) -> None:
        temporaries: dict[int, torch.Tensor] = {}

        def resolve(value: Any) -> Any:
            kind = type(value)
            if kind is _Temporary:
                return temporaries[value.number]
            return kind(map(resolve, value)) if kind is tuple or kind is list else value

        for operation in self._operations:
            kwargs = {key: resolve(value) for key, value in operation.kwargs.items()}
            result = operation.function(*resolve(operation.args), **kwargs)
            temporaries.update(zip(operation.results, _tensors_in(result), strict=False))
            for number in operation.last_uses:
                del temporaries[number]

    def release(self) -> None:
        self._operations = []


class _Recorder(TorchDispatchMode):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self.operations: list[_Operation] = []
        self.last_use: dict[int, int] = {}  # temporary -> index of an operation
        self._numbers: dict[int, int] = {}  # id of a tensor -> temporary
        self._alive: list[torch.Tensor] = []  # so that no id is used twice

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if _needs_values(func, args):
            raise _host_sync(self._name, func.overloadpacket.__name__)
        result = func(*args, **(kwargs or {}))
        self.note(func, args, kwargs or {}, result)
        return result

    def note(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        named = {key: self._refer(value) for key, value in kwargs.items()}
        operation = _Operation(function, self._refer(args), named, [])
        for tensor in _tensors_in(result):
            number = len(self._alive)
            self._alive.append(tensor)
            self._numbers[id(tensor)] = number
            self.last_use[number] = len(self.operations)
            operation.results.append(number)
        self.operations.append(operation)

    def _refer(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._refer, value))
        if isinstance(value, torch.Tensor) and id(value) in self._numbers:
            number = self._numbers[id(value)]
            self.last_use[number] = len(self.operations)
            return _Temporary(number)
        return value


class _HostGuard(TorchFunctionMode):
    """Catches the transfers that never reach the dispatcher on a CPU."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _HOST_READS or (name in _HOST_WRITES and not (args and isinstance(args[0], torch.Tensor))):
            raise _host_sync(self._name, name)
        return func(*args, **(kwargs or {}))


def _needs_values(func: Any, args: tuple[Any, ...]) -> bool:
    """Whether an operation's Python result, or its result's shape, depends on a tensor's values."""
    name = func.overloadpacket.__name__
    if name in _INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if name == "repeat_interleave":
        return isinstance(args[1] if len(args) > 1 else args[0], torch.Tensor)
    tagged = torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags
    return tagged or name in ("is_nonzero", "nonzero_numpy", "_unique2", "unique") or (name, len(args)) == ("where", 1)


def _host_sync(step: str, operation: str) -> CaptureError:
    return CaptureError(
        f"Step {step!r} can't be captured: `{operation}` makes the host wait for the device. "
        "Keep values in tensors of a fixed shape that exist before the step."
    )


def _tensors_in(result: Any) -> Iterator[torch.Tensor]:
    for item in result if isinstance(result, tuple | list) else (result,):
        if isinstance(item, torch.Tensor):
            yield item
