"""Pocket TTS's tiny checkpoints, and the recording that their cases clone."""

import numpy as np

from stepgraph import PocketTTS, StaticCache, Talker
from tests.support import ROOT

DATA = ROOT / "tests" / "data" / "pocket-tts"
TINY = DATA / "lsd"
RATE, FRAME = 8000, 640


def recording(seconds=11.03, rate=RATE):
    """Tones that end in near silence. By default they take more than one pass of the encoder's transformer."""
    time = np.arange(round(seconds * rate)) / rate
    tones = np.sin(900 * time + 40 * np.sin(7 * time)) * (0.5 + 0.4 * np.sin(11 * time))
    return (tones * np.where(time < seconds - 0.3, 1, 0.001)).astype(np.float32)


def pocket_talker(model=None, **parts):
    parts = {"device": "cpu", "dtype": "float32", "cache": StaticCache(capacity=256)} | parts
    return Talker(model or PocketTTS(TINY), **parts)
