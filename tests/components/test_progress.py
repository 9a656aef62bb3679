"""Progress and numbers, as a user reads them."""

import io
import sys
from types import SimpleNamespace

import pytest

from stepgraph.components import progress
from stepgraph.components.progress import ProgressMeter
from stepgraph.components.wording import counted, duration


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_a_pipe_gets_a_line_now_and_then_whose_time_left_ignores_an_earlier_run_s_work(clock, capsys):
    with ProgressMeter("speaking", total=100, done=20) as shown:
        shown.set_place("chapter 2 of 3")
        for _ in range(7):
            clock.now += 10
            shown.advance(5)
    assert capsys.readouterr() == (
        "",
        "speaking: 35% done, about 2 min 10 s left, chapter 2 of 3\n"
        "speaking: 50% done, about 1 min 40 s left, chapter 2 of 3\n",
    )


def test_progress_waits_for_some_work_and_never_passes_its_total(clock, capsys):
    with ProgressMeter("encoding", total=10) as shown:
        clock.now += 60
        shown.advance(0)
        shown.advance(25)
    assert capsys.readouterr().err == "encoding: 100% done, about 0.0 s left\n"


def test_a_terminal_gets_a_bar_with_the_place_and_no_lines(clock, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    with ProgressMeter("speaking", total=100) as shown:
        clock.now += 60
        shown.set_place("chapter 2 of 3")
        shown.advance(50)
    assert "left, chapter 2 of 3" in sys.stderr.getvalue()
    assert "\n" not in sys.stderr.getvalue()


def test_a_noun_agrees_with_its_count():
    assert [counted(count, "row") for count in (0, 1, 1200)] == ["0 rows", "1 row", "1,200 rows"]


def test_a_duration_has_the_units_that_suit_it():
    assert list(map(duration, [3.64, 59.97, 245, 7830])) == ["3.6 s", "1 min 0 s", "4 min 5 s", "2 h 10 min"]
