"""Tensors by name, from safetensors files or from a seed."""

import hashlib
import math
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import torch
from safetensors import SafetensorError, safe_open

from ..errors import CheckpointError
from ..graph.placement import LayerT, Placement, StreamedLayer, load_layers
from ..kernels.base import Linear, Norm, bytes_of
from ..runtime.memory import trim_heap
from .content_ids import id_of_files, id_of_values
from .file_table import FileTable

Shapes = dict[str, tuple[int, ...]]
"""This type maps the name of each tensor to its shape."""

StoredTensor = tuple[str, tuple[int, ...], str]  # its name, its shape, and its type as safetensors spells that
FLOAT_TYPES = ("BF16", "F16", "F32", "F64")
INT8_STEPS = 127
RANDOM_PIECE, ROUNDED_PIECE = 2**23, 2**22  # values
MOST_MAPPED_BYTES = 2**26
COPIED_BYTES = 2**27  # of one tensor at a time, on a CPU
LARGE_TABLE = 2**26  # values; a smaller table is not worth leaving in its file
FINGERPRINT_SAMPLES, FINGERPRINT_BYTES = 64, 2**14  # of each file


class WeightSource(Protocol):
    """A source may also have `bfloat16_names`: those of the tensors whose values that type holds exactly."""

    shapes: Shapes

    def fill(self, name: str, target: torch.Tensor) -> None:
        """Write one tensor into `target`, with no second copy of it on the device."""

    def fingerprint(self) -> str:
        """Tells other weights from these, wherever they are kept."""

    def content_id(self) -> str:
        """Returns an id that changes with any byte of the weights, where a fingerprint only samples them."""


class FileWeights:
    """A model's `source` in safetensors files. Making one reads only their headers, and checks them against `shapes`.

    The files must hold exactly those tensors, and may also hold any whose names match the regular expression `unused`.
    Of two `tied` tensors they may hold either, or both. With a `prefix`, only the tensors under it are seen.
    `described_by` says in messages where the shapes came from.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        shapes: Shapes,
        unused: str = "(?!)",
        described_by: str = "its config.json",
        *,
        tied: Sequence[str] = (),
        prefix: str = "",
    ) -> None:
        self._paths = paths
        self._homes: dict[str, tuple[Path, str]] = {}  # the file, and the name in it
        found = {}
        for path in paths:
            for stored, shape, dtype in self.stored_tensors(path):
                if stored.startswith(prefix):
                    name = stored.removeprefix(prefix)
                    found[name] = shape, dtype
                    self._homes[name] = path, stored
        if tied and tied[1] in found:
            if tied[0] in found:
                shapes = shapes | {tied[1]: shapes[tied[0]]}
            else:
                found[tied[0]], self._homes[tied[0]] = found.pop(tied[1]), self._homes[tied[1]]
        self.shapes = shapes
        self.bfloat16_names = {name for name, (_, dtype) in found.items() if dtype == "BF16"}
        self.unused = sorted(found.keys() - shapes.keys())
        faults = [f"{name} is missing" for name in shapes if name not in found]
        for name, (shape, dtype) in found.items():
            if name not in shapes:
                faults += [] if re.match(unused, name) else [f"{name} has no place in the model"]
            elif shape != shapes[name]:
                faults.append(f"{name} has shape {list(shape)}, not {list(shapes[name])}")
            elif dtype not in FLOAT_TYPES:
                faults.append(f"{name} is stored as {dtype}, not as one of {', '.join(FLOAT_TYPES)}")
        if faults:
            more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
            origin = paths[0] if len(paths) == 1 else f"The set of {len(paths)} shards in {paths[0].parent}"
            raise CheckpointError(
                f"{origin} does not match {described_by}: {faults[0]}{more}. Take both from the same checkpoint."
            )

    def stored_tensors(self, path: Path) -> Iterator[StoredTensor]:
        """Yield what one of the files holds."""
        with _open(path) as file:
            for name in file.keys():  # noqa: SIM118 (it is not a mapping)
                part = file.get_slice(name)
                yield name, tuple(part.get_shape()), part.get_dtype()

    def fill(self, name: str, target: torch.Tensor) -> None:
        """Copy the named tensor into `target`, which has its shape."""
        path, stored = self._homes[name]
        if not target.is_cpu or target.nbytes <= COPIED_BYTES:
            target.copy_(read_tensor(path, stored))
            return
        rows = max(COPIED_BYTES // target[0].nbytes, 1)
        for first in range(0, len(target), rows):  # each piece is unmapped before the next, so the peak stays low
            target[first : first + rows] = read_tensor(path, stored)[first : first + rows]

    def open_table(self, name: str) -> FileTable:
        """Return one of the `bfloat16_names` as a table that stays in its file."""
        return FileTable(*self._homes[name], self.shapes[name])

    def fingerprint(self) -> str:
        """Of evenly spaced samples, since hashing gigabytes would take longer than loading them."""
        digest = hashlib.sha256()
        for path in self._paths:
            with path.open("rb") as file:
                size = path.stat().st_size
                for offset in range(0, size, size // FINGERPRINT_SAMPLES + 1):
                    file.seek(offset)
                    digest.update(file.read(FINGERPRINT_BYTES))
        return digest.hexdigest()[:12]

    def content_id(self) -> str:
        return id_of_files(self._paths)


class FoundShapes:
    """The shapes of the tensors in a safetensors file, for a checkpoint that has no config.

    `found(name, axes)` returns one tensor's shape, or raises a `CheckpointError` unless it has so many axes.
    """

    def __init__(self, path: Path) -> None:
        self.origin = str(path)
        with _open(path) as file:
            self.shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118

    def __call__(self, name: str, axes: int) -> tuple[int, ...]:
        if len(self.shapes.get(name, ())) != axes:
            raise CheckpointError(
                f"{self.origin} has no tensor {name} with {axes} axes. Check that it is this model's."
            )
        return self.shapes[name]


def _open(path: Path) -> safe_open:
    try:
        return safe_open(path, framework="pt")
    except (SafetensorError, OSError) as error:
        raise CheckpointError(f"{path} is truncated or damaged ({error}). Download it again.") from None


class _OpenFile:
    """Opening one takes longer than reading most tensors, but what was read counts as memory until it is closed."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._mapped_bytes = 0

    def tensor(self, path: Path, name: str) -> torch.Tensor:
        if path != self._path:
            self._file, self._path, self._mapped_bytes = _open(path), path, 0
        tensor = self._file.get_tensor(name)
        self._mapped_bytes += tensor.nbytes
        if self._mapped_bytes > MOST_MAPPED_BYTES:
            del self._file
            self._path = None
        return tensor


