"""What the command prints."""

import logging
import os
import sys
from typing import Any, TextIO

log = logging.getLogger(__name__)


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


def progress_bar(label: str, total: float, done: float = 0) -> Any:
    """It shows the share that is done and the time left, on a terminal alone."""
    from tqdm import tqdm

    layout = "{desc}: {percentage:3.0f}%|{bar}| {remaining} left{postfix}"
    return tqdm(desc=label, total=total, initial=done, bar_format=layout, smoothing=0, leave=False, disable=None)
