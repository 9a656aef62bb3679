"""Test data, and helpers that several test files use."""

import io
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf
from safetensors.torch import load_file, save_file

from stepgraph import (
    Eager,
    FlashCache,
    Greedy,
    NumbaKernels,
    PerLayer,
    PerStage,
    Qwen3TTSCodec,
    SpeechRequest,
    StaticCache,
    Talker,
    TopK,
    TorchKernels,
    TritonKernels,
    WholeStep,
    WindowedCache,
)
from stepgraph.components.codecs.output import Chunks
from stepgraph.components.runtime.rows import Batch

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "data" / "qwen3-tts"
TINY, TINY_WIDE = DATA / "tiny-0.6B-CustomVoice", DATA / "tiny-1.7B-CustomVoice"
TINY_BASE, TINY_DESIGN = DATA / "tiny-0.6B-Base", DATA / "tiny-1.7B-VoiceDesign"
TINY_CODEC = TINY / "speech_tokenizer"
CASES = json.loads((DATA / "cases.json").read_text(encoding="utf-8"))
QUICK = [f"model.checkpoint={TINY}", "device=cpu", "logger=none", "cache.capacity=128", "max_frames=3"]
POLICIES = {"eager": Eager(), "whole_step": WholeStep(), "per_stage": PerStage(), "per_layer": PerLayer()}
CACHES = {"static": StaticCache(capacity=128), "windowed": WindowedCache(window=128), "flash": FlashCache(capacity=128)}
STRATEGIES = [
    *(pytest.param(POLICIES[p], CACHES[c], id=f"{p}-{c}") for p in POLICIES for c in CACHES),
    pytest.param(PerLayer(resident_gb=0), CACHES["static"], id="streamed-static"),
]
ENGINES = [
    pytest.param("cpu", TorchKernels(), id="cpu"),
    pytest.param("cpu", NumbaKernels(), id="cpu-numba"),
    pytest.param("cuda", TritonKernels(), id="cuda-triton", marks=pytest.mark.gpu),
    pytest.param("cuda", TorchKernels(), id="cuda-torch", marks=pytest.mark.gpu),
]


def _end_ids(logits):
    """Of a tiny checkpoint: no other id from 64 on is ever open."""
    return torch.arange(logits.shape[1], device=logits.device) >= 64


class NeverEnds(TopK):
    def adjust(self, logits):
        return logits.masked_fill(_end_ids(logits), -torch.inf)


class EndsSoon(TopK):
    """As soon as `min_frames` allows."""

    def adjust(self, logits):
        return logits + 1e4 * _end_ids(logits)


class NeverLoads:
    """As `kernels`, it fails the test if the pipeline begins to load."""

    def select(self, device, dtype):
        pytest.fail("the pipeline was loaded")


def results(folder):
    return {path.parent: json.loads(path.read_text()) for path in sorted(folder.rglob("result.json"))}


def tiny_talker(checkpoint=TINY, device="cpu", **options):
    options = {"codec": Qwen3TTSCodec(TINY_CODEC), "cache": StaticCache(capacity=256), "dtype": "float32"} | options
    return Talker(checkpoint, device=device, **options)


def case_request(name):
    case = CASES[name]
    fields = {key: DATA / value if key == "ref_audio" else value for key, value in case["request"].items()}
    return SpeechRequest(**fields, sampler=Greedy(repetition_penalty=case["repetition_penalty"]))


def case_output(name):
    """The original's codes and samples."""
    return np.load(DATA / f"{name}.codes.npy"), np.load(DATA / f"{name}.audio.npy")[0]


def assert_same_speech(chunks, codes, audio):
    np.testing.assert_array_equal(np.concatenate([chunk.codes for chunk in chunks]), codes)
    np.testing.assert_allclose(np.concatenate([chunk.audio for chunk in chunks]), audio, atol=2e-5, rtol=0)


def first_sequence(pipeline, request):
    return next(pipeline.model.plan(request, pipeline.setup).start())


def engine_of(pipeline):
    """The loop behind a pipeline's client, which is loaded if need be."""
    return pipeline.load().client.core.loop


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def at_rest(pipeline):
    """Wait until the engine has nothing to do, and return the sequences that hold a slot."""
    engine_of(pipeline).settle()
    return [slot.sequence for slot in list(engine_of(pipeline).scheduler.slots.values())]


def running_ahead(pipeline):
    """As on a GPU: a frame is queued before the last one's stop is known."""
    engine_of(pipeline).steps.depth = 2
    return pipeline


def watched_batches(pipeline, monkeypatch):
    """A list that gets the slots of each step from now on."""
    batches, decode = [], engine_of(pipeline).runner.decode
    monkeypatch.setattr(
        engine_of(pipeline).runner, "decode", lambda batch: (batches.append(list(batch)), decode(batch))
    )
    return batches


def slowly(fragments, talker):
    """The row runs dry before each."""
    for fragment in fragments:
        yield fragment
        at_rest(talker)


def composed(*overrides):
    with initialize_config_module("stepgraph.conf", version_base="1.3"):
        return OmegaConf.to_container(compose("config", list(overrides)), resolve=True)


