"""What the command prints."""

import logging
import os
import sys
from typing import TextIO

log = logging.getLogger(__name__)

LABEL_WIDTH = 11


def say(text: str, stream: TextIO | None = None) -> None:
    """Print at once. If nobody reads any more, as after `| head`, the work goes on unheard."""
    stream = stream or sys.stdout
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123 (a device, not a path)
            os.dup2(nowhere.fileno(), stream.fileno())  # or Python's last flush would fail too
        if not isinstance(error, BrokenPipeError):
            log.warning("Nothing more can be printed: %s. The run goes on, and saves its files.", error.strerror)


def summary_line(label: str, text: str) -> str:
    """Return a text beside its label, with any further lines of it indented as far."""
    return label.ljust(LABEL_WIDTH) + text.replace("\n", "\n" + " " * LABEL_WIDTH)
