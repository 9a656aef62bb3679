"""Finding a mistake in a model before any of its weights load."""

from collections.abc import Callable, Mapping

import torch

from ...components.errors import InputError, first_line
from ...components.loading.weights import RandomWeights, Shapes, WeightReader
from .network import Network


class CannotRehearseError(InputError):
    """A model's `load` needs its weights' values, so its network can't be built without them."""


class _ListedShapes(Shapes):
    def __missing__(self, name: str) -> tuple[int, ...]:
        raise InputError(f"The model reads the tensor {name}, which it has not listed. Add it to its shapes.")


class _NoValues(RandomWeights):
    def fill(self, name: str, target: torch.Tensor) -> None:
        shape = self.shapes[name]
        if tuple(target.shape) != tuple(shape):
            raise InputError(
                f"The model reads {name} into a tensor of {list(target.shape)}, and lists it as {list(shape)}. "
                "Make the two agree."
            )


def rehearse_load(load: Callable[[WeightReader], Network], shapes: Shapes) -> Network:
    """Return the network that `load` builds from tensors that have shapes and no values. It reads no file."""
    reader = WeightReader(_NoValues(_ListedShapes(shapes)), torch.device("meta"), torch.float32)
    try:
        with torch.inference_mode():
            network = load(reader)
    except (RuntimeError, TypeError) as error:
        if "meta" not in str(error).lower():
            raise
        raise CannotRehearseError(
            f"The model's load needs the values of its weights ({first_line(error)}), so the size of its cache can't "
            "be worked out. Set its cache_sizes to its backbone's layers, KV heads and head size."
        ) from error
    if not isinstance(network, Network):
        raise InputError(f"The model's load gave a {type(network).__name__}. Have it return a Network.")
    return network


def require_members(model: object, members: Mapping[str, str]) -> None:
    """Refuse a model that lacks any of the `members`, each of which comes with what it should be."""
    for name, meaning in members.items():
        if getattr(model, name, None) is None:
            raise InputError(f"{type(model).__name__} has no `{name}`. Set it to {meaning}.")
