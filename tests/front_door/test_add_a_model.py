"""The page "Add a model", followed from a small checkpoint to a sweep."""

import runpy
import shlex
import shutil

import torch

import stepgraph
from stepgraph.components.codecs import snac
from tests.support import doc_blocks, results
from tests.token_speech import SIZES

PAGE = "guides/add-a-model.md"


def test_its_code_runs(command, orpheus, tmp_path, monkeypatch, capsys):
    from transformers import Qwen3Config, Qwen3ForCausalLM

    torch.manual_seed(0)
    config = Qwen3Config(**SIZES, head_dim=8, vocab_size=151_680 + 7 * 4096, initializer_range=0.25)
    Qwen3ForCausalLM(config).save_pretrained(tmp_path / "my-checkpoint")
    for path in orpheus.glob("tokenizer*"):
        shutil.copy(path, tmp_path / "my-checkpoint")
    for block in [*doc_blocks(PAGE, "python"), *doc_blocks(PAGE, "yaml")]:
        path = tmp_path / block.splitlines()[0].removeprefix("# ")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block.replace("frames=2,", "frames=2, codec=stepgraph.SNAC(chunk_frames=1),"))
    monkeypatch.setattr(snac, "PUBLISHED_SNAC", orpheus / "snac")
    monkeypatch.syspath_prepend(tmp_path)

    runpy.run_path("check.py")
    assert "graph=whole_step cache=windowed batch.rows=2" in capsys.readouterr().out
    speak, sweep = (shlex.split(line)[3:] for line in doc_blocks(PAGE, "bash")[0].splitlines())
    quick = "device=cpu", "logger=none", "max_frames=2", "cache.capacity=96", "codec.chunk_frames=1"
    assert command(*speak, *quick)[0] == 0
    assert [(run["frames"], run["sample_rate"]) for run in results(tmp_path).values()] == [(2, 24000)]
    status, output, errors = command(*sweep, *quick, "task.repeats=1", "task.warmup=0", "hydra.sweep.dir=sweep")
    assert (status, "winner" in output.lower()) == (0, True), errors
    runs = results(tmp_path / "sweep").values()
    assert [run["metrics"]["kl_divergence"] > 1e-6 for run in runs] == [run["quantize"] == "int8" for run in runs]
    assert len(runs) == 4


def test_a_language_model_that_speaks_through_mimi_takes_the_published_one(orpheus):
    class ThroughMimi(stepgraph.SpeechLM):
        codec_type = stepgraph.Mimi
        code_ranges = (range(1000, 3048), range(4000, 6048))

        def prompt_ids(self, text, request):
            return self.encode(text)

    assert ThroughMimi(orpheus).codec.checkpoint.name == "kyutai/mimi"
