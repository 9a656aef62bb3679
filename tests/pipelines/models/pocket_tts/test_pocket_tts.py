"""Pocket TTS against what the makers' package made of the same noise, on tiny checkpoints in its layout."""

import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from stepgraph import (
    Eager,
    LatentMimi,
    PocketTTS,
    SpeechRequest,
    TopK,
    TorchKernels,
    TritonKernels,
    Voice,
    WindowedCache,
)
from stepgraph.components.cache.kv_cache import KVCache
from stepgraph.components.cache.options import FlashCache, StaticCache
from stepgraph.components.graph.step import PerLayer, PerStage, WholeStep
from tests.pocket import DATA, FRAME, RATE, TINY, pocket_talker, recording
from tests.serving import ON_CPU, assert_same_sound, process, serving
from tests.support import ENGINES, encoded, relative_error, results, running_ahead

CASES = json.loads((DATA / "cases.json").read_text(encoding="utf-8"))
BATCH = ["speaker", "clone", "long_text", "warm", "speaker"]  # these share a model
COMMAND = ["model=pocket_tts", f"model.checkpoint={TINY}", "device=cpu", "cache.capacity=256"]


def model_of(name):
    case = CASES[name]
    steps = case.get("sampler_decode_steps") if case["checkpoint"] == "lsd" else None
    return PocketTTS(DATA / case["checkpoint"], flow_steps=steps, stop_threshold=case.get("eos_threshold"))


def request_of(name):
    case = CASES[name]
    clip = (recording(), RATE) if case["clones"] else None
    return SpeechRequest(case["text"], seed=case["seed"], ref_audio=clip, sampler=TopK(temperature=case.get("temp")))


def output_of(name):
    with np.load(DATA / f"{name}.npz") as arrays:
        return arrays["latents"], arrays["audio"].clip(-1, 1)


def assert_as_original(speech, name):
    latents, audio = output_of(name)
    assert speech.finish_reason == "end"
    np.testing.assert_allclose(speech.codes, latents, atol=5e-5, rtol=0)
    np.testing.assert_allclose(speech.audio, audio, atol=5e-5, rtol=0)


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
@pytest.mark.parametrize("name", CASES)
def test_latents_and_sound_are_the_originals(name, device, kernels):
    with pocket_talker(model_of(name), device=device, kernels=kernels) as talker:
        assert_as_original(talker.generate(request_of(name)), name)


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
@pytest.mark.parametrize(
    ("policy", "cache"),
    [
        (WholeStep(), StaticCache(capacity=256)),
        (PerStage(), WindowedCache(window=256)),
        (PerLayer(resident_gb=0), FlashCache(capacity=256)),
    ],
)
def test_a_batch_of_speakers_and_clones_gives_the_originals(device, kernels, policy, cache):
    with pocket_talker(device=device, kernels=kernels, graph=policy, cache=cache, rows=3) as talker:
        for name, speech in zip(BATCH, running_ahead(talker).generate(list(map(request_of, BATCH))), strict=True):
            assert_as_original(speech, name)


def test_the_fused_kernels_give_the_original(fused, device):
    """Triton's interpreter is slow, so this takes only two frames."""
    latents, audio = output_of("drifting")
    parts = {"kernels": TritonKernels(), "graph": Eager(), "codec": LatentMimi(chunk_frames=1)}
    with pocket_talker(model_of("drifting"), device=device, cache=StaticCache(capacity=64), **parts) as talker:
        speech = talker.generate(replace(request_of("drifting"), max_frames=2))
    np.testing.assert_allclose(speech.codes, latents[:2], atol=5e-5, rtol=0)
    np.testing.assert_allclose(speech.audio, audio[: 2 * FRAME], atol=5e-5, rtol=0)


@pytest.mark.parametrize("options", [{"dtype": "bfloat16"}, {"model": PocketTTS(TINY, quantize="int8")}])
def test_narrower_weights_stay_near_the_original(device, options):
    with pocket_talker(device=device, **options) as talker:
        speech = talker.generate(replace(request_of("speaker"), max_frames=4))
    assert 0 < relative_error(speech.codes, output_of("speaker")[0][:4]) < 0.03
    assert relative_error(speech.audio, output_of("speaker")[1][: 4 * FRAME]) < 0.03


@pytest.mark.parametrize("rows", [1, 2])
def test_a_saved_state_equals_the_prefill_of_its_recording_even_when_it_slides_out_of_the_cache(rows):
    cache = WindowedCache(window=256, pin_prompt=False)
    long = SpeechRequest("Hi.", min_frames=230, max_frames=230)
    with pocket_talker(cache=cache, rows=rows) as talker:
        saved, cloned = talker.generate([long, replace(long, ref_audio=(recording(2.9), RATE))])
    np.testing.assert_allclose(saved.codes, cloned.codes, atol=1e-4, rtol=0)


