"""Tensors by name, from a file that `torch.save` wrote."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

from ..errors import CheckpointError, first_line
from .weights import FileWeights, StoredTensor

TYPE_NAMES = {torch.bfloat16: "BF16", torch.float16: "F16", torch.float32: "F32", torch.float64: "F64"}


class PickledWeights(FileWeights):
    """One file with a state dict, bare or under the key `state_dict`. No code that the file holds is run."""

    def stored_tensors(self, path: Path) -> Iterator[StoredTensor]:
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        except (RuntimeError, OSError, EOFError, KeyError, IndexError, pickle.UnpicklingError) as error:
            raise CheckpointError(f"{path} is truncated or damaged ({first_line(error)}). Download it again.") from None
        tensors = stored.get("state_dict", stored) if isinstance(stored, Mapping) else None
        if not isinstance(tensors, Mapping) or not all(isinstance(each, torch.Tensor) for each in tensors.values()):
            raise CheckpointError(f"{path} holds no tensors by name. Download it again.")
        self._tensors = tensors
        for name, tensor in tensors.items():
            yield name, tuple(tensor.shape), TYPE_NAMES.get(tensor.dtype, str(tensor.dtype))

    def fill(self, name: str, target: torch.Tensor) -> None:
        target.copy_(self._tensors[name].detach())
