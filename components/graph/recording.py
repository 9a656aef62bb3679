"""Capture on a CPU: record a step's tensor operations once and replay them without its Python.

It is no faster than running the step. It is there so that capture mistakes show without a GPU: Python values freeze,
rebound buffers go unseen, and reading a tensor on the host is an error.
"""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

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
    results: list[int]  # the temporaries it makes
    last_uses: list[int] = field(default_factory=list)  # those that are not needed after it


class RecordedGraph:
    """The tensor operations of `run`."""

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
        self._operations = recorder.operations
        self._results = recorder.refer(list(results))
        for number, index in recorder.last_use.items():
            if index < len(self._operations):  # a result's last use comes after them all
                self._operations[index].last_uses.append(number)

    def replay(self) -> Sequence[torch.Tensor]:
        temporaries: dict[int, torch.Tensor] = {}

        def resolve(value: Any) -> Any:
            kind = type(value)
            if kind is _Temporary:
                return temporaries[value.number]
            return kind(map(resolve, value)) if kind is tuple or kind is list else value

        for operation in self._operations:
            kwargs = {key: resolve(value) for key, value in operation.kwargs.items()}
            result = operation.function(*resolve(operation.args), **kwargs)
            temporaries.update(zip(operation.results, tensors_in(result), strict=False))
            for number in operation.last_uses:
                del temporaries[number]
        return resolve(self._results)

    def release(self) -> None:
        self._operations, self._results = [], []


class _Recorder(TorchDispatchMode):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self.operations: list[_Operation] = []
        self.computes = False  # views alone would leave a CUDA graph empty
        self.last_use: dict[int, int] = {}  # temporary -> index of an operation
        self._numbers: dict[int, int] = {}  # id of a tensor -> temporary
        self._alive: list[torch.Tensor] = []  # so that no id is used twice

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if needs_values(func, args, kwargs or {}):
            raise host_sync_error(self._name, func.overloadpacket.__name__)
        result = func(*args, **(kwargs or {}))
        self.note(func, args, kwargs or {}, result)
        if not self.computes:
            fresh = set(map(address_of, tensors_in(result))) - set(map(address_of, tensors_in(args)))
            self.computes = func._schema.is_mutable or bool(fresh)
        return result

    def note(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        named = {key: self.refer(value) for key, value in kwargs.items()}
        operation = _Operation(function, self.refer(args), named, [])
        for tensor in tensors_in(result):
            number = len(self._alive)
            self._alive.append(tensor)
            self._numbers[id(tensor)] = number
            self.last_use[number] = len(self.operations)
            operation.results.append(number)
        self.operations.append(operation)

    def refer(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self.refer, value))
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