def test_the_shared_part_of_a_speaker_s_state_is_written_once_and_the_rest_once_for_each_prefill(monkeypatch):
    written = []
    write = KVCache.write
    monkeypatch.setattr(
        KVCache, "write", lambda *given: written.append((len(given[1]), given[-1].shape[3])) or write(*given)
    )
    with pocket_talker(rows=2, kernels=TorchKernels()) as talker:
        talker.generate([SpeechRequest(text, max_frames=1) for text in ("Yes.", "No.", "Perhaps.")])
    assert written == [(1, 32), (2, 3), (1, 3)]  # rows and positions


def test_live_text_is_spoken_as_whole_text_is():
    with pocket_talker() as talker:
        assert_as_original(talker.generate(SpeechRequest(iter(["the fer", "ry left"]), seed=1)), "speaker")


def test_the_command_saves_a_voice_with_no_transcript_and_speaks_in_it(command, tmp_path):
    soundfile.write("ada.wav", recording(), RATE, "FLOAT")
    assert command(*COMMAND, "task=voice", "input.ref_audio=ada.wav", "output.path=ada.safetensors")[0] == 0
    assert Voice.load("ada.safetensors").text is None
    case = CASES["clone"]
    spoken = [f"input.text={case['text']}", f"seed={case['seed']}", "input.voice=ada.safetensors"]
    assert command(*COMMAND, *spoken, "logger=none", "hydra.run.dir=run")[0] == 0
    latents = np.load(tmp_path / "run" / "codes.npy")
    assert latents.dtype == np.float32
    np.testing.assert_allclose(latents, output_of("clone")[0], atol=5e-5, rtol=0)


def test_a_book_keeps_its_latents_and_a_rerun_makes_nothing(command, tmp_path):
    (tmp_path / "book.md").write_text("# One\n\nThe ferry left.\n\nThe water was quiet.\n")
    line = [*COMMAND, "input.text_file=book.md", "logger=none", "hydra.run.dir=run"]
    runs = []
    for _ in range(2):
        assert command(*line)[0] == 0
        runs.append((results(tmp_path)[tmp_path / "run"]["pieces_made"], np.load(tmp_path / "run" / "codes.npy")))
    assert ([made for made, _ in runs], runs[0][1].dtype, runs[0][1].std() > 0.5) == ([3, 0], np.float32, True)
    np.testing.assert_array_equal(runs[0][1], runs[1][1])


def test_a_data_set_has_each_row_s_sound(command, tmp_path):
    (tmp_path / "rows.csv").write_text("id,text,seed\na,the ferry left,1\n")
    assert command(*COMMAND, "task=batch", "task.requests_file=rows.csv", "task.output_dir=data", "logger=none")[0] == 0
    audio, _ = soundfile.read(next(tmp_path.glob("data/**/a.wav")))
    np.testing.assert_allclose(audio, output_of("speaker")[1], atol=1e-4, rtol=0)


def test_a_sweep_measures_divergence_and_finds_the_policies_latents_equal(command, tmp_path):
    sweep = ["-m", "task=benchmark", "graph=eager,whole_step", "dtype=float32,bfloat16", "task.repeats=1"]
    status, output, _ = command(*sweep, *COMMAND, "max_frames=4", "logger=none", "kernels=torch")
    divergences = [result["metrics"]["kl_divergence"] for result in results(tmp_path).values()]
    assert (status, [divergence > 1e-8 for divergence in divergences]) == (0, [False, True, False, True])
    assert ("same" in output, "part at frame 0" in output) == (True, True)


def test_the_server_clones_from_an_upload_with_no_words(tmp_path):
    case = CASES["clone"]
    with serving(*COMMAND, *ON_CPU, "input.speaker=alba", f"serve.voices_dir={tmp_path}") as server:
        assert server.upload("ada", encoded(recording(), RATE, subtype="FLOAT")).is_success
        body = {"input": case["text"], "seed": case["seed"], "voice": "ada", "response_format": "pcm"}
        response = server.http.post("/v1/audio/speech", json=body | {"sample_rate": RATE})
    assert_same_sound(response.content, output_of("clone")[1])


def test_latents_cross_between_the_server_s_processes(tmp_path):
    with process(tmp_path, *COMMAND, *ON_CPU, "kernels=torch", "batch.rows=1") as (_, http):
        body = {"input": "the ferry left", "seed": 1, "voice": "alba", "response_format": "pcm", "sample_rate": RATE}
        assert_same_sound(http.post("/v1/audio/speech", json=body).content, output_of("speaker")[1])
