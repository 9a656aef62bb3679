"""Quality in sweeps. The small voice's tests download Mimi and Whisper base once, and are skipped if they can't."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from stepgraph import GenerationError, Qwen3TTS
from stepgraph.components.audio.speaker_verifier import SpeakerVerifier
from stepgraph.components.errors import CheckpointError
from stepgraph.components.text.word_errors import language_by_script, word_errors
from stepgraph.components.tracking.utterances import read_utterances
from stepgraph.pipelines.speech import proofreader
from stepgraph.pipelines.speech.prompted_pieces import PromptedPieces
from stepgraph.pipelines.tasks import evaluate
from stepgraph.pipelines.tasks.intervals import with_interval
from stepgraph.pipelines.tasks.objective import objective_of
from stepgraph.pipelines.tasks.offline import standards
from tests.books import TINY_TALKER
from tests.listening import SENTENCES, WHISPER, fetch_trained_models
from tests.support import DATA, QUICK, TINY_BASE, TINY_CODEC, results

BROKEN_FIRST = ["-m", "model=small_voice", "cache=windowed,static", "cache.window=8", "cache.pin_prompt=false"]
ONCE = ["task.warmup=0", "task.repeats=1", "hydra.sweep.dir=sweep"]


@pytest.mark.parametrize(
    ("text", "transcript", "language", "expected"),
    [
        ("Dr. Hale paid 47 dollars, didn't he?", " doctor hale paid $47 did not he", "en", (0, 7)),
        ("The boat left.", "the goat left early", "en", (2, 3)),
        ("The boat left.", "", "en", (3, 3)),
        ("Hmm.", "Hmm!", "en", (0, 1)),
        ("Schön, danke!", "schön danke", "de", (0, 2)),
        ("天还没亮。", "天 还没量", "zh", (1, 4)),
    ],
)
def test_errors_are_counted_after_whispers_normaliser(text, transcript, language, expected):
    assert word_errors(text, transcript, language, {}) == expected


def test_japanese_is_told_from_chinese():
    assert list(map(language_by_script, ["天気です", "天气", "We say 天."])) == ["ja", "zh", None]


def test_an_interval_is_about_two_standard_errors_each_way():
    low, rate, high = sorted(with_interval("rate", [0, 2] * 200, [10] * 400).values())
    assert (rate, rate - low, high - rate) == pytest.approx((0.1, 0.0098, 0.0098), abs=0.0015)


def test_the_objective_is_the_words_or_else_the_time_weighed_by_divergence():
    metrics = {"word_error_rate": None, "ms_per_frame": 8, "kl_divergence": 0.005}
    record = {"metrics": metrics, "rows": 2, "settings": {"task.tolerance": 0.01}}
    assert (objective_of(record, None), objective_of(record, ["ms_per_frame", "kl_divergence"])) == (4, [8, 0.005])
    assert objective_of(record | {"metrics": metrics | {"kl_divergence": 0.1}}, None) == 40
    assert objective_of(record | {"metrics": metrics | {"word_error_rate": 0.0}}, None) == 0


@pytest.mark.parametrize("task", ["evaluate", "benchmark"])
def test_a_window_that_forgets_its_text_is_shown_as_broken_and_does_not_win(command, tmp_path, device, task):
    fetch_trained_models()
    (tmp_path / "prompts.txt").write_text("\n".join(SENTENCES[:2]))
    evaluation = [f"task.asr={WHISPER}", "task.prompts_file=prompts.txt", "task.divergence=false"]
    own, key = (evaluation, "word_error_rate") if task == "evaluate" else (["max_frames=24"], "kl_divergence")
    status, output, errors = command(*BROKEN_FIRST, f"task={task}", *own, *ONCE, f"device={device}", "logger=none")
    assert status == 0, errors
    with (tmp_path / "sweep" / "results.csv").open(encoding="utf-8") as file:
        table = {row["cache"]: row for row in csv.DictReader(file)}
    assert (table["static"]["notes"], table["static"]["tokens"]) == ("winner", "baseline")
    assert table["windowed"]["notes"].endswith("worse")
    assert float(table["static"][key]) < float(table["windowed"][key]) / 4
    winner = f"experiment={tmp_path / 'sweep' / 'winner.yaml'}"
    assert (winner in output, "SmallVoice" in command(winner, "--cfg", "job")[1]) == (True, True)


@pytest.fixture(scope="module")
def verifier(tmp_path_factory):
    """A speaker-verification model with random weights."""
    from transformers import Wav2Vec2FeatureExtractor, WavLMConfig, WavLMForXVector

    folder, sizes = tmp_path_factory.mktemp("verifier"), {"hidden_size": 16, "intermediate_size": 16}
    config = WavLMConfig(**sizes, num_hidden_layers=1, num_attention_heads=2, conv_dim=[8] * 7, tdnn_dim=[16] * 5)
    torch.manual_seed(0)
    model = WavLMForXVector(config)
    model.save_pretrained(folder)
    model.wavlm.save_pretrained(folder / "headless")
    for place in (folder, folder / "headless"):
        Wav2Vec2FeatureExtractor().save_pretrained(place)
    return folder


def test_a_clip_is_most_like_itself_and_a_model_with_no_head_is_refused(verifier, device):
    one, other = np.sin(np.arange(900, dtype=np.float32)), np.random.default_rng(0).normal(size=20000)
    judge = SpeakerVerifier("key", str(verifier), device)
    assert judge.similarity(one, other) < judge.similarity(one, one) == pytest.approx(1, abs=1e-5)
    with pytest.raises(CheckpointError, match="no trained head"):
        SpeakerVerifier("key", str(verifier / "headless"), device)


class HearsOneThing:
    clips_at_once = 4

    def __init__(self, *_):
        self.spellings = {}

    def code_of(self, language):
        return "en"

    def transcribe(self, clips, language):
        return ["Go home, marker." if len(clip) else "" for clip in clips]


@pytest.mark.parametrize("uploads", [False, True])
def test_a_meta_lst_of_clones_counts_failures_as_wrong_and_reaches_wandb_only_if_asked(
    command, logged_out, tmp_path, monkeypatch, verifier, uploads
):
    def nan_in_one(writer, piece, take, begin=PromptedPieces.begin):
        if piece.text == "Stay here.":
            raise GenerationError("The model produced NaN.")
        return begin(writer, piece, take)

    monkeypatch.setattr(PromptedPieces, "begin", nan_in_one)
    monkeypatch.setattr(evaluate, "find_whisper", lambda *_: None)
    monkeypatch.setattr(proofreader, "Whisper", HearsOneThing)
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "staged" / "wandb"))
    (tmp_path / "set").mkdir()
    shutil.copy(DATA / "ref_short.wav", tmp_path / "set" / "a.wav")
    rows = ["a.wav|Go home, marker.", "a.wav|Stay here.", "lost.wav|Come in now.", "a.wav|Go out, marker."]
    (tmp_path / "set" / "meta.lst").write_text("\n".join(f"name|Good morning.|{row}" for row in rows))
    model = [f"model.checkpoint={TINY_BASE}", f"codec.checkpoint={TINY_CODEC}", "graph=eager", "min_frames=3"]
    task = [
        "task=evaluate",
        "task.prompts_file=set/meta.lst",
        f"task.speaker_model={verifier}",
        "task.divergence=false",
    ]
    logger = ["logger=wandb", *["logger.upload_content=true"] * uploads]
    status, _, errors = command("-m", *QUICK, *model, *task, *ONCE, *logger, "batch.rows=2")
    logged_out.teardown()
    assert (status, "2 prompts failed" in errors) == (0, True), errors

    ((folder, result),) = results(tmp_path).items()
    said, metrics = read_utterances(folder / "utterances.json"), result["metrics"]
    assert [(each.errors, each.words, each.start) for each in said] == [(0, 3, 0), (2, 2, 0), (3, 3, 0), (1, 3, 0.24)]
    assert [each.speaker_similarity == 0 for each in said] == [False, True, True, False]
    assert metrics["speaker_similarity"] == pytest.approx(np.mean([each.speaker_similarity for each in said]), abs=1e-5)
    assert [metrics[key] for key in ("word_error_rate", "failed_requests", "cut_or_looped")] == [0.545455, 0.5, 0.5]
    assert metrics["seed_tts_word_error_rate"] == pytest.approx((0 + 1 + 1 + 1 / 3) / 4, abs=1e-5)
    assert soundfile.info(folder / "audio.wav").duration == result["audio_seconds"] == 0.48
    assert "marker" not in json.dumps(result)
    assert "Go out, marker." in (tmp_path / "sweep" / "report.html").read_text(encoding="utf-8")

    sent = [path for path in tmp_path.glob("**/wandb/**/*") if path.is_file()]
    tables = {path.name.partition("_")[0] for path in sent if path.name.endswith(".table.json")}
    assert tables == {"worst", "runs", "word", "speaker"}
    assert any(b"marker" in path.read_bytes() for path in sent) == uploads
    assert any(path.read_bytes().startswith(b"RIFF") for path in sent) == uploads


def test_only_speech_is_evaluated_and_whisper_is_found_before_the_run(command, tmp_path):
    assert "task=evaluate is for speech" in command("task=evaluate", "pipeline=lm", "model.weights=random")[2]
    assert "task.asr" in command(*QUICK, "task=evaluate", "task.asr=./nowhere")[2]
    assert not list(tmp_path.rglob("*.wav"))


@pytest.mark.parametrize("task", [["task=evaluate", "task.divergence=false", "task.warmup=0"], ["task=generate"]])
@pytest.mark.parametrize(("typed", "is_normalized"), [("null", True), ("false", False)])
def test_words_are_judged_as_spelled_out_if_the_model_does_that_by_default(
    command, monkeypatch, task, typed, is_normalized
):
    heard = []

    def listen(self, samples, listen=proofreader.Proofreader.listen):
        heard.extend(samples)
        return listen(self, samples)

    monkeypatch.setattr(Qwen3TTS, "normalizes", True)
    monkeypatch.setattr(proofreader.Proofreader, "listen", listen)
    monkeypatch.setattr(proofreader.Proofreader, "time_words", lambda *_: ())
    monkeypatch.setattr(proofreader, "Whisper", HearsOneThing)
    for module in (evaluate, standards):
        monkeypatch.setattr(module, "find_whisper", lambda *_: Path("whisper"))
    text = ["input.text=Pay $5.", f"input.normalize={typed}"]
    status, _, errors = command(*TINY_TALKER, *QUICK, *task, *text, "task.asr=whisper")
    assert (status, {sample.is_normalized for sample in heard}) == (0, {is_normalized}), errors
