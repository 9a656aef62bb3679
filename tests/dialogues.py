"""Dia2's test data."""

import json

import numpy as np

from stepgraph import Dialogue, DialogueRequest, Greedy, Mimi, StaticCache
from tests.support import ROOT, assert_same_speech

DATA = ROOT / "tests" / "data" / "dia2"
MODEL, MIMI = DATA / "model", DATA / "mimi"
CASES = json.loads((DATA / "cases.json").read_text(encoding="utf-8"))
QUICK = ["pipeline=dialogue", f"model.checkpoint={MODEL}", f"codec.checkpoint={MIMI}", "device=cpu", "logger=none"]


def tiny_dialogue(checkpoint=MODEL, device="cpu", **options):
    options = {"codec": Mimi(MIMI), "cache": StaticCache(capacity=208), "dtype": "float32"} | options
    return Dialogue(checkpoint, device=device, **options)


def case_request(name):
    fields = {key: DATA / value if key.startswith("prefix") else value for key, value in CASES[name]["request"].items()}
    return DialogueRequest(**fields, sampler=Greedy())


def case_output(name):
    return np.load(DATA / f"{name}.codes.npy"), np.load(DATA / f"{name}.audio.npy")[0].clip(-1, 1)


def assert_as_original(speech, name):
    assert_same_speech([speech], *case_output(name))
    assert (speech.timestamps, speech.finish_reason) == (
        tuple(CASES[name]["timestamps"].items()),
        CASES[name]["finish_reason"],
    )
