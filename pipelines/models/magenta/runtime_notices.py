"""Hiding the notice that TensorFlow Lite prints when it loads a graph, since a user can't act on it."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

STANDARD_ERROR = 2
NOTICE = b"INFO: Created TensorFlow Lite"
REDIRECTING = threading.Lock()  # the whole process has one standard error


@contextmanager
def without_runtime_notices() -> Iterator[None]:
    """Hold back standard error, and then pass on all of it but the notice.

    The runtime's C++ code writes the notice straight to the file descriptor, and has no setting that turns it off.
    """
    with REDIRECTING, tempfile.TemporaryFile() as held:
        real = os.dup(STANDARD_ERROR)
        os.dup2(held.fileno(), STANDARD_ERROR)
        try:
            yield
        finally:
            os.dup2(real, STANDARD_ERROR)
            os.close(real)
            held.seek(0)
            with suppress(OSError):  # nobody may be reading any more
                os.write(STANDARD_ERROR, b"".join(line for line in held if not line.startswith(NOTICE)))
