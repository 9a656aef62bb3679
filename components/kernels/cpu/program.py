"""Operations laid out in memory, as the machine code reads them."""

import struct
from array import array
from typing import NamedTuple

import torch

from ...graph import recording
from .operations import OPERATIONS, OperationHeader, Record
from .team import Team

WORD_BYTES = 8


class CpuOperation(NamedTuple):
    record: Record
    tasks: int


class CpuProgram:
    """A list of operations, of which one launch runs any range. A place in the list is a number of words."""

    def __init__(self, team: Team) -> None:
        self.tensors: list[torch.Tensor] = []  # that the operations address, so that they stay alive
        self._team = team
        self._words = array("q")
        self._address_places: list[int] = []  # of each of those tensors
        self._is_shared = False

    @property
    def end(self) -> int:
        return len(self._words)

    def add(self, operation: CpuOperation) -> None:
        if not operation.tasks:
            return
        first = self.end
        self._words.extend([0] * len(OperationHeader._fields))
        self._add_fields(operation.record)
        header = OperationHeader(
            OPERATIONS.index(type(operation.record)), WORD_BYTES * (self.end - first), operation.tasks
        )
        self._words[first : first + len(header)] = array("q", header)
        self._is_shared |= operation.tasks > 1

    def _add_fields(self, record: tuple[object, ...]) -> None:
        for value in record:
            if isinstance(value, int):
                self._words.append(value)
            elif value is None:
                self._words.append(0)
            elif isinstance(value, tuple):
                self._add_fields(value)
            elif isinstance(value, torch.Tensor):
                self.tensors.append(value)
                self._address_places.append(self.end)
                self._words.append(value.data_ptr())
            else:
                self._words.frombytes(struct.pack("d", value))

    def launch(self, first: int, end: int) -> None:
        """Run a range, so that a recording of the step holds it."""
        recording.launch(self._run, first, end)

    def _run(self, first: int, end: int) -> None:
        address, _ = self._words.buffer_info()
        self._team.run(address + WORD_BYTES * first, address + WORD_BYTES * end, self._is_shared)

    def launch_on(self, *tensors: torch.Tensor) -> None:
        """Run it all on tensors that stand for its own. A recorded step makes its temporaries anew in each replay."""
        for place, tensor in zip(self._address_places, tensors, strict=True):
            self._words[place] = tensor.data_ptr()
        self._run(0, self.end)
