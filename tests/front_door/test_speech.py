"""The command with voices, long text, other formats and Ctrl-C."""

import errno
import shutil
import signal
import subprocess
import sys
import textwrap
import wave

import numpy as np
import pytest
import soundfile

from stepgraph.components.audio.wav import WavFile
from stepgraph.pipelines.tasks.writer import OutputWriter
from tests.support import CASES, DATA, QUICK, ROOT, TINY_BASE, TINY_CODEC, TINY_DESIGN, case_output, results

BASE = [*QUICK, f"model.checkpoint={TINY_BASE}", f"codec.checkpoint={TINY_CODEC}"]
ENDS_SOON = ["max_frames=null", "cache.capacity=512", "sampler._target_=tests.support.EndsSoon"]
CHAPTER = " ".join(f"The well-known boat number {n} came in late." for n in range(25))


def test_a_voice_is_saved_once_and_used_by_its_path_and_its_words_stay_out_of_the_record(command, tmp_path):
    case = CASES["clone_long_reference"]["request"]
    shutil.copy(DATA / case["ref_audio"], tmp_path / "it's ${5}, me.wav")
    (tmp_path / "said.txt").write_bytes(textwrap.fill(case["ref_text"], 20).encode("utf-16"))
    reference = ["input.ref_audio=it's ${5}, me.wav", "input.ref_text_file=said.txt", "input.ref_pad_seconds=0"]
    status, output, _ = command(*BASE, "task=voice", *reference, "output.path=voices/ada, 1.safetensors")
    assert (status, "ada, 1.safetensors" in output) == (0, True)
    speak = [*BASE, "sampler=greedy", "max_frames=null", f"input.text={case['text']}", "input.language=en"]
    assert command(*speak, "input.voice=voices/ada, 1.safetensors")[0] == 0
    assert command(*speak, reference[0], reference[2], f"input.ref_text={case['ref_text']}")[0] == 0
    assert len(results(tmp_path)) == 2
    for folder in results(tmp_path):
        np.testing.assert_array_equal(np.load(folder / "codes.npy"), case_output("clone_long_reference")[0])
        assert not any(word in (folder / "result.json").read_text() for word in ("harbour", "ada, 1", "me.wav"))


def test_voice_design_has_a_demo(command):
    assert command(*BASE, f"model.checkpoint={TINY_DESIGN}")[0] == 0


def test_a_chapter_takes_a_row_a_piece_and_sounds_the_same_however_its_file_was_saved(command, tmp_path):
    lines = [*textwrap.wrap(CHAPTER[:424], 60), "", "", *textwrap.wrap(CHAPTER[424:], 45)]
    (tmp_path / "chapter.txt").write_bytes("\r\n".join(lines).encode("utf-16"))
    status, output, errors = command(*QUICK, *ENDS_SOON, "input.text_file=chapter.txt", "hydra.run.dir=file")
    assert (status, errors, "3 pieces" in output) == (0, "", True)
    command(*QUICK, *ENDS_SOON, f"input.text={CHAPTER}", "hydra.run.dir=typed", "batch.rows=1")
    from_file, typed = results(tmp_path).values()
    assert (from_file["settings"]["batch.rows"], typed["settings"]["batch.rows"]) == (3, 1)
    assert from_file["pieces"] == typed["pieces"]
    np.testing.assert_array_equal(*(np.load(tmp_path / name / "codes.npy") for name in ("file", "typed")))
    assert soundfile.info(tmp_path / "file" / "audio.wav").frames == 1920 * sum(p["frames"] for p in typed["pieces"])


def test_a_benchmark_of_a_chapter_sends_it_alone(command, tmp_path):
    arguments = ["task=benchmark", "task.repeats=1", "task.warmup=0", "cache.capacity=512", "max_frames=12"]
    assert command(*QUICK, *arguments, f"input.text={CHAPTER}")[0] == 0
    (result,) = results(tmp_path).values()
    assert (result["rows"], result["frames"], len(result["pieces"]), result["metrics"]["times_floor"]) == (
        1,
        12,
        3,
        None,
    )
    assert result["metrics"]["top1_agreement"] == 1


