"""`stepgraph.testing.check_model`: our models pass it, and it finds each kind of mistake."""

import pytest
import torch

import stepgraph
from stepgraph import Greedy, SpeechRequest
from stepgraph.testing import check_model
from tests import dialogues, music
from tests.language_models import save_tiny_lm
from tests.own_parts import Babbler, Block, KeepsPrompt, Module, Smear, babbled
from tests.songs import VAE
from tests.support import TINY

HI = [SpeechRequest("Hi.")]
QUICK = {"frames": 2, "rows": 2, "capacity": 32}


def ours(name, request):
    """The model, its requests and its options."""
    folder = request.getfixturevalue({"orpheus": "orpheus", "yue2": "yue2"}.get(name, "tmp_path"))
    match name:
        case "qwen3_tts":
            return stepgraph.Qwen3TTS(TINY), HI, {"codec": stepgraph.Qwen3TTSCodec(chunk_frames=1)}
        case "csm":
            return (
                stepgraph.SmallVoice(weights="random"),
                [SpeechRequest("The number is one two.")],
                {"codec": Smear(chunk_frames=1), "capacity": 48, "ending": [0] * 32},
            )
        case "orpheus":
            return (
                stepgraph.Orpheus(folder),
                HI,
                {"codec": stepgraph.SNAC(folder / "snac", chunk_frames=1), "capacity": 96},
            )
        case "dia2":
            script, codec = stepgraph.DialogueRequest("[S1] Hi."), stepgraph.Mimi(dialogues.MIMI, chunk_frames=1)
            return stepgraph.Dia2(dialogues.MODEL), [script], {"codec": codec}
        case "magenta":
            return stepgraph.MagentaRT2(music.MODEL, window=5), [stepgraph.MusicRequest(notes=[60])], {}
        case "yue2":
            song = stepgraph.SongRequest(style="folk", lyrics="La", score_mode="none", flow_steps=1)
            return stepgraph.YuE2(folder), [song], {"codec": stepgraph.YuE2VAE(VAE), "rows": 1, "capacity": 256}
    save_tiny_lm(folder, "qwen3")
    return stepgraph.CausalLM(folder), [stepgraph.TextRequest("Hi", chat=False)], {}


@pytest.mark.parametrize("name", ["qwen3_tts", "csm", "orpheus", "dia2", "magenta", "yue2", "lm"])
def test_our_own_models_pass(name, request):
    model, requests, options = ours(name, request)
    assert len(check_model(model, requests, **QUICK | options)) >= 8


def test_it_runs_every_combination_if_asked():
    def reference(request):
        return babbled(request.text, request.max_frames)

    names = check_model(
        Babbler(), HI, sampler=Greedy(), reference=reference, exhaustive=True, **QUICK, codec=Smear(chunk_frames=1)
    )
    assert len(set(names)) == 5 * 3 * 2 + 2 + 1  # the strategies, the endings and the whole decode


def faults(model=None, **options):
    with pytest.raises(AssertionError, match=r"fails \d+ check") as raised:
        check_model(model or Babbler(), HI, sampler=Greedy(), **QUICK | {"frames": 4} | options)
    return dict(line.split(": ", 1) for line in str(raised.value).splitlines()[1:])


def test_it_finds_python_state_that_a_capture_freezes(monkeypatch):
    def embed(self, ids, positions):
        self.calls = getattr(self, "calls", 0) + 1
        return self.tokens(ids) + self.places.weight[self.calls % 64]

    monkeypatch.setattr(Module, "embed", embed)
    found = faults()
    assert "first differs at frame 0, codebook" in found["graph=whole_step cache=static batch.rows=1"]
    assert "graph=eager cache=flash batch.rows=1" not in found


def test_it_finds_a_wait_for_the_device_and_rows_that_leak(monkeypatch):
    forward = Block.forward

    def leaky(self, hidden, positions, attend):
        return forward(self, hidden + 9 * (hidden - hidden.roll(1, 0)), int(positions.max()), attend)

    monkeypatch.setattr(Block, "forward", leaky)
    found = faults()
    assert found["graph=per_layer cache=static batch.rows=1"].startswith(
        "CaptureError: Step 'prefill' can't be captured"
    )
    assert "first differs at frame" in found["graph=eager cache=static batch.rows=2"]


def test_it_finds_too_short_a_context_a_wrong_reference_and_an_unsteady_cache():
    class Unsteady(KeepsPrompt):
        def scores(self, entries):
            return torch.rand(entries.positions.shape)

    codec = type("Short", (Smear,), {"context": 1})()
    found = faults(codec=codec, reference=lambda request: babbled("Hi.", 4)[:3], cache=Unsteady(window=4))
    assert "its sound differs from frame 2 on" in found["codec.chunk_frames=1 against the whole decode"]
    assert "has codes of" in found["The reference"]
    assert "graph=whole_step cache=evicting (your own) batch.rows=1" in found


def test_it_says_nothing_of_a_key_that_it_set_itself(caplog):
    assert any("resident_gb=0" in name for name in check_model(Babbler(), HI, **QUICK))
    assert "resident_gb" not in caplog.text
