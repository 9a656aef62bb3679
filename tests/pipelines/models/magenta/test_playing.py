"""The command with music. The sound device and the MIDI port are fakes."""

import json
import shlex
import signal
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from stepgraph import AutoKernels
from stepgraph.cli.job import CommandJob
from stepgraph.components.audio import wav
from stepgraph.pipelines.tasks import lengths
from tests import support
from tests.music import QUICK
from tests.support import NeverLoads, results

mido = pytest.importorskip("mido")


class PortAudioError(Exception):
    pass


@pytest.fixture
def studio(monkeypatch):
    """`on_write` has what is to happen as each chunk is played, by its number."""
    studio = SimpleNamespace(played=[], on_write={}, closed=[])

    def output_stream(*, samplerate, channels, device, **_):
        if device not in (None, "Loud", 3):
            raise ValueError(f"No output device matching {device!r}")
        studio.format = samplerate, channels
        return SimpleNamespace(start=int, stop=int, write=write, close=lambda: studio.closed.append("speaker"))

    def write(audio):
        studio.played.append(audio)
        return studio.on_write.get(len(studio.played), bool)()

    def open_input(name, callback):
        studio.send = lambda kind, **fields: callback(mido.Message(kind, **fields))
        return SimpleNamespace(close=lambda: studio.closed.append(name))

    devices = [{"name": "Loudspeaker", "max_output_channels": 2}]
    fake = SimpleNamespace(OutputStream=output_stream, PortAudioError=PortAudioError, query_devices=lambda: devices)
    monkeypatch.setitem(sys.modules, "sounddevice", fake)
    monkeypatch.setattr(mido, "get_input_names", lambda: ["Keys 1", "Pads 1"])
    monkeypatch.setattr(mido, "open_input", open_input)
    return studio


def test_a_live_take_plays_until_ctrl_c_and_its_schedule_replays_it(command, studio, tmp_path, monkeypatch):
    monkeypatch.setattr(lengths, "ENDLESS_SECONDS", 2 / 25)
    monkeypatch.setattr(wav, "MOST_BYTES", 10_000)  # as if past 4 GB
    studio.on_write = {
        1: lambda: studio.send("control_change", control=64, value=99) or studio.send("note_on", note=60),
        4: lambda: studio.send("note_off", note=60),
        5: lambda: True,  # the device ran dry
        7: lambda: studio.send("control_change", control=64, value=0),
        12: lambda: signal.raise_signal(signal.SIGINT),
    }
    live = ["task=play", "task.midi_port=keys", "task.device=Loud", "hydra.run.dir=live"]
    status, output, errors = command(*QUICK, *live, "seed=4", "guidance.notes=1", "input.other_notes=silent")
    assert (status, studio.format, sorted(studio.closed)) == (0, (48000, 2), ["Keys 1", "speaker"])
    assert "had to wait for sound 1 time," in errors
    sound = soundfile.read(tmp_path / "live" / "audio.wav")[0]
    np.testing.assert_allclose(sound, np.concatenate(studio.played), atol=1e-4)
    assert (sound.shape, soundfile.info(tmp_path / "live" / "audio.wav").format) == ((12 * 1920, 2), "RF64")
    _, struck, released = json.loads((tmp_path / "live" / "schedule.json").read_text())["schedule"]
    assert (struck["notes"], struck["frame"] <= 3, released["notes"], 7 <= released["frame"] <= 9) == (
        [60],
        True,
        [],
        True,
    )

    (replay,) = (line for line in output.splitlines() if line.startswith("replay"))
    assert command(*shlex.split(replay)[2:], "hydra.run.dir=again")[0] == 0
    assert (tmp_path / "again" / "audio.wav").read_bytes() == (tmp_path / "live" / "audio.wav").read_bytes()


def test_a_device_that_goes_away_ends_the_take_and_keeps_it(command, studio, tmp_path):
    def unplug():
        raise PortAudioError("Device unavailable")

    studio.on_write = {3: unplug}
    _, _, errors = command(*QUICK, "task=play", "task.device=3")
    assert ([result["frames"] for result in results(tmp_path).values()], "Device unavailable" in errors) == ([3], True)


def test_speech_can_be_played_too(command, studio):
    assert command(*support.QUICK, "task=play")[0] == 0
    assert (studio.format, sum(map(len, studio.played))) == ((24000, 1), 3 * 1920)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["task=play", "task.device=Head, phones"], "choose among: Loudspeaker"),
        (["task=play", "task.midi_port=1"], "matches 2 ports. Choose one of: Keys 1, Pads 1"),
        (['input.schedule=[{"frame":1}]'], "Leave its keys bare"),
        (["input.notes=[60,200]"], "input.notes[1] is 200"),
        (["input.text=Hi"], "input.text"),
    ],
)
def test_bad_input_gets_one_message_before_anything_is_loaded(command, studio, monkeypatch, arguments, message):
    monkeypatch.setattr(AutoKernels, "select", NeverLoads.select)
    status, _, errors = command(*QUICK, *arguments)
    assert (status, errors.count("error: "), message in errors) == (1, 1, True)


def test_playing_without_its_package_says_how_to_get_it(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "sounddevice", None)
    assert "pip install sounddevice" in command(*QUICK, "task=play")[2]


def test_the_command_makes_its_default_length_and_the_silent_frame_is_not_first_audio(command, tmp_path, monkeypatch):
    assert lengths.ENDLESS_SECONDS == 10
    monkeypatch.setattr(lengths, "ENDLESS_SECONDS", 3 / 25)
    command(*QUICK, "hydra.run.dir=a", "output.path=a.mp3")
    command(*QUICK, "hydra.run.dir=b", "max_frames=1")
    three, one = results(tmp_path).values()
    assert (three["frames"], soundfile.info(tmp_path / "a.mp3").channels, one["metrics"]["first_audio_ms"]) == (
        3,
        2,
        None,
    )
    assert three["metrics"]["first_audio_ms"] > np.load(tmp_path / "a" / "frame_ms.npy")[:2].sum()


@pytest.mark.parametrize("sweep", [[], ["-m", "seed=1"]])
def test_text_inside_lists_stays_text(command, monkeypatch, sweep):
    seen = []
    monkeypatch.setattr(CommandJob, "run", lambda job: seen.append(job.config["input"]))
    schedule = """input.schedule=[{frame:1,prompt:"${5}, it's",notes:null,flush:true},{frame:2,prompt:'???'}]"""
    command(
        *sweep, *QUICK, schedule, "input.blend=[{text:${oc.env:HOME},weight:0.5},{text:'null'}]", "input.prompt=a, b"
    )
    assert seen[0]["schedule"] == [
        {"frame": 1, "prompt": "${5}, it's", "notes": None, "flush": True},
        {"frame": 2, "prompt": "???"},
    ]
    assert (seen[0]["blend"], seen[0]["prompt"]) == (
        [{"text": "${oc.env:HOME}", "weight": 0.5}, {"text": "null"}],
        "a, b",
    )
