"""Compiling the kernels once for each machine, and keeping their machine code for later starts.

numba runs in a process of its own. Its own cache would not notice a change in a function that another file calls, and
importing it would cost every start half a second and 80 MB.
"""

import hashlib
import logging
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from ...files import cache_folder, write_whole
from ...runtime.rows import Halt
from ...sampling import noise
from .machine_code import MachineCode
from .processor import Processor

log = logging.getLogger(__name__)

HERE = Path(__file__).parent
CHECKSUM_BYTES = hashlib.sha256().digest_size  # at the start of a kept file


class CompileError(Exception):
    """numba could not compile the kernels. The message is the last line that it wrote."""


@cache
def machine_code_for(processor: Processor) -> MachineCode:
    """Load the kernels for a processor. They are compiled first, unless an earlier start has kept them."""
    path = Path(os.environ.get("NUMBA_CACHE_DIR") or cache_folder(), "cpu-kernels", f"{_build_id(processor)}.bin")
    return MachineCode(_read_kept(path) or _compile_and_keep(processor, path), processor)


def _build_id(processor: Processor) -> str:
    """Return a hash of all that the machine code is made from."""
    settings = (processor, version("numba"), version("llvmlite"), list(Halt))
    digest = hashlib.sha256(repr(settings).encode())
    for source in (
        HERE / "operations.py",
        HERE / "processor.py",
        Path(noise.__file__),
        *sorted(HERE.glob("native/*.py")),
    ):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:32]


def _read_kept(path: Path) -> bytes | None:
    """Return a kept file's code, or None if it is missing or damaged. LLVM would crash on a damaged one."""
    with suppress(OSError):
        kept = path.read_bytes()
        code = kept[CHECKSUM_BYTES:]
        if hashlib.sha256(code).digest() == kept[:CHECKSUM_BYTES]:
            return code
    return None


def _compile_and_keep(processor: Processor, path: Path) -> bytes:
    """Of processes that start together, one compiles and the others wait for its file."""
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # without a lock, each compiles for itself
            path.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(path.with_suffix(".lock")))
        code = _read_kept(path)
        if code is not None:
            return code
        code = _compile(processor)
        try:
            write_whole(path, hashlib.sha256(code).digest() + code)
        except OSError as error:
            log.warning(
                "The CPU kernels can't be kept in %s (%s), so every start compiles them again. "
                "Set NUMBA_CACHE_DIR to a folder that can be written.",
                path.parent,
                error.strerror,
            )
        return code


def _compile(processor: Processor) -> bytes:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),  # so that it finds this very package
        "NUMBA_CPU_NAME": processor.name,
        "NUMBA_CPU_FEATURES": processor.features,
        "NUMBA_OPT": "0",  # the build optimises all the code once, which is far quicker than each function in turn
    }
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "kernels.o")
        command = [sys.executable, "-P", "-m", f"{__package__}.native.build", str(output)]
        run = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if run.returncode:
            lines = run.stderr.strip().splitlines()
            raise CompileError(lines[-1] if lines else f"its process ended with status {run.returncode}")
        return output.read_bytes()
