"""The published checkpoints, downloaded and run by the command as a user would: `pytest -m published`.

All of them together are tens of gigabytes, and `-k` picks some. One that the hub refuses is skipped.
"""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from tests.listening import DATA, WHISPER
from tests.support import ROOT

pytestmark = pytest.mark.published

TEXT = "The old farmer cleaned the broken window before breakfast. The queen opened the wooden door on Monday."
MOST_WORD_ERRORS = 0.2  # three of the 17 words, since Whisper base makes mistakes of its own
CLONE = [f"input.ref_audio={DATA / 'recording.wav'}", "input.ref_text=His brother followed the silver clock."]
SPEECH = {
    "qwen3_tts_0.6b": [],
    "qwen3_tts_1.7b": [],
    "qwen3_tts_0.6b_base": CLONE,
    "qwen3_tts_1.7b_base": CLONE,
    "qwen3_tts_1.7b_design": ["input.instruct=A calm and clear voice."],
    "csm_1b": [],
    "orpheus_3b": [],
    "voxcpm2": [],
    "pocket_tts": [],
    "dia2_1b": ["pipeline=dialogue"],
    "dia2_2b": ["pipeline=dialogue"],
    "small_voice": [],  # its own weights are in the package, and its codec is the published Mimi
}
SONG = ["input.style=English, folk, acoustic guitar", "input.lyrics=[Verse]\nThe ferry leaves at seven"]
MUSIC = {
    "mrt2_small": ["pipeline=music", "input.prompt=slow solo piano", "max_frames=125"],
    "mrt2_base": ["pipeline=music", "input.prompt=slow solo piano", "max_frames=125"],
    "yue2_3b": ["pipeline=song", *SONG, "max_frames=250"],
}


def run(folder, *overrides):
    """Runs the command in a process of its own, since the tests keep the hub offline. It returns the run's record."""
    environment = os.environ | {"HF_HUB_OFFLINE": os.environ["HF_HUB_OFFLINE_BEFORE_TESTS"]}
    for name in ("TRITON_INTERPRET", "OMP_NUM_THREADS"):  # the tests set these for tiny models
        environment.pop(name, None)
    command = [sys.executable, ROOT / "run.py", *overrides, "logger=none", f"hydra.run.dir={folder}"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode and "could not be fetched" in process.stderr:
        pytest.skip(process.stderr.strip().splitlines()[-1])
    assert process.returncode == 0, process.stderr
    record = json.loads((folder / "result.json").read_text(encoding="utf-8"))
    assert record["weights"] == "checkpoint"
    return record


def evaluated(folder, *overrides):
    scoring = [f"task.asr={WHISPER}", "task.speaker_model=null", "task.divergence=false", "task.warmup=0"]
    return run(folder, "task=evaluate", *scoring, *overrides)["metrics"]


@pytest.mark.parametrize("model", SPEECH)
def test_a_speech_model_says_its_words_and_ends(tmp_path, model):
    text = f"[S1] {TEXT}" if model.startswith("dia2") else TEXT
    metrics = evaluated(tmp_path, *SPEECH[model], f"model={model}", f"input.text={text}")
    assert metrics["word_error_rate"] <= MOST_WORD_ERRORS
    assert metrics["cut_or_looped"] == 0


@pytest.mark.parametrize(
    "voice", [CLONE[:1], CLONE, ["input.instruct=A calm and clear voice."]], ids=["cloned", "continued", "designed"]
)
def test_voxcpm2_says_its_words_in_a_cloned_or_designed_voice(tmp_path, voice):
    metrics = evaluated(tmp_path, *voice, "model=voxcpm2", f"input.text={TEXT}")
    assert metrics["word_error_rate"] <= MOST_WORD_ERRORS
    assert metrics["cut_or_looped"] == 0


@pytest.mark.parametrize("variant", ["english", "english_18m_2026-10"])
def test_pocket_tts_says_its_words_in_a_cloned_voice(tmp_path, variant):
    """Its built-in voices need no access to the gated weights, and this does."""
    metrics = evaluated(tmp_path, "model=pocket_tts", f"model.variant={variant}", CLONE[0], f"input.text={TEXT}")
    assert (metrics["word_error_rate"] <= MOST_WORD_ERRORS, metrics["cut_or_looped"]) == (True, 0)


def test_orpheus_s_pretrained_checkpoint_makes_a_voice_s_sound(tmp_path):
    """It was tuned on no voice, and may not keep to its text."""
    checkpoint = ["model.checkpoint=canopylabs/orpheus-3b-0.1-pretrained", "model.speakers=[]"]
    run(tmp_path, "model=orpheus_3b", *checkpoint, f"input.text={TEXT}", "max_frames=60")
    assert_is_tonal(tmp_path / "audio.wav")


@pytest.mark.parametrize("model", MUSIC)
def test_a_music_model_makes_tones(tmp_path, model):
    run(tmp_path, *MUSIC[model], f"model={model}")
    assert_is_tonal(tmp_path / "audio.wav")


def test_the_language_model_answers(tmp_path):
    run(tmp_path, "pipeline=lm", "sampler=greedy", "input.text=What is the capital of France?", "max_frames=24")
    assert "Paris" in (tmp_path / "text.txt").read_text(encoding="utf-8")


def assert_is_tonal(path):
    """Speech and music are audible, and have their power in few frequencies. White noise has a flatness of 0.56."""
    audio, rate = soundfile.read(path, always_2d=True)
    mono = audio.mean(axis=1)
    assert len(mono) > rate
    assert np.sqrt(np.mean(mono**2)) > 0.005
    frames = mono[: len(mono) // 2048 * 2048].reshape(-1, 2048) * np.hanning(2048)
    below_8_khz = slice(1, 8000 * 2048 // rate)
    power = np.abs(np.fft.rfft(frames))[:, below_8_khz] ** 2 + 1e-12
    flatness = np.exp(np.log(power).mean(axis=1)) / power.mean(axis=1)
    assert np.average(flatness, weights=power.sum(axis=1)) < 0.1
