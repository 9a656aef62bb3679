"""An interrupt stops the command, whatever the code that it lands in does with it."""

import signal
import time
from contextlib import suppress

import pytest

from stepgraph.components.interrupts import RETRY_SECONDS, signals_as_interrupts


def drop_the_interrupt():
    with suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def replace_the_interrupt():
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        raise UnboundLocalError("The library closes a file that it had not opened yet.")


def replace_the_interrupt_and_drop_the_error():
    with suppress(UnboundLocalError):
        replace_the_interrupt()


@pytest.mark.parametrize(
    "library", [drop_the_interrupt, replace_the_interrupt, replace_the_interrupt_and_drop_the_error]
)
def test_an_interrupt_that_a_library_loses_still_stops_the_work(library):
    finished = []

    def work():
        library()
        for _ in range(1000):
            time.sleep(0.01)
        finished.append(True)

    with pytest.raises(KeyboardInterrupt), signals_as_interrupts():
        work()
    assert not finished


def test_clean_up_after_an_interrupt_is_not_interrupted_again():
    cleaned = []

    def work():
        try:
            signal.raise_signal(signal.SIGINT)
        finally:
            time.sleep(4 * RETRY_SECONDS)
            cleaned.append(True)

    with pytest.raises(KeyboardInterrupt), signals_as_interrupts():
        work()
    assert cleaned
