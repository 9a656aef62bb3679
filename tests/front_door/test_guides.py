"""The guides' commands, typed as they stand. The small voice, or a tiny checkpoint, stands in for the large models."""

import glob
import json
import re
import shlex
import shutil
from pathlib import Path

import av
import pytest
import soundfile

from stepgraph import Voice
from tests.guides import Reader
from tests.listening import WHISPER, fetch_trained_models, word_error_rate
from tests.support import DATA, TINY_BASE, TINY_CODEC, TINY_DESIGN, doc_blocks, results

PLAIN = ["device=cpu", "logger=none"]
SMALL_VOICE = ["model=small_voice", *PLAIN]
TINY = [f"codec.checkpoint={TINY_CODEC}", "cache.capacity=256", "max_frames=4"]
QUICK_BENCHMARK = ["task.repeats=1", "task.warmup=0", "max_frames=4"]
BAKER = "The baker sold seven candles on Monday."


@pytest.fixture
def follow(command):
    fetch_trained_models()
    return lambda page, extra=SMALL_VOICE, swaps=None: Reader(page, command, extra, swaps)


def assert_says(path, text):
    samples, rate = soundfile.read(path, dtype="float32")
    assert rate == 24000
    assert word_error_rate([text], [samples]) <= 0.25  # a book's own limit; Whisper often drops an opening "The"


def seconds_of(path):
    return soundfile.info(path).duration


def test_getting_started(follow):
    with follow("getting-started.md") as reader:
        reader.skip("output.path=hello.mp3")  # the next command is the same with the small voice
        assert "hello.mp3" in reader.run("model=small_voice")
    assert_says("hello.mp3", BAKER)


def test_speak_your_own_text(follow):
    with follow("guides/speak.md", swaps={"input.speaker=vivian": "input.speaker=1"}) as reader:
        reader.run("baker.wav")
        first_voice = Path("baker.wav").read_bytes()
        assert "speakers" in reader.run("task=info")
        reader.run("input.speaker=1")
        reader.run("note.mp3")
        reader.run("<break")
        reader.run("note.opus")
    assert Path("baker.wav").read_bytes() != first_voice
    assert_says("note.mp3", " ".join(Path("note.txt").read_text().split()))
    samples, rate = soundfile.read("pause.wav")
    assert (samples == 0).sum() >= rate
    assert seconds_of("note.opus") == pytest.approx(seconds_of("note.mp3") / 1.2, rel=0.05)


def test_clone_or_design_a_voice(follow):
    shutil.copy(DATA / "ref_short.wav", "ada.wav")
    base, design = f"model.checkpoint={TINY_BASE}", f"model.checkpoint={TINY_DESIGN}"
    with follow("guides/voices.md", [*PLAIN, *TINY]) as reader:
        reader.run("input.ref_audio=ada.wav", base)
        from_recording = Path("morning.wav").read_bytes()
        reader.run("task=voice", base)
        reader.run("input.voice=ada.safetensors", base)
        assert Path("morning.wav").read_bytes() == from_recording
        reader.run("input.instruct", design)
        reader.run("input.ref_audio=keeper.wav", base)
    assert Voice.load("ada.safetensors").text == "The harbour was quiet."
    assert Path("morning.wav").read_bytes() != from_recording


def test_make_an_audiobook(follow, tmp_path):
    with follow("guides/audiobook.md", swaps={"openai/whisper-small": WHISPER}) as reader:
        assert "The pilot found a paper map" in reader.run("task=info")
        reader.run("book.m4b")
        reader.run("input.chapters=2")
        reader.run("task.retake")
        reader.run("task.takes")
        reader.run("task.asr")
        reader.run("output.split=chapters")
        reader.run("experiment=acx")
    records = sorted(results(tmp_path).items(), key=lambda run: (run[0] / "result.json").stat().st_mtime_ns)
    whole, chapter, retaken, chosen, *_ = (record for _, record in records)
    assert [record["pieces_made"] for record in (chapter, retaken, chosen)] == [0, 2, 0]
    assert [piece["take"] for piece in chosen["pieces"][:3]] == [1, 1, 2]
    assert whole["pieces_made"] == len(whole["pieces"])
    with av.open("book.m4b") as book:
        assert (book.metadata["title"], len(book.chapters())) == ("Tides", 2)
    (first_chapter,) = re.findall(r"This writes `(tides/.*?)`", reader.text)
    assert Path(first_chapter).is_file()
    assert [soundfile.info(path).samplerate for path in Path("acx").glob("book-*.mp3")] == [44100, 44100]


