"""Magenta RealTime 2's test data."""

import json

import numpy as np

from stepgraph import Greedy, MagentaRT2, Music, MusicRequest
from tests.support import ROOT

DATA = ROOT / "tests" / "data" / "magenta-rt2"
MODEL = DATA / "tiny"
CASES = json.loads((DATA / "cases.json").read_text(encoding="utf-8"))
QUICK = ["pipeline=music", f"model.checkpoint={MODEL}", "model.window=5", "device=cpu", "logger=none"]


def tiny_music(device="cpu", **options):
    return Music(MagentaRT2(MODEL, window=5), device=device, dtype="float32", **options)


def case_request(name):
    fields = CASES[name]["request"].items()
    files = ("schedule_file", "prompt_audio")
    return MusicRequest(**{key: DATA / value if key in files else value for key, value in fields}, sampler=Greedy())


def assert_as_original(chunks, name):
    codes, audio = (np.concatenate([getattr(chunk, key) for chunk in chunks]) for key in ("codes", "audio"))
    original = np.load(DATA / f"{name}.npz")
    np.testing.assert_array_equal(codes, original["codes"])
    if "audio" in original:
        np.testing.assert_allclose(audio, original["audio"] / 32768, atol=1e-4, rtol=0)
