"""A strategy's predictions against the exact one's, on tiny checkpoints."""

import pytest
import torch

from stepgraph import (
    LM,
    AutoKernels,
    DialogueRequest,
    GenerationError,
    MusicRequest,
    SongRequest,
    SpeechRequest,
    StaticCache,
    TextRequest,
    TorchKernels,
    WindowedCache,
)
from stepgraph.components.sampling.divergence import KEPT_STEPS
from stepgraph.pipelines.tasks import benchmark
from stepgraph.pipelines.tasks.divergence import measure_divergence
from tests.dialogues import tiny_dialogue
from tests.language_models import save_tiny_lm
from tests.music import tiny_music
from tests.songs import tiny_song
from tests.support import ENGINES, POLICIES, QUICK, results, tiny_talker

SPEECH = [SpeechRequest("Hi.", min_frames=3, max_frames=3, seed=5)]
NONE = pytest.approx({"kl_divergence": 0, "top1_agreement": 1}, abs=1e-6)


def divergence(pipeline, requests, kernels=None, shared_as=None):
    pipeline.close()
    metrics = measure_divergence(pipeline, kernels or AutoKernels(), requests, pipeline.setup.rows, shared_as)
    assert metrics["kl_divergence_low"] <= metrics["kl_divergence"] + 1e-12
    assert metrics["kl_divergence"] <= metrics["kl_divergence_high"] + 1e-12
    return {key: metrics[key] for key in ("kl_divergence", "top1_agreement")}


@pytest.mark.parametrize(("device_name", "kernels"), ENGINES)
@pytest.mark.parametrize("policy", POLICIES)
def test_no_policy_diverges_in_float32(policy, device_name, kernels):
    talker = tiny_talker(device=device_name, graph=POLICIES[policy], rows=2 if policy == "eager" else 1)
    assert divergence(talker, SPEECH, kernels, shared_as=f"the policies on {device_name}") == NONE


def test_bfloat16_diverges_a_little(device):
    assert 0 < divergence(tiny_talker(device=device, dtype="bfloat16"), SPEECH)["kl_divergence"] < 0.01


@pytest.mark.parametrize("family", ["dialogue", "music", "song"])
def test_every_pipeline_follows_the_baseline_through_guidance_delays_and_stages(family, device, yue2):
    song = {"score_max_tokens": 3, "flow_steps": 1, "guidance_scale": 1.5, "max_frames": 3}
    make, request = {
        "dialogue": (tiny_dialogue, DialogueRequest("[S1] Hi there", max_frames=1, guidance_filter_k=4)),
        "music": (tiny_music, MusicRequest(notes=[60], guidance_notes=1.0, max_frames=3)),
        "song": (lambda **options: tiny_song(yue2, **options), SongRequest("folk", "La", **song)),
    }[family]
    pipeline = make(device=device, **({"graph": POLICIES["eager"]} if device.type == "cpu" else {}))
    pipeline.model.int8 = True  # so that a probe which saw nothing, or drew codes of its own, fails
    assert 0 < divergence(pipeline, [request])["kl_divergence"] < 0.1


@pytest.mark.parametrize("tokens", [20, 2 * KEPT_STEPS + 2])
def test_a_windows_figures_are_those_of_transformers_with_the_same_mask(tmp_path, device, tokens):
    model, window = save_tiny_lm(tmp_path, "llama"), 6
    request = TextRequest("The tide", chat=False, min_frames=tokens, max_frames=tokens, seed=3)
    options = {"device": device, "dtype": "float32", "graph": POLICIES["eager"], "kernels": TorchKernels()}
    with LM(tmp_path, cache=StaticCache(capacity=300), **options) as lm:
        prompt = list(lm.model.encode(request.text, False))
        ids = torch.tensor([prompt + lm.generate(request).codes[:-1, 0].tolist()])
    age = torch.arange(ids.shape[1])[:, None] - torch.arange(ids.shape[1])
    logs = []
    for seen in (age >= 0, (age >= 0) & (age < window)):
        with torch.inference_mode():
            logits = model(ids, attention_mask=torch.where(seen, 0, -torch.inf)[None, None]).logits[
                0, len(prompt) - 1 :
            ]
            logits[:, list(lm.model.end_ids)] = -1e9
        logs.append(logits[:: -(-tokens // KEPT_STEPS)].log_softmax(1))
    expected = {
        "kl_divergence": (logs[0].exp() * (logs[0] - logs[1])).sum(1).mean().item(),
        "top1_agreement": (logs[0].argmax(1) == logs[1].argmax(1)).float().mean().item(),
    }
    windowed = LM(tmp_path, cache=WindowedCache(window=window, pin_prompt=False), **options)
    assert expected["kl_divergence"] > 0.1
    assert divergence(windowed, [request]) == pytest.approx(expected, rel=2e-3)


def test_a_baseline_that_does_not_fit_costs_only_its_figures(command, tmp_path, monkeypatch):
    def too_large(*_):
        raise GenerationError("cuda:0 ran out of memory")

    monkeypatch.setattr(benchmark, "measure_divergence", too_large)
    assert command(*QUICK, "graph=eager", "task=benchmark", "task.warmup=0", "task.repeats=1")[0] == 0
    (result,) = results(tmp_path).values()
    assert (result["metrics"]["kl_divergence"], "does not fit in memory" in result["notices"][0]) == (None, True)
