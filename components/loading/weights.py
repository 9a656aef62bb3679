"""Tensors by name, from a safetensors file or from a seed."""

import math
import re
import zlib
from pathlib import Path
from typing import Protocol

import torch
from safetensors import SafetensorError, safe_open

from stepgraph.components.errors import CheckpointError
from stepgraph.components.kernels.operands import Linear

Shapes = dict[str, tuple[int, ...]]
FLOAT_TYPES = ("BF16", "F16", "F32", "F64")


class WeightSource(Protocol):
    shapes: Shapes

    def fetch(self, name: str, device: torch.device) -> torch.Tensor:
        """One tensor in its stored dtype, on the CPU or already on `device`."""


class FileWeights:
    """A file that holds exactly `shapes`, and perhaps tensors that match `unused`. Only its header is read here."""

    def __init__(self, path: Path, shapes: Shapes, unused: str) -> None:
        self._path, self.shapes = path, shapes
        with self._open() as file:
            slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 (it is no mapping)
            found = {name: (tuple(part.get_shape()), part.get_dtype()) for name, part in slices.items()}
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
            raise CheckpointError(
                f"{path} does not match its config.json: {faults[0]}{more}. Take both from the same checkpoint."
            )

    def fetch(self, name: str, device: torch.device) -> torch.Tensor:
        with self._open() as file:
            return file.get_tensor(name)

    def _open(self) -> safe_open:
        try:
            return safe_open(self._path, framework="pt")
        except (SafetensorError, OSError) as error:
            raise CheckpointError(f"{self._path} is truncated or damaged ({error}). Download it again.") from None


class RandomWeights:
    """Seeded values at a scale that keeps activations finite. The same on every run on one kind of device."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes

    def fetch(self, name: str, device: torch.device) -> torch.Tensor:
        shape = self.shapes[name]
        if len(shape) == 1:
            mean, deviation = (0.0, 0.02) if name.endswith(("bias", "alpha", "beta")) else (1.0, 0.05)
        else:
            mean, deviation = 0.0, 0.5 * math.prod(shape[1:]) ** -0.5
        generator = torch.Generator(device).manual_seed(zlib.crc32(name.encode()))
        return torch.empty(shape, dtype=torch.bfloat16, device=device).normal_(mean, deviation, generator=generator)


class WeightReader:
    """Brings a source's tensors to a device and a dtype."""

    def __init__(self, source: WeightSource, device: torch.device, dtype: torch.dtype) -> None:
        self._source, self.device, self.dtype = source, device, dtype

    def read(self, *names: str, dtype: torch.dtype | None = None) -> torch.Tensor:
        """The named tensors, joined on their first axis, in memory of their own."""
        shapes = [self._source.shapes[name] for name in names]
        lengths = [shape[0] for shape in shapes]
        joined = torch.empty(sum(lengths), *shapes[0][1:], device=self.device, dtype=dtype or self.dtype)
        for name, part in zip(names, joined.split(lengths), strict=True):
            part.copy_(self._source.fetch(name, self.device))
        return joined

    def exact(self, name: str) -> torch.Tensor:
        """In float32, for tensors that are combined before they are rounded."""
        return self.read(name, dtype=torch.float32)

    def linear(self, *names: str, scale: str | None = None) -> Linear:
        """Projections of one input, stacked. `scale` names a vector that multiplies the output, and is folded in."""
        dtype = self.dtype if scale is None else torch.float32
        weight = self.read(*(f"{name}.weight" for name in names), dtype=dtype)
        biased = f"{names[0]}.bias" in self._source.shapes
        bias = self.read(*(f"{name}.bias" for name in names), dtype=dtype) if biased else None
        if scale is None:
            return Linear(weight, bias)
        factor = self.exact(scale)
        return Linear(
            (weight * factor[:, None]).to(self.dtype), None if bias is None else (bias * factor).to(self.dtype)
        )


def biased_shapes(name: str, *shape: int, outputs: int | None = None) -> Shapes:
    """A layer's weight and bias. The bias is as long as the weight's first axis unless `outputs` says otherwise."""
    return {f"{name}.weight": shape, f"{name}.bias": (outputs or shape[0],)}
