"""The examples in the docs, with tiny checkpoints in place of the hub's."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch

from stepgraph import (
    LM,
    Greedy,
    InputError,
    MagentaRT2,
    PerLayer,
    Qwen3TTSCodec,
    StaticCache,
    TextRequest,
    Voice,
    WindowedCache,
)
from tests.language_models import reference_tokens, save_tiny_lm
from tests.music import MODEL as MUSIC
from tests.support import DATA, ROOT, TINY_CODEC, doc_blocks, results

GPT2 = "distilbert/distilgpt2"


@pytest.fixture
def gpt2(tmp_path):
    save_tiny_lm(tmp_path / "gpt2", "gpt2")
    return tmp_path / "gpt2"


def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DATA / "ref_short.wav", "ada.wav")
    for example in [*doc_blocks("guides/python.md", "python"), *doc_blocks("guides/voices.md", "python")]:
        example = re.sub('"Qwen/Qwen3-TTS-12Hz-(.*?)"', r"DATA / 'tiny-\1', device='cpu', **tiny", example)
        exec(example, {"DATA": DATA, "tiny": {"codec": Qwen3TTSCodec(TINY_CODEC), "cache": StaticCache(capacity=48)}})
    assert soundfile.info("train.wav").duration > 0
    output = capsys.readouterr().out
    assert (output.startswith("1920 samples"), "samples at 8000\n" in output) == (True, True)
    assert sorted(re.findall(r"^(\d) \d+ samples$", output, re.MULTILINE)) == ["0", "1", "2"]
    assert Voice.load("ada.safetensors").text == "The harbour was quiet."


def test_the_music_example_is_steered(capsys):
    (example,) = doc_blocks("models/magenta.md", "python")
    exec(example.replace('"google/magenta-realtime-2"', "model, device='cpu'"), {"model": MagentaRT2(MUSIC, window=5)})
    lines = capsys.readouterr().out.splitlines()
    assert [frame for frame, line in enumerate(lines) if "[62, 65]" in line] in ([11], [12], [13])


def test_the_captured_transformers_model_matches_generate(gpt2, device):
    example, names = doc_blocks("guides/graph-kit.md", "python")[0], {}
    exec(example.replace(GPT2, gpt2.as_posix()).replace("torch.cuda.is_available()", str(device.type == "cuda")), names)
    batch, tokens = names["batch"], names["tokens"]
    assert not batch.attention_mask[0, 0]
    assert torch.equal(tokens, names["model"].generate(**batch, max_new_tokens=20, do_sample=False)[:, -20:])
    assert len(tokens.unique()) > 5


def test_a_model_and_a_sampler_from_outside_run_in_a_sweep(gpt2, tmp_path, device):
    for block in [doc_blocks("guides/graph-kit.md", "python")[1], *doc_blocks("guides/graph-kit.md", "yaml")]:
        path = tmp_path / block.splitlines()[0].removeprefix("# ")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block.replace(GPT2, gpt2.as_posix()))
    *words, flag, folder = shlex.split(*doc_blocks("guides/graph-kit.md", "bash"))
    # A min_p of 1 leaves only the likeliest token, so the sampler shows in the result.
    extra = ["sampler.min_p=1.0", "input.text=The tide", "logger=none", f"device={device}", "dtype=float32"]
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *words[1:], *extra, flag, folder]
    run = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "\nship:   python -m stepgraph experiment=" in run.stdout  # `stepgraph` would not find my_parts.py
    tokens = [np.load(folder / "codes.npy")[:, 0].tolist() for folder in results(tmp_path)]
    assert tokens == [reference_tokens(gpt2, "The tide", False, 16)[0]] * 4


def test_the_outside_model_streams_its_layers_and_never_overruns_its_positions(gpt2, device):
    parts = {"__name__": __name__}
    exec(doc_blocks("guides/graph-kit.md", "python")[1], parts)
    options = {"graph": PerLayer(resident_gb=0), "cache": WindowedCache(), "sampler": Greedy(), "dtype": "float32"}
    with LM(parts["GPT2"](gpt2), device=device, **options) as lm:
        output = lm.generate(TextRequest("x" * 80, min_frames=99))
        assert output.codes[:, 0].tolist() == reference_tokens(gpt2, "x" * 80, False, 16, min_new_tokens=16)[0]
        assert (output.finish_reason, lm.info.streamed_bytes > 0) == ("cache_full", True)
        with pytest.raises(InputError, match="the model takes 96"):
            lm.check(TextRequest("x" * 96))


def test_an_outside_model_that_names_no_checkpoint_goes_by_its_class(gpt2):
    parts = {"__name__": __name__}
    exec(doc_blocks("guides/graph-kit.md", "python")[1], parts)
    model = parts["GPT2"](gpt2)
    network = model.build()
    model.build = lambda: network
    del model.checkpoint
    with LM(model, device="cpu", cache=StaticCache(capacity=16)) as lm:
        assert (lm.info.checkpoint, lm.info.weights_id) == ("GPT2", "GPT2")