def doc_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def batch_of(slots, start, count, device):
    return Batch(*(torch.tensor(values, device=device) for values in (slots, start, count)))


def chunks_of(parts, chunk_frames=1):
    """`parts` is `slot: (start, codes)`."""
    starts, codes = zip(*parts.values(), strict=True)
    counts = np.array(list(map(len, codes)))
    padded = np.stack([np.pad(own, ((0, counts.max() - len(own)), (0, 0))) for own in codes])
    length = 1 if counts.max() == 1 else chunk_frames
    return Chunks(np.array(list(parts)), np.array(starts), counts, padded, length, np.full_like(counts, 2**31))


class RingFed:
    """A `StreamingCodec` with a ring of frames that the test fills, as the steps would."""

    def __init__(self, codec, slots):
        self.codec, self._frames = codec, [0] * slots
        self._ring = torch.zeros(slots, codec.chunk_frames + 3, codec.decoder.codebooks, dtype=torch.int64)
        self._ring = self._ring.to(codec.stream.device)
        codec.capture(self._ring)

    def reset(self, slot, context=None):
        self._frames[slot] = 0
        self.codec.reset({slot: context})

    def decode(self, codes):
        """Both are by slot."""
        parts = {slot: (self._frames[slot], own) for slot, own in codes.items()}
        with self.codec.stream.active():
            self._ring.fill_(10**6)
            for slot, (start, own) in parts.items():
                self._ring[slot, np.arange(start, start + len(own)) % self._ring.shape[1]] = self._ring.new_tensor(own)
                self._frames[slot] += len(own)
        return dict(zip(codes, self.codec.launch(chunks_of(parts, self.codec.chunk_frames)).wait(), strict=True))


def encoded(audio, rate=24000, container="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, audio, rate, subtype, format=container)
    return file.getvalue()


def edit_json(path, change):
    values = json.loads(path.read_text(encoding="utf-8"))
    change(values)
    path.write_text(json.dumps(values), encoding="utf-8")


def edit_tensors(path, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file(tensors, path)


class MetaWeights:
    """A weight source with shapes and no values. It notes what was read."""

    def __init__(self, shapes):
        self.shapes, self.read = shapes, set()

    def fill(self, name, target):
        assert target.shape == self.shapes[name]
        self.read.add(name)


def real_tensors(folder, name):
    rows = (line.split("\t") for line in (folder / f"tensors-{name}.tsv").read_text().splitlines()[1:])
    return {tensor: tuple(json.loads(shape)) for tensor, shape in rows}


def fetched(script):
    """The tests keep the hub offline, so a process of its own fetches files, as a first run does. Or it skips."""
    environment = os.environ | {"HF_HUB_OFFLINE": os.environ["HF_HUB_OFFLINE_BEFORE_TESTS"]}
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True)
    if "could not be fetched" in run.stderr:
        pytest.skip("trained weights could not be fetched")
    assert run.returncode == 0, run.stderr


def relative_error(got, exact):
    return np.linalg.norm(got - exact) / np.linalg.norm(exact)


def assert_as_exact_as_stock(model, fused, exact, stock):
    """Each maps a run's parts to arrays. Against float32, the fused kernels may err twice as much as stock ones."""
    for name in exact:
        errors = relative_error(fused[name], exact[name]), relative_error(stock[name], exact[name])
        print(f"{model} {name}: fused {errors[0]:.4f}, stock {errors[1]:.4f}")
        assert errors[0] <= 2 * errors[1] < 0.2


class Watched:
    """Kernels that keep the last slot's logits on a GPU, `[steps, draws, branches, ids]`, and what it drew.
    Given `forced` codes, every slot draws those."""

    def __init__(self, choice, shape, forced=None):
        self._choice, self._forced = choice, None if forced is None else torch.from_numpy(forced).cuda()
        self._logits = torch.zeros(shape[0] + 1, *shape[1:], device="cuda")  # the last step is for when it is idle
        self._drawn = torch.zeros(self._logits.shape[:2], dtype=torch.int64, device="cuda")
        self.logits, self.drawn = self._logits[:-1], self._drawn[:-1]
        torch.cuda.synchronize()

    def select(self, device, dtype):
        self._kernels, notices = self._choice.select(device, dtype)
        return self, notices

    def __getattr__(self, name):
        return getattr(self._kernels, name)

    def sample(self, logits, draw, batch, out):
        drawn_from, rows = logits, draw.rows
        step = torch.where(rows.halt[-1:] == 0, rows.frames[-1:], len(self.logits))
        if self._forced is not None:
            codes = self._forced[rows.frames[batch.slots].clamp(max=len(self._forced) - 1), draw.codebook]
            drawn_from = torch.zeros_like(logits).scatter_(2, codes[:, None, None].expand(*logits.shape[:2], 1), 1e4)
        self._kernels.sample(drawn_from, draw, batch, out)
        own = logits[batch.slots.argmax(0, keepdim=True)]
        self._logits[:, draw.codebook, : logits.shape[1], : logits.shape[2]].index_copy_(0, step, own)
        self._drawn[:, draw.codebook].index_copy_(0, step, rows.codes[draw.codebook, -1:])
