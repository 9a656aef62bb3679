"""A checkpoint's weights with a LoRA adapter merged in, one tensor at a time as they are loaded."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from .adapter import Adapter
from .content_ids import id_of_values
from .weights import FileWeights, FoundShapes, Shapes, read_tensor

# PEFT's name for a tensor is a wrapper's prefix, a module, and then a part of LoRA or one of the module's parameters.
STORED_NAME = re.compile(
    r"(?:base_model\.model\.)?(?P<module>.+?)\.(?:"
    r"lora_(?P<part>A|B|embedding_A|embedding_B|magnitude_vector)(?:\.weight)?"
    r"|(?:base_layer\.)?(?P<parameter>\w+))"
)


@dataclass(frozen=True)
class _Update:
    """The product that LoRA adds to one weight. Its matrices are given by their names in the adapter's file."""

    down: str  # A: [rank, inputs], or for an embedding [rank, ids]
    up: str  # B: [outputs, rank]
    scale: float
    is_embedding: bool  # its weight is [ids, outputs], so the product is transposed
    magnitude: str | None  # DoRA's [outputs]: the length of each output's weights


class AdaptedWeights(FileWeights):
    """The files' tensors as the adapter changes them. Making one checks that all of the adapter has a place."""

    def __init__(
        self, adapter: Adapter, paths: Sequence[Path], shapes: Shapes, unused: str, *, tied: Sequence[str] = ()
    ) -> None:
        super().__init__(paths, shapes, unused, tied=tied)
        self._adapter = adapter
        self._stored_shapes = FoundShapes(adapter.weights_path).shapes
        self._updates: dict[str, _Update] = {}
        self._replacements: dict[str, str] = {}  # the adapter's own copies of tensors that were trained whole
        self._twins: dict[str, str] = {}  # a tied tensor that the files lack, and the one that it is tied to
        if tied and tied[1] not in self.shapes:
            self._twins[tied[1]] = tied[0]
        self._place_tensors()
        self.bfloat16_names -= {*self._updates, *self._replacements}
        # An adapter changes tied tensors apart, so the model must then read both.
        for twin, original in self._twins.items():
            if {twin, original} & {*self._updates, *self._replacements}:
                self.shapes = self.shapes | {twin: self.shapes[original]}

    def fill(self, name: str, target: torch.Tensor) -> None:
        update = self._updates.get(name)
        if update is None:
            self._fill_without_update(name, target)
            return
        # On the CPU and in float32, so that the device needs no spare memory and the sum is rounded once.
        weight = torch.empty(self.shapes[name], dtype=torch.float32)
        self._fill_without_update(name, weight)
        by_output = weight.T if update.is_embedding else weight  # [outputs, inputs]
        by_output.addmm_(self._read(update.up), self._read(update.down), alpha=update.scale)
        if update.magnitude:
            by_output *= (self._read(update.magnitude) / by_output.norm(dim=1))[:, None]
        target.copy_(weight)

    def content_id(self) -> str:
        return id_of_values(super().content_id(), self._adapter.content_id())

    def _fill_without_update(self, name: str, target: torch.Tensor) -> None:
        if name in self._replacements:
            target.copy_(self._read(self._replacements[name]))
        else:
            super().fill(self._twins.get(name, name), target)

    def _read(self, stored: str) -> torch.Tensor:
        return read_tensor(self._adapter.weights_path, stored).float()

    def _place_tensors(self) -> None:
        parts: dict[str, dict[str, str]] = defaultdict(dict)  # LoRA's, by module
        whole: dict[str, str] = {}  # stored names, by the names in the model that was trained
        for stored in self._stored_shapes:
            found = STORED_NAME.fullmatch(stored)
            if found and found["part"]:
                parts[found["module"]][found["part"]] = stored
            elif found:
                whole[f"{found['module']}.{found['parameter']}"] = stored
            else:
                raise self._adapter.refusal(f"its tensor {stored} has no place in the model")
        if not parts:
            raise self._adapter.refusal("it holds no LoRA matrices")
        updates = {f"{module}.weight": self._update_of(module, names) for module, names in parts.items()}
        places = self.shapes | {twin: self.shapes[original] for twin, original in self._twins.items()}
        # A pattern such as "q_proj" also reaches a codec that is stored with the model, where B stays zero.
        updates = {name: each for name, each in updates.items() if name in places or self._changes_weight(each)}
        wanted = {name: self._shape_of(update) for name, update in updates.items()}
        wanted |= {name: self._stored_shapes[stored] for name, stored in whole.items() if name not in wanted}
        prefix = self._prefix_that_fits(wanted, places)
        self._updates = {prefix + name: update for name, update in updates.items()}
        self._replacements = {prefix + name: stored for name, stored in whole.items()}
        for name, stored in self._replacements.items():
            if self._stored_shapes[stored] != places[name]:
                raise self._adapter.refusal(f"its copy of {name} has another shape than its LoRA matrices")

    def _update_of(self, module: str, parts: dict[str, str]) -> _Update:
        is_embedding = "embedding_A" in parts
        down = parts.get("embedding_A" if is_embedding else "A")
        up = parts.get("embedding_B" if is_embedding else "B")
        if down is None or up is None:
            raise self._adapter.refusal(f"it lacks one of the two matrices of {module}")
        down_shape = self._stored_shapes[down]
        up_shape = self._stored_shapes[up]
        if len(down_shape) != 2 or len(up_shape) != 2 or not 0 < down_shape[0] == up_shape[1]:
            raise self._adapter.refusal(f"{module} is neither a linear layer nor an embedding")
        magnitude = parts.get("magnitude_vector")
        if magnitude and self._stored_shapes[magnitude] != up_shape[:1]:
            raise self._adapter.refusal(f"the magnitudes of {module} are not one for each output")
        return _Update(down, up, self._adapter.scale_of(module, rank=down_shape[0]), is_embedding, magnitude)

    def _changes_weight(self, update: _Update) -> bool:
        return bool(self._read(update.up).any() and self._read(update.down).any())

    def _shape_of(self, update: _Update) -> tuple[int, ...]:
        outputs = self._stored_shapes[update.up][0]
        inputs = self._stored_shapes[update.down][1]
        return (inputs, outputs) if update.is_embedding else (outputs, inputs)

    def _prefix_that_fits(self, wanted: Shapes, places: Shapes) -> str:
        """An adapter that was trained on a part of the model, such as `talker`, lacks that part's name."""
        misfits = [name for name, shape in wanted.items() if places.get(name) != shape]
        if not misfits:
            return ""
        first = misfits[0]
        prefixes = [name.removesuffix(first) for name in places if name.endswith(f".{first}")]
        fitting = [each for each in prefixes if all(places.get(each + name) == wanted[name] for name in wanted)]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            raise self._adapter.refusal(f"it fits several parts of the model: {' and '.join(fitting)}")
        if first in places:
            raise self._adapter.refusal(f"its {first} has shape {list(wanted[first])}, not {list(places[first])}")
        raise self._adapter.refusal(f"its {first} has no place in the model")


def open_weights(
    paths: Sequence[Path], shapes: Shapes, unused: str, tied: Sequence[str], adapter: Adapter | None
) -> FileWeights:
    """Returns the files' weights, with the adapter merged in if there is one."""
    if adapter is None:
        return FileWeights(paths, shapes, unused, tied=tied)
    return AdaptedWeights(adapter, paths, shapes, unused, tied=tied)