_files: ContextVar[_OpenFile | None] = ContextVar("files", default=None)


def read_tensor(path: Path, name: str) -> torch.Tensor:
    """Returns a tensor of a safetensors file, on the CPU."""
    return (_files.get() or _OpenFile()).tensor(path, name)


@contextmanager
def keeping_files_open() -> Iterator[None]:
    """For a load of many tensors."""
    token = _files.set(_OpenFile())
    try:
        yield
    finally:
        _files.reset(token)


class RandomWeights:
    """A model's `source` of seeded random values, at a scale that keeps activations finite.

    The values are the same in every run on one kind of device.
    """

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self.bfloat16_names = shapes.keys()

    def fill(self, name: str, target: torch.Tensor) -> None:
        """Fill `target` with the values of the named tensor."""
        shape = self.shapes[name]
        if len(shape) == 1:
            mean, deviation = (0.0, 0.02) if name.endswith(("bias", "alpha", "beta")) else (1.0, 0.05)
        else:
            inputs = shape[:-1] if name.endswith("/kernel") else shape[1:]  # JAX's outputs come last
            mean, deviation = 0.0, 0.5 * math.prod(inputs) ** -0.5
        generator = torch.Generator(target.device).manual_seed(zlib.crc32(name.encode()))
        for piece in target.view(-1).split(RANDOM_PIECE):  # rounded as a checkpoint's are, whatever the dtype
            piece.copy_(torch.empty_like(piece, dtype=torch.bfloat16).normal_(mean, deviation, generator=generator))

    def fingerprint(self) -> str:
        return f"random-{zlib.crc32(repr(sorted(self.shapes.items())).encode()):08x}"

    def content_id(self) -> str:
        return id_of_values("random", self.shapes)


