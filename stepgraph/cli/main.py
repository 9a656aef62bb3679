"""The `stepgraph` command. It imports next to nothing until Ctrl-C is taken care of."""

import io
import sys

from ..components.interrupts import INTERRUPTED, signals_as_interrupts
from ..components.terminal import say


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path in another script must not fail a finished run
    try:
        with signals_as_interrupts():
            from .launch import launch

            launch()
    except KeyboardInterrupt:
        say("interrupted", sys.stderr)
        sys.exit(INTERRUPTED)
