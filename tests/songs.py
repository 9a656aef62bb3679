"""YuE2's test data."""

import json
import lzma
import shutil

import numpy as np

from stepgraph import FlashCache, Greedy, Song, SongRequest, YuE2VAE
from tests.support import ROOT

DATA = ROOT / "tests" / "data" / "yue2"
VAE = DATA / "vae"
CASES = json.loads((DATA / "cases.json").read_text(encoding="utf-8"))


def unpack_model(folder):
    shutil.copy(DATA / "model" / "config.json", folder)
    for packed in (DATA / "model").glob("*.xz"):
        (folder / packed.stem).write_bytes(lzma.decompress(packed.read_bytes()))
    return folder


def tiny_song(model, device="cpu", tile_frames=16, **options):
    codec = YuE2VAE(VAE, tile_frames=tile_frames)
    options = {"codec": codec, "cache": FlashCache(capacity=640), "dtype": "float32"} | options
    return Song(model, device=device, **options)


def case_request(name):
    fields = dict(CASES[name]["request"])
    for key in ("lyrics", "abc"):
        if f"{key}_file" in fields:
            fields[key] = (DATA / fields.pop(f"{key}_file")).read_text(encoding="utf-8")
    return SongRequest(**fields, noise=DATA / "noise.npy", sampler=Greedy(**CASES[name]["sampler"]))


def assert_as_original(song, name):
    original = np.load(DATA / f"{name}.npz")
    assert list(song.abc_tokens) == original["abc_tokens"].tolist()
    np.testing.assert_array_equal(song.codes, original["codes"])
    np.testing.assert_allclose(song.audio, original["audio"], atol=1e-4, rtol=0)
