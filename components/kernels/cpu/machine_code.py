"""Compiled kernels, loaded into this process."""

import ctypes
from collections.abc import Callable

import llvmlite.binding as llvm

from .processor import Processor


class MachineCode:
    """The entry points of `native/scheduling.py`, which take addresses. Neither holds the GIL while it runs."""

    def __init__(self, object_file: bytes, processor: Processor) -> None:
        self.processor = processor
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), processor.target_machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
        engine.finalize_object()
        self._lead = _function(engine, "stepgraph_lead", arguments=4)
        self._help_out = _function(engine, "stepgraph_help_out", arguments=2)
        engine.detach()  # the code is never freed, since a thread may still be in it when Python exits

    def lead(self, team: int, scratch: int, first: int, end: int) -> None:
        self._lead(scratch, scratch + 8, team, scratch, first, end)

    def help_out(self, team: int, scratch: int) -> None:
        self._help_out(scratch, scratch + 8, team, scratch)


def _function(engine: llvm.ExecutionEngine, name: str, arguments: int) -> Callable[..., int]:
    """A function of numba's takes two more arguments first: the places for its result and for its error."""
    address = engine.get_function_address(name)
    if not address:
        raise RuntimeError(f"the compiled code has no function {name}")
    return ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * (2 + arguments))(address)
