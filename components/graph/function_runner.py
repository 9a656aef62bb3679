"""The public face of capture: any function of tensors as a named runner."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from ..errors import CaptureError, InputError, brief
from ..runtime.device import dtype_name, synchronize
from ..runtime.streams import CudaStream
from ..validation import Text, validate
from .capture import CAPTURING, capture
from .holders import Holders
from .recording import is_recording
from .trace import Trace, is_tracing, note_state


class GraphRunner:
    """A function of tensors as one CUDA graph. Call the runner as you would call the function.

    The first call warms the function up, puts the state and torch's generators back, captures it and replays it. So
    every call, the first too, returns what an eager call would, in tensors that are yours to keep. There is no
    autograd. On a CPU the capture is a recording of the tensor operations, which fails where a CUDA graph would. Inside
    another capture, a runner simply calls its function.

    - `name` names the runner in messages.
    - `state` is what the function changes in place: a tensor, a module, or an object, list or dict that holds them.
      Writes by torch's own operations are found without it, but writes by a custom kernel and rebinding are not.
    - `weights` is what the function only reads, in the same forms. A module, or the module of a method, counts by
      itself.

    A call with another number of inputs, shape, dtype or device raises an `InputError`. These raise a `CaptureError`:

    - A tensor that the graph reads was moved, or one in `state` or `weights` was replaced.
    - The function assigns to an attribute of its `state`.
    - The function reads a tensor on the host, has a shape that depends on values, or has nothing to capture.

    Any other Python value or branch is frozen as it was, so pass what changes as a tensor.
    """

    def __init__(self, name: str, function: Callable[..., Any], *, state: object = (), weights: object = ()) -> None:
        validate("A runner's name", name, Text)
        if not callable(function):
            raise InputError(f"Runner {name!r} was given {brief(function)}. Give a function of tensors.")
        self.name, self._function, self._state, self._weights = name, function, state, weights
        self._lock = threading.Lock()
        self._captured: _Captured | None = None

    def __call__(self, *inputs: torch.Tensor) -> Any:
        if _inside_another_capture():  # a graph can't replay there, so the function becomes part of that one
            note_state(Holders("state", self._state).tensors.values())
            return self._function(*inputs)
        for index, value in enumerate(inputs):
            if not isinstance(value, torch.Tensor):
                raise InputError(
                    f"Input {index} of runner {self.name!r} is {brief(value)}. "
                    "Give a tensor: a Python value would be frozen into the graph."
                )
        with self._lock:
            if self._captured is None:
                owner = getattr(self._function, "__self__", self._function)
                weights = [Holders("weights", self._weights)]
                if isinstance(owner, torch.nn.Module):
                    weights.append(Holders(type(owner).__name__, owner))
                self._captured = _Captured(self.name, self._function, inputs, Holders("state", self._state), weights)
            return self._captured.replay(inputs)

    def release(self) -> None:
        """Free the graph and its memory, as the end of a `with` block does.

        A later call of the runner captures anew.
        """
        with self._lock, CAPTURING:
            if self._captured is not None:
                device = self._captured.device
                synchronize(device)
                self._captured.graph.release()
                self._captured = None
                if device.type == "cuda":
                    torch.cuda.empty_cache()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


class _Captured:
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        inputs: Sequence[torch.Tensor],
        state: Holders,
        weights: Sequence[Holders],
    ) -> None:
        self._name = name
        named = {path: tensor for holders in (*weights, state) for path, tensor in holders.tensors.items()}
        self.device = device = _device_of(name, inputs, named)
        self._stream = CudaStream(device)
        with torch.inference_mode():
            self._inputs = [tensor.clone() for tensor in inputs]
        warm_up, trace = Trace(name, device, warm_up=True), Trace(name, device, warm_up=False)

        def run() -> list[torch.Tensor]:
            with trace.active():
                leaves, self._structure = tree_flatten(function(*self._inputs))
            self._leaves = [_OUTPUT if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
            return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

        with CAPTURING, self._stream.aside():
            with _undone(name, warm_up, state, device), warm_up.active():
                note_state(state.tensors.values())
                function(*self._inputs)
            with _undone(name, warm_up, state, device):
                self.graph = capture(name, run, self._stream)

        self._changed_inputs = [index for index, tensor in enumerate(self._inputs) if warm_up.wrote(tensor)]
        self._host_effects = trace.host_effects
        bindings = [pair for holders in (*weights, state) for pair in holders.bindings.items()]
        self._bindings = [(path, binding) for path, binding in bindings if binding.holds_tensors]
        used = {key: ("a tensor that it uses", tensor) for key, tensor in trace.outside.items()}
        used |= {id(tensor): (path, tensor) for path, tensor in named.items()}
        # Holding the storage keeps its address from being given to a replacement.
        self._addresses = [
            (path, tensor, tensor.data_ptr(), tensor.untyped_storage()) for path, tensor in used.values()
        ]

    def replay(self, inputs: Sequence[torch.Tensor]) -> Any:
        self._check_inputs(inputs)
        self._check_nothing_moved()
        for effect in self._host_effects:
            effect()
        with torch.inference_mode():
            for static, given in zip(self._inputs, inputs, strict=True):
                static.copy_(given)
            results = iter(self.graph.replay())
            for index in self._changed_inputs:
                inputs[index].copy_(self._inputs[index])
        leaves = [next(results).detach().clone() if leaf is _OUTPUT else leaf for leaf in self._leaves]
        return tree_unflatten(leaves, self._structure)

    def _check_inputs(self, inputs: Sequence[torch.Tensor]) -> None:
        if list(map(_signature, inputs)) != list(map(_signature, self._inputs)):
            raise InputError(
                f"Runner {self._name!r} was captured for {_describe(self._inputs)}, and is called with "
                f"{_describe(inputs)}. Pad or convert the inputs, or make a runner for each signature."
            )

    def _check_nothing_moved(self) -> None:
        for path, binding in self._bindings:
            if not binding.is_intact():
                raise self._stale(path, "replaced")
        for path, tensor, address, _ in self._addresses:
            if tensor.data_ptr() != address:
                raise self._stale(path, "moved")

    def _stale(self, path: str, change: str) -> CaptureError:
        return CaptureError(
            f"Runner {self._name!r} can't replay: {path} was {change} after the capture, and the graph still reads "
            "the old one. Change tensors in place (`copy_`), or call release() to capture anew."
        )


_OUTPUT = object()  # the place of a tensor among the function's results


@contextmanager
def _undone(name: str, warm_up: Trace, state: Holders, device: torch.device) -> Iterator[None]:
    """Put tensors and torch's generators back afterwards, and refuse a change of state that no replay would repeat."""
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
        if path := state.changed_path():
            raise CaptureError(
                f"Step {name!r} can't be captured: it assigns to {path}, and a replay runs no Python. "
                "Keep that state in a tensor that exists before the first call, and change it in place (`copy_`)."
            )
    finally:
        warm_up.restore()
        state.restore_bindings()


