"""The `stepgraph` command. It imports nothing until Ctrl-C is taken care of."""

import sys


def main() -> None:
    try:
        from ..components.interrupts import signals_as_interrupts

        with signals_as_interrupts():
            from .launch import launch

            launch()
    except KeyboardInterrupt:
        from ..components.interrupts import INTERRUPTED
        from ..components.terminal import say

        say("interrupted", sys.stderr)
        sys.exit(INTERRUPTED)
