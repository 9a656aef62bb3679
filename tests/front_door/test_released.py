"""What an earlier release stored still opens."""

import json
import shutil

import numpy as np
import pytest
import soundfile

from stepgraph import Voice
from stepgraph.components.tracking.utterances import read_utterances
from stepgraph.pipelines.speech.prompted_pieces import PromptedPieces
from tests.books import lines_of, pretend_to_hear, result_in
from tests.listening import fetch_tiny_whisper, fetch_trained_models, word_error_rate
from tests.music import QUICK as MUSIC
from tests.support import ROOT, TINY, TINY_BASE, TINY_CODEC, results

RELEASED = ROOT / "tests" / "data" / "released"
PLAIN = ["device=cpu", "logger=none", "sampler=greedy"]
RYAN = [*PLAIN, f"model.checkpoint={TINY}", "input.speaker=ryan"]


def test_a_voice_gives_the_codes_that_it_gave_and_is_saved_in_its_own_format(command, tmp_path):
    model = [f"model.checkpoint={TINY_BASE}", f"codec.checkpoint={TINY_CODEC}", "min_frames=6", "max_frames=6"]
    request = [f"input.voice={RELEASED / 'voice.safetensors'}", "input.text=The last train has gone."]
    assert command(*PLAIN, *model, *request)[0] == 0
    (folder,) = results(tmp_path)
    np.testing.assert_array_equal(np.load(folder / "codes.npy"), np.load(RELEASED / "run" / "codes.npy"))
    Voice.load(RELEASED / "voice.safetensors").save(tmp_path / "again.safetensors")
    assert b'"format_version":"1"' in (tmp_path / "again.safetensors").read_bytes()


def test_a_schedule_replays_its_music(command, tmp_path):
    schedule = f"input.schedule_file={RELEASED / 'music' / 'schedule.json'}"
    assert command(*MUSIC, "sampler=greedy", "max_frames=5", schedule)[0] == 0
    (folder,) = results(tmp_path)
    np.testing.assert_array_equal(np.load(folder / "codes.npy"), np.load(RELEASED / "music" / "codes.npy"))


def test_runs_and_failures_are_reported_beside_a_new_run_of_the_same_work(command, tmp_path):
    old = json.loads((RELEASED / "sweep" / "0" / "result.json").read_text())
    same = [override for override in old["overrides"] if not override.startswith("model.checkpoint")]
    assert command(*same, f"model.checkpoint={TINY}", "hydra.run.dir=new")[0] == 0
    new = results(tmp_path)[tmp_path / "new"]
    assert (new["released_input_id"], new["weights_id"]) == (old["input_id"], old["weights_id"])
    status, output, _ = command("task=report", f"task.runs=[{RELEASED / 'run'},{RELEASED / 'sweep'},new]")
    page = next(tmp_path.rglob("report.html")).read_text(encoding="utf-8")
    assert (status, page.count("<audio"), output.count("failed") >= 2) == (0, 4, True)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The test's folder gets what commit 6300e5d stored. The list gets the text of each piece that is spoken."""
    shutil.copytree(RELEASED / "6300e5d", tmp_path, dirs_exist_ok=True)
    spoken = []
    begin = PromptedPieces.begin
    monkeypatch.setattr(PromptedPieces, "begin", lambda *given: spoken.append(given[1].text) or begin(*given))
    return spoken


def test_a_book_resumes_with_no_piece_made_again_and_keeps_its_sound(command, tmp_path, stored):
    line = [*RYAN, "input.text_file=book.md", "min_frames=15", "max_frames=15", "hydra.run.dir=book"]
    before = {name: (tmp_path / "book" / name).read_bytes() for name in ("audio.wav", "codes.npy", "speech.srt")}
    old = result_in(tmp_path / "book")
    for more in ([], ["task.prune=true"], []):
        assert command(*line, *more)[0] == 0
        assert {name: (tmp_path / "book" / name).read_bytes() for name in before} == before
    new = result_in(tmp_path / "book")
    assert (stored, new["pieces_made"], len(list(tmp_path.glob("book/pieces/*.npz")))) == ([], 0, 5)
    assert new["released_input_id"] == old["input_id"]


def test_a_data_set_resumes_with_no_row_made_again_and_then_takes_a_change(command, tmp_path, stored):
    line = [*RYAN, "task=batch", "task.requests_file=rows.csv", "task.output_dir=data", "min_frames=4", "max_frames=4"]
    before = lines_of(tmp_path / "data" / "metadata.jsonl")
    for _ in range(2):
        assert command(*line)[0] == 0
    after = lines_of(tmp_path / "data" / "metadata.jsonl")
    assert (stored, after) == ([], [row | {"speaker": "ryan", "checkpoint": TINY.name} for row in before])
    (tmp_path / "rows.csv").write_text("id,text\na,The last train has gone.\nb,Then we run.")
    assert (command(*line)[0], stored) == (0, ["Then we run."])


def test_what_was_stored_with_no_whisper_is_listened_to_and_not_made_again(command, tmp_path, stored, monkeypatch):
    clips = pretend_to_hear(monkeypatch, lambda: "")
    book = ["input.text_file=book.md", "min_frames=15", "max_frames=15", "hydra.run.dir=book"]
    rows = ["task=batch", "task.requests_file=rows.csv", "task.output_dir=data", "min_frames=4", "max_frames=4"]
    assert [command(*RYAN, *line, "task.asr=any")[0] for line in (book, rows)] == [0, 0]
    assert (stored, len(clips)) == ([], 7)


def test_a_voice_of_version_2_speaks_and_an_evaluation_races_a_new_one_and_runs_its_winner(command, tmp_path, stored):
    fetch_trained_models()
    fetch_tiny_whisper()  # the stored evaluation names it
    assert Voice.load(tmp_path / "voice.safetensors").speaker == "1"
    text = "The queen opened the wooden door."
    winner = ["experiment=evaluation/winner.yaml", "device=cpu", "logger=none"]
    assert command(*winner, "input.voice=voice.safetensors", f"input.text={text}", "hydra.run.dir=said")[0] == 0
    assert result_in(tmp_path / "said")["cache"] == "flash"
    assert word_error_rate([text], [soundfile.read(tmp_path / "said" / "audio.wav", dtype="float32")[0]]) <= 0.2

    old = result_in(tmp_path / "evaluation" / "0")
    assert command(*old["overrides"], "hydra.run.dir=new")[0] == 0
    assert result_in(tmp_path / "new")["released_input_id"] == old["input_id"]
    assert command("task=report", "task.runs=[evaluation,new]", "hydra.run.dir=report")[0] == 0
    page = (tmp_path / "report" / "report.html").read_text(encoding="utf-8")
    (said,) = read_utterances(tmp_path / "evaluation" / "0" / "utterances.json")
    assert (page.count("<audio"), said.transcript.strip() in page) == (2 * 3, True)  # a run and its sentence
