"""The processor that the machine code is for."""

import os
from contextlib import suppress
from dataclasses import dataclass

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Processor:
    """A processor by LLVM's names for it and for its instruction sets."""

    triple: str
    name: str
    features: str  # such as "+avx2,-avx512f"

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def lanes(self) -> int:
        """The number of float32 values in a vector register."""
        if self.has("avx512bw"):
            return 16
        return 8 if self.has("avx2") else 4

    @property
    def tile_tokens(self) -> int:
        """How many tokens a tile of a product has room for, with all its sums in registers."""
        has_32_registers = self.has("avx512bw") or not self.is_x86
        return 6 if has_32_registers else 3

    def target_machine(self) -> llvm.TargetMachine:
        """Return LLVM's code generator, set up for code that is loaded into a running process."""
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.name,
            features=self.features,
            opt=3,
            reloc="static" if self.is_x86 else "default",
            codemodel="jitdefault",
            jit=True,
        )


def this_processor() -> Processor:
    """Return this machine's processor, or the one that numba's own variables name."""
    features = ""
    with suppress(RuntimeError):  # some systems do not list them
        features = llvm.get_host_cpu_features().flatten()
    name = os.environ.get("NUMBA_CPU_NAME", llvm.get_host_cpu_name())
    if name == "generic":
        features = ""
    return Processor(llvm.get_process_triple(), name, os.environ.get("NUMBA_CPU_FEATURES", features))