def test_make_a_data_set(follow, monkeypatch, tmp_path):
    with follow("guides/data-set.md", swaps={"openai/whisper-small": WHISPER}) as reader:
        reader.run("task=batch")
        reader.run("task.asr")
    assert_says("data/files/a1.wav", BAKER)
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    names = {}
    exec(*doc_blocks("guides/data-set.md", "python"), names)
    assert list(names["rows"]["topic"]) == ["shops", "boats", "numbers"]
    assert "seven candles" in names["rows"]["transcript"][0]


def test_choose_a_strategy_with_a_sweep(follow, tmp_path, logged_out):
    with follow("guides/sweep.md", ["device=cpu"]) as reader:
        output = reader.run("-m task=benchmark", "model=small_voice", *QUICK_BENCHMARK)
        assert "winner" in reader.run("task=report")
        reader.skip("task=workspace")  # test_workspace.py runs it against a stand-in for W&B
        reader.run("experiment=first-sweep/winner.yaml", "logger=none")
        reader.run("profile=true", "model=small_voice", *QUICK_BENCHMARK, "logger=none", "hydra.run.dir=profiled")
        reader.skip("hydra/sweeper=optuna")  # test_sweeps.py runs a search, and a sweep through submitit
        reader.skip("hydra/launcher=slurm")
    assert len(results(tmp_path / "first-sweep")) == 4
    (upload,) = re.findall(r"^upload: wandb sync (.*)$", output, re.MULTILINE)
    uploaded = [path for pattern in shlex.split(upload) for path in glob.glob(pattern)]  # noqa: PTH207
    assert len(uploaded) == 5  # the jobs and the report
    assert {"report.html", "results.csv", "winner.yaml"} <= {path.name for path in Path("first-sweep").iterdir()}
    assert_says("baker.wav", BAKER)
    assert Path("profiled/trace.json").is_file()


def test_score_speech_by_its_words(follow, tmp_path):
    quick = [f"task.asr={WHISPER}", "task.warmup=0", "task.divergence=false"]
    with follow("guides/evaluate.md", [*SMALL_VOICE, *quick]) as reader:
        reader.skip("task=evaluate")  # the built-in set takes a minute on one core
        reader.run("task.prompts_file=prompts.txt")
        assert "winner" in reader.run("-m task=evaluate")
    rates = [record["metrics"]["word_error_rate"] for record in results(tmp_path).values()]
    assert (len(rates), max(rates) < 0.2) == (3, True)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_serve_speech(follow):
    shutil.copy(DATA / "ref_short.wav", "ada.wav")
    tiny_base = {"checkpoint": str(TINY_BASE)}
    settings = {"model": tiny_base, "codec": {"checkpoint": str(TINY_CODEC)}, "max_frames": 4}
    Path("tiny.yaml").write_text(f"# @package _global_\n{json.dumps(settings)}\n")
    swaps = {"fast:qwen3_tts_0.6b,clone:qwen3_tts_0.6b_base": "fast:small_voice,clone:tiny.yaml"}
    repeatable = [*PLAIN, "serve.front_ends=1", "sampler=greedy"]  # each request would take a fresh seed
    with follow("guides/serve.md", repeatable, swaps) as reader:
        reader.run("task=serve", "model=small_voice")
        reader.run("hello.mp3")
        assert '"1"' in reader.run("/v1/audio/voices")
        reader.skip("task=load")  # the small voice can't say its texts, and test_load.py runs it
        reader.run("serve.models")
        assert [model["id"] for model in json.loads(reader.run("/v1/models"))["data"]] == ["fast", "clone"]
        reader.run("fast.mp3")
        reader.run("audio_sample=@ada.wav")
        reader.run("ada.mp3")
        assert json.loads(reader.run("DELETE"))["deleted"]
    assert_says("hello.mp3", "The number is four two.")
    assert_says("fast.mp3", "The number is four two.")
    assert seconds_of("ada.mp3") > 0.1