class WeightNormed:
    """A source that stores each convolution as a direction and a length, seen as plain weights."""

    def __init__(self, source: WeightSource) -> None:
        self._source, self.fingerprint = source, source.fingerprint
        self.shapes = {name.removesuffix("_v"): shape for name, shape in source.shapes.items()}

    def fill(self, name: str, target: torch.Tensor) -> None:
        if name in self._source.shapes:
            self._source.fill(name, target)
            return
        reader = WeightReader(self._source, target.device, torch.float32)
        direction = reader.read(f"{name}_v")
        target.copy_(direction * (reader.read(f"{name}_g") / direction.norm(dim=(1, 2), keepdim=True)))

    def content_id(self) -> str:
        return self._source.content_id()


@dataclass(frozen=True)
class WeightReader:
    """The reader that `Model.load` is given.

    It brings the tensors of a model's `source` to the device and the dtype.
    """

    source: WeightSource
    """The tensors come from this source, whose `shapes` lists them."""

    device: torch.device
    """The tensors go to this device."""

    dtype: torch.dtype
    """The tensors get this dtype, which is the pipeline's."""

    int8: bool = False
    """If this is true, as under `model.quantize=int8`, `linear` and `packed` round each projection."""

    placement: Placement | None = None
    allocate: Callable[[Sequence[int], torch.dtype], torch.Tensor] | None = None
    may_compact: bool = False  # the kernels take bfloat16 matrices beside wider activations, and no layer is streamed
    is_compact: bool = False

    def compact(self) -> "WeightReader":
        """Return a reader for matrices and tables that only `Kernels` will read.

        Where those kernels allow it, that reader keeps them in bfloat16 if this changes no value.
        """
        return replace(self, is_compact=self.may_compact)

    def table_dtype(self, *names: str) -> torch.dtype:
        """Return the dtype in which this reader keeps the named matrices or tables."""
        stored = getattr(self.source, "bfloat16_names", ())
        return torch.bfloat16 if self.is_compact and all(name in stored for name in names) else self.dtype

    def table(self, name: str) -> torch.Tensor:
        """Read the named table, for `Kernels.embed` or for `packed`."""
        return self.read(name, dtype=self.table_dtype(name))

    def table_in_file(self, name: str) -> FileTable | None:
        """Return a `FileTable` for a large table that can stay in its file on a CPU, or None if it has to be read."""
        is_large = math.prod(self.source.shapes[name]) >= LARGE_TABLE
        if self.is_compact and is_large and isinstance(self.source, FileWeights) and name in self.source.bfloat16_names:
            return self.source.open_table(name)
        return None

    def read(self, *names: str, dtype: torch.dtype | None = None) -> torch.Tensor:
        """Return the named tensors on the device, joined on their first axis, in `dtype` or else the pipeline's."""
        return self._joined(names, lambda shape: torch.empty(shape, device=self.device, dtype=dtype or self.dtype))

    def _joined(self, names: Sequence[str], allocate: Callable[[Sequence[int]], torch.Tensor]) -> torch.Tensor:
        shapes = [self.source.shapes[name] for name in names]
        lengths = [shape[0] for shape in shapes]
        joined = allocate((sum(lengths), *shapes[0][1:]))
        for name, part in zip(names, joined.split(lengths), strict=True):
            self.source.fill(name, part)
        return joined

    def tied(self, name: str, other: torch.Tensor) -> torch.Tensor:
        """Return `other`, unless the source has different values under `name`.

        Then return those, as `transformers` does.
        """
        own = self.table(name) if name in self.source.shapes else other
        return other if own is other or own.is_meta or torch.equal(own, other) else own

    def exact(self, name: str) -> torch.Tensor:
        """Return the named tensor in float32, for tensors that are combined before they are rounded."""
        return self.read(name, dtype=torch.float32)

    def bias(self, name: str) -> torch.Tensor | None:
        """Return the tensor `NAME.bias`, or None if the source has none."""
        return self.read(f"{name}.bias") if f"{name}.bias" in self.source.shapes else None

    def norm(self, name: str, eps: float) -> Norm:
        """Return the named `Norm`, which is a layer norm if the source has a bias for it."""
        return Norm(self.read(f"{name}.weight"), eps, self.bias(name))

    def linear(self, *names: str, scale: str | None = None) -> Linear:
        """Return one `Linear` that stacks the named projections of one input.

        The names have no `.weight` at their ends.

        `scale` names a vector that multiplies the output, and is folded in.
        """
        dtype = self.dtype if scale is None else torch.float32
        matrices, biased = [f"{name}.weight" for name in names], f"{names[0]}.bias" in self.source.shapes
        bias = self.read(*(f"{name}.bias" for name in names), dtype=dtype) if biased else None
        if scale is None and not self.int8:  # straight into its place: a copy on the way would raise the peak
            return Linear(self._joined(matrices, partial(self._new_matrix, dtype=self.table_dtype(*matrices))), bias)
        weight = self.read(*matrices, dtype=dtype)
        if scale is not None:
            factor = self.exact(scale)
            weight, bias = weight * factor[:, None], None if bias is None else (bias * factor).to(self.dtype)
        return self.packed(weight, bias)

    def packed(self, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Linear:
        """Return a `Linear` from a matrix of `[outputs, inputs]`. In int8, each output's largest weight becomes 127."""
        if not self.int8:
            stored = self._unrounded(weight).contiguous()
            if self.allocate is not None:
                stored = self._new_matrix(weight.shape, stored.dtype).copy_(stored)
            return Linear(stored, bias)
        stored = self._new_matrix(weight.shape, torch.int8)
        rows = max(ROUNDED_PIECE // weight.shape[1], 1)
        scale = torch.empty(len(weight), device=self.device)
        for piece, steps, step in zip(weight.split(rows), stored.split(rows), scale.split(rows), strict=True):
            step.copy_(piece.abs().amax(1)).div_(INT8_STEPS)  # NaN stays in the scale, so it shows in the output
            steps.copy_((piece / step.clamp(min=torch.finfo(step.dtype).tiny)[:, None]).round_())
        if stored.is_cpu:
            trim_heap()
        return Linear(stored, bias, scale=scale)

    def _unrounded(self, weight: torch.Tensor) -> torch.Tensor:
        if self.is_compact:
            narrow = weight.bfloat16()
            if narrow is weight or torch.equal(narrow.to(weight.dtype), weight):
                return narrow
        return weight.to(self.dtype)

    def read_backbone(
        self,
        layers: int,
        shapes: Iterable[Sequence[int]],
        resident: object,
        read: Callable[[int, StreamedLayer | None], LayerT],
    ) -> list[LayerT]:
        """Load a backbone by hand, and return what `read(number, home)` gives for each of its layers.

        `shapes` are those of one layer's tensors, and `resident` holds the model's other weights. `home` is the layer's
        `StreamedLayer`, or None if it stays on the device.
        """
        if not self.is_compact or self.placement is None:
            return load_layers(self.place(layers, shapes, resident), read)
        loaded = [read(number, None) for number in range(layers)]  # their size is known only once they are read
        self.placement.keep(bytes_of([resident, loaded]))
        return loaded

    def place(self, layers: int, shapes: Iterable[Sequence[int]], resident: object) -> list[StreamedLayer | None]:
        """For a backbone whose layers have tensors of these `shapes`, beside the other, `resident` weights."""
        if self.placement is None:
            return [None] * layers
        vectors, matrices = self._layer_bytes(shapes)
        self.placement.keep(bytes_of(resident) + layers * vectors)
        return self.placement.place([matrices] * layers)

    def _layer_bytes(self, shapes: Iterable[Sequence[int]]) -> tuple[int, list[int]]:
        """Of a layer with these tensors, once loaded: its vectors together, and each matrix."""
        size, vectors, matrices = self.dtype.itemsize, 0, []
        for shape in shapes:
            if len(shape) == 1:
                vectors += shape[0] * size
            else:
                vectors += shape[0] * torch.float32.itemsize * self.int8
                matrices.append(math.prod(shape) * (1 if self.int8 else size))
        return vectors, matrices

    def _new_matrix(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        if self.allocate is None:
            return torch.empty(shape, device=self.device, dtype=dtype)
        return self.allocate(shape, dtype)


def weight_normed_shapes(name: str, shape: tuple[int, int, int], biases: int | None) -> Shapes:
    """A convolution's tensors, as the source of a `WeightNormed` stores them."""
    shapes: Shapes = {f"{name}.weight_v": shape, f"{name}.weight_g": (shape[0], 1, 1)}
    return shapes if biases is None else shapes | {f"{name}.bias": (biases,)}


def biased_shapes(name: str, *shape: int, outputs: int | None = None) -> Shapes:
    """Return the `Shapes` of a layer's weight and bias.

    The bias is as long as the weight's first axis, or as `outputs`.
    """
    return {f"{name}.weight": shape, f"{name}.bias": (outputs or shape[0],)}
