"""Watching a user's function while it warms up and is captured: what it reads, and what it changes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..errors import CaptureError
from .recording import address_of, host_sync_error, needs_values, tensors_in

_current: ContextVar["Trace | None"] = ContextVar("trace", default=None)


def is_tracing() -> bool:
    return _current.get() is not None


def note_state(tensors: Iterable[torch.Tensor]) -> None:
    """Tell the runner that is being built on this thread, if any, of tensors that a kernel will change unseen."""
    if (trace := _current.get()) is not None:
        for tensor in tensors:
            trace.note(tensor, written=True)


def on_each_run(effect: Callable[[], None]) -> None:
    """Do a step's bookkeeping on the host: now, or before each replay of the runner that is being built."""
    if (trace := _current.get()) is None:
        effect()
    else:
        trace.host_effects.append(effect)


class Trace(TorchDispatchMode):
    """A warm-up's trace saves what is about to be overwritten. A capture's refuses what would break the capture."""

    def __init__(self, name: str, device: torch.device, *, warm_up: bool) -> None:
        super().__init__()
        self._name, self._device, self._warm_up = name, device, warm_up
        self.outside: dict[int, torch.Tensor] = {}  # by id: tensors that the function uses and did not make
        self.host_effects: list[Callable[[], None]] = []
        self._made: set[int] = set()  # addresses
        self._saved: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes seconds

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with self:
                yield
        finally:
            _current.reset(token)

    def note(self, tensor: torch.Tensor, *, written: bool) -> None:
        address = address_of(tensor)
        if not address or address in self._made:
            return
        self.outside[id(tensor)] = tensor
        if written and self._warm_up and address not in self._saved:
            with torch._C._DisableTorchDispatch():
                self._saved[address] = tensor.untyped_storage(), tensor.untyped_storage().clone()

    def wrote(self, tensor: torch.Tensor) -> bool:
        return address_of(tensor) in self._saved

    def restore(self) -> None:
        for storage, saved in self._saved.values():
            if storage.nbytes() == saved.nbytes():  # an `out=` may have been resized
                storage.copy_(saved)

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs, operands = kwargs or {}, []
        for index, parameter in enumerate(func._schema.arguments):
            for tensor in tensors_in(args[index] if index < len(args) else kwargs.get(parameter.name)):
                self.note(tensor, written=bool(parameter.alias_info and parameter.alias_info.is_write))
                operands.append(tensor)
        if not self._warm_up:
            self._check_capturable(func.overloadpacket.__name__, needs_values(func, args, kwargs), operands)
        result = func(*args, **kwargs)
        self._made |= set(map(address_of, tensors_in(result))) - set(map(address_of, operands))
        return result

    def _check_capturable(self, operation: str, reads_values: bool, operands: list[torch.Tensor]) -> None:
        """Raise before CUDA would, since a capture that CUDA breaks off can leave the process in disorder."""
        on_gpu = [tensor.device for tensor in operands if tensor.is_cuda]
        if on_gpu and reads_values:
            raise host_sync_error(self._name, operation)
        for device in on_gpu:
            if device != self._device:
                raise CaptureError(
                    f"Step {self._name!r} can't be captured: its inputs are on {self._device}, "
                    f"and it computes on {device}. Keep a runner to one device."
                )
