"""What an earlier release stored still opens."""

import json

import numpy as np

from stepgraph import Voice
from tests.music import QUICK as MUSIC
from tests.support import ROOT, TINY, TINY_BASE, TINY_CODEC, results

RELEASED = ROOT / "tests" / "data" / "released"
PLAIN = ["device=cpu", "logger=none", "sampler=greedy"]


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
    assert [new[key] for key in ("input_id", "weights_id")] == [old[key] for key in ("input_id", "weights_id")]
    status, output, _ = command("task=report", f"task.runs=[{RELEASED / 'run'},{RELEASED / 'sweep'},new]")
    page = next(tmp_path.rglob("report.html")).read_text(encoding="utf-8")
    assert (status, page.count("<audio"), output.count("failed") >= 2) == (0, 4, True)