def test_the_sound_goes_to_a_path_at_a_rate_and_each_job_of_a_sweep_keeps_its_own(command, tmp_path):
    assert command(*QUICK, "output.path=calls/hold, please.opus", "output.sample_rate=8000")[0] == 0
    ((folder, result),) = results(tmp_path).items()
    for path in (tmp_path / "calls" / "hold, please.opus", folder / "audio.wav"):
        assert (soundfile.info(path).samplerate, soundfile.info(path).frames) == (8000, 3 * 640)
    assert (result["sample_rate"], result["audio_seconds"]) == (8000, 0.24)
    assert command("-m", *QUICK, "seed=1,2", "output.path=take.mp3")[0] == 0
    assert sorted(path.parent.name for path in tmp_path.rglob("take.mp3")) == ["0", "1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["output.path=a.wma"], ".flac, .mp3, .opus"),
        (["output.path=a.opus", "output.sample_rate=44100"], "no rate of 44100 Hz"),
        (["output.path=me.wav/a.wav"], "Can't write me.wav/a.wav"),
        (["+output.volume=2"], "output.volume is not a setting"),
        ([*BASE, "input.text=Hi", "input.ref_audio=me.wav", "output.path=./me.wav"], "same file as input.ref_audio"),
        ([*BASE, "input.ref_audio=me.wav"], "nothing to say"),
        (BASE, "no voice of its own"),
        ([*BASE, "task=voice"], "needs a recording"),
        ([*BASE, "task=voice", "input.ref_audio=me.wav", "input.text=Hi"], "only prepares"),
        ([*BASE, "task=voice", "input.ref_audio=me.wav", "output.path=a.wav"], "End it in .safetensors"),
        (["task=voice", "input.ref_audio=me.wav"], "can't clone"),
    ],
)
def test_bad_input_gets_one_message_and_costs_no_file(command, tmp_path, arguments, message):
    shutil.copy(DATA / "ref_short.wav", tmp_path / "me.wav")
    status, output, errors = command(*QUICK, *arguments)
    assert (status, output, errors.count("error: "), results(tmp_path)) == (1, "", 1, {})
    assert message in errors
    assert (tmp_path / "me.wav").read_bytes() == (DATA / "ref_short.wav").read_bytes()


needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
LONG = [*QUICK, "graph=eager", "min_frames=90", "max_frames=90"]


@pytest.fixture
def stop_with(tmp_path, monkeypatch):
    """Send these signals while the eighth frame is written."""
    add = OutputWriter.add

    def patch(*names):
        def interrupted(writer, chunk):
            add(writer, chunk)
            if len(chunk.codes) == 4:
                assert sum(draft.stat().st_size for draft in tmp_path.rglob(".audio*")) > 1920  # written as it goes
                for name in names:
                    signal.raise_signal(getattr(signal, name))

        monkeypatch.setattr(OutputWriter, "add", interrupted)

    return patch


@needs_signals
@pytest.mark.parametrize("names", [["SIGINT"], ["SIGTERM"], ["SIGHUP", "SIGHUP"]])
def test_an_interrupt_keeps_the_sound_so_far_and_ends_a_sweep(command, tmp_path, stop_with, names):
    stop_with(*names)
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    status, _, _ = command("-m", *LONG, "seed=1,2", "output.path=a.flac")
    assert signal.signal(signal.SIGHUP, before) is signal.SIG_DFL
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    ((folder, result),) = results(tmp_path).items()
    assert (status, result["finish_reason"]) == (130, "cancelled")
    assert result["frames"] == len(np.load(folder / "codes.npy")) == 8
    with wave.open(str(folder / "audio.wav")) as file:
        assert file.getnframes() == soundfile.info(folder / "a.partial.flac").frames == 8 * 1920


@needs_signals
def test_an_interrupted_rerun_replaces_nothing_and_a_second_interrupt_loses_nothing(command, tmp_path, stop_with):
    def files():
        return {path: path.read_bytes() for path in tmp_path.glob("**/*.*") if ".hydra" not in path.parts}

    places = ["hydra.run.dir=run", "output.path=a.flac"]
    command(*QUICK, *places)
    finished = files()
    stop_with("SIGINT")
    status, output, _ = command(*LONG, *places)
    assert (status, "audio.partial.wav" in output, "a.partial.flac" in output) == (130, True, True)
    stop_with("SIGINT", "SIGINT")
    assert command(*LONG, *places)[0] == command(*LONG, "hydra.run.dir=new")[0] == 130
    assert files().items() > finished.items()
    for name in ("run/audio.partial.wav", "a.partial.flac", "run/audio.partial-2.wav", "new/audio.partial.wav"):
        assert soundfile.info(tmp_path / name).frames == 8 * 1920
    assert not list(tmp_path.rglob("*.draft"))


@needs_signals
@pytest.mark.parametrize("module", ["hydra", "numpy._core"])
def test_an_interrupt_during_imports_prints_no_traceback(tmp_path, module):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
class Finder:
    def find_spec(name, *_):
        if name == {module!r}:
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Finder)
from stepgraph.cli.main import main
main()"""
    line = [sys.executable, "-c", script, *QUICK, f"hydra.run.dir={tmp_path}"]
    run = subprocess.run(line, cwd=ROOT, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (130, "interrupted\n")


def test_a_disk_that_fills_in_mid_speech_leaves_the_earlier_run(command, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def files():
        return {
            path.name: path.read_bytes() for path in (tmp_path / "run").iterdir() if path.suffix not in ("", ".log")
        }

    command(*QUICK, "hydra.run.dir=run")
    before = files()
    monkeypatch.setattr(WavFile, "write", full)
    status, _, errors = command(*QUICK, "hydra.run.dir=run", "seed=1")
    assert (status, "No space left" in errors, files()) == (1, True, before)
