"""The program that compiles the kernels. It writes their machine code to the file that its one argument names."""

import sys
from pathlib import Path

import llvmlite.binding as llvm
import numba

from ..machine_code import MachineCode
from .language import PROCESSOR
from .scheduling import help_out, lead

ENTRY_POINTS = {lead: "void(int64, int64, int64, int64)", help_out: "void(int64, int64)"}
RUNTIME_PREFIXES = ("numba_", "NRT_", "Py", "_Py")  # of the functions that only this process has


def compile_kernels() -> bytes:
    """Return an object file that exports the entry points, and needs only the C library."""
    module = llvm.parse_assembly("")
    exported = {}
    for function, signature in ENTRY_POINTS.items():
        entry = numba.cfunc(signature, error_model="numpy", _nrt=False)(function)
        module.link_in(llvm.parse_assembly(entry.inspect_llvm()))
        # The wrapper would need numba's runtime to report an error. So the function inside it is the one exported.
        exported[entry.native_name.removeprefix("cfunc.")] = f"stepgraph_{function.__name__}"
    for value in (*module.functions, *module.global_variables):
        if value.name in exported:
            value.name = exported[value.name]
        elif not value.is_declaration:
            value.linkage = llvm.Linkage.internal

    machine = PROCESSOR.target_machine()
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = True
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    needed = [function.name for function in module.functions if function.name.startswith(RUNTIME_PREFIXES)]
    if needed:
        raise RuntimeError(f"the compiled code calls {needed[0]}, which is part of numba's runtime")
    return machine.emit_object(module)


if __name__ == "__main__":
    code = compile_kernels()
    MachineCode(code, PROCESSOR)  # if loading it crashes, let that be this process and not the caller's
    Path(sys.argv[1]).write_bytes(code)