def _inside_another_capture() -> bool:
    return is_tracing() or is_recording() or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _device_of(name: str, inputs: Sequence[torch.Tensor], declared: dict[str, torch.Tensor]) -> torch.device:
    """The model's device, whichever is current. Declared tensors may also be on the CPU, as counters often are."""
    devices = {tensor.device for tensor in inputs}
    devices |= {tensor.device for tensor in declared.values() if tensor.device.type != "cpu"}
    if not devices and declared:
        return torch.device("cpu")
    if len(devices) != 1:
        found = f"tensors on {' and '.join(sorted(map(str, devices)))}" if devices else "no input, state or weights"
        raise InputError(f"Runner {name!r} has {found}. Give it tensors that are all on the model's device.")
    (device,) = devices
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"Runner {name!r} has tensors on {device}. Move them to a CUDA GPU or to the CPU.")
    return device


def _signature(tensor: torch.Tensor) -> tuple[torch.Size, torch.dtype, torch.device]:
    return tensor.shape, tensor.dtype, tensor.device


def _describe(tensors: Sequence[torch.Tensor]) -> str:
    listed = ", ".join(f"{dtype_name(x.dtype)}{list(x.shape)} on {x.device}" for x in tensors)
    return f"{len(tensors)} input{'' if len(tensors) == 1 else 's'} ({listed})"
