"""What the terminal says during a run and at its end."""

import re

import pytest

from stepgraph import StepgraphError
from stepgraph.components import progress
from stepgraph.pipelines.tasks import outputs
from tests.books import TINY_TALKER
from tests.support import QUICK, results

SPEAK = [*TINY_TALKER, *QUICK]
FIGURES = {"speed", "latency", "footprint"}


def lines_of(output):
    """Return the first line under each label, in order."""
    return {line[:11].strip(): line[11:] for line in output.splitlines() if line[:11].strip()}


def test_a_run_leads_with_the_file_that_was_asked_for_its_length_and_the_time_taken(command, tmp_path):
    status, output, _ = command(*SPEAK, "input.text=Hi.", "output.path=hi.mp3")
    ((folder, result),) = results(tmp_path).items()
    lines = lines_of(output)
    assert (status, list(lines)) == (0, ["audio", "length", "time", "model", "engine", "original", "details"])
    assert (lines["audio"], lines["details"]) == ("hi.mp3", str(folder / "result.json"))
    assert lines["length"] == f"{result['audio_seconds']:.1f} s, stopped at max_frames"
    assert re.fullmatch(r"[\d.]+ s, of which [\d.]+ s was start-up; generated at [\d.,]+x real time", lines["time"])
    assert result["metrics"]["ms_per_frame_p99"] > 0


@pytest.mark.parametrize("measuring", [["task=benchmark", "task.repeats=1", "task.divergence=false"], ["profile=true"]])
def test_a_run_that_measures_shows_its_figures(command, measuring):
    status, output, _ = command(*SPEAK, *measuring)
    assert (status, FIGURES - set(lines_of(output))) == (0, set())


def test_the_run_s_own_sound_is_named_if_the_file_that_was_asked_for_fails(command, tmp_path, monkeypatch):
    def fail(*arguments):
        raise StepgraphError("The disk is full.")

    monkeypatch.setattr(outputs, "export", fail)
    status, output, errors = command(*SPEAK, "output.path=hi.mp3")
    (folder,) = results(tmp_path)
    assert (status, lines_of(output)["audio"], "The disk is full." in errors) == (1, str(folder / "audio.wav"), True)


def test_a_book_tells_a_pipe_its_chapter_and_counts_its_chapters(command, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    (tmp_path / "book.md").write_text("# One\n\nThe ferry left.\n\n# Two\n\nIt came back.\n")
    book = [*TINY_TALKER, "input.text_file=book.md", "task.attempts=1", "batch.rows=1"]
    status, output, errors = command(*book)
    chapters = re.findall(r"^speaking: \d+% done, about .* left, chapter (\d) of 2$", errors, re.MULTILINE)
    assert (status, chapters[0], chapters[-1], "\r" in errors) == (0, "1", "2", False)
    assert (output.startswith("audio"), ", 2 chapters," in lines_of(output)["length"]) == (True, True)
    assert "stored" in lines_of(output)
    assert ", 1 chapter," in lines_of(command(*book, "input.chapters=2")[1])["length"]
