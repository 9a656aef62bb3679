"""A content id changes with any file that shapes the sound, and with nothing else."""

import hashlib
import os
import shutil

import pytest
import torch

from stepgraph import SNAC, Dia2, MagentaRT2, Mimi, Orpheus, Qwen3TTS, Qwen3TTSCodec, SmallVoice, TorchCodec
from stepgraph.components.loading import content_ids
from stepgraph.components.loading.content_ids import id_of_files
from tests import dialogues, music
from tests.support import TINY, edit_json


def changed(path):
    """Changes one value of a JSON file, or one byte near the end of another, and keeps the file's time."""
    status = path.stat()
    if path.name == "vocab.json" or path.name == "merges.txt":
        path.write_bytes(path.read_bytes() + b"\n")
    elif path.suffix == ".json":
        edit_json(path, lambda values: values.update(model_max_length=7))
    else:
        data = bytearray(path.read_bytes())
        data[-3] ^= 1
        path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def ids_of_talker(folder):
    model = Qwen3TTS(folder)
    return model.content_id(), Qwen3TTSCodec().open(model.codec).content_id()


def ids_of_dialogue(folder):
    model = Dia2(folder / "model")
    return model.content_id(), Mimi(folder / "mimi").open(model.codec).content_id()


@pytest.mark.parametrize(
    ("original", "ids_of", "names"),
    [
        (TINY, ids_of_talker, ["model.safetensors", "config.json", "generation_config.json", "vocab.json"]),
        (TINY, ids_of_talker, ["merges.txt", "speech_tokenizer/model.safetensors", "speech_tokenizer/config.json"]),
        (dialogues.DATA, ids_of_dialogue, ["model/tokenizer_config.json", "mimi/config.json"]),
        (music.MODEL, lambda folder: MagentaRT2(folder).content_id(), ["resources/musiccoca/mapper.tflite"]),
    ],
)
def test_an_id_follows_every_file_and_not_the_folder(tmp_path, original, ids_of, names):
    folder = shutil.copytree(original, tmp_path / "copy")
    (folder / "README.md").write_text("Notes.")
    seen = [ids_of(folder)]
    assert seen == [ids_of(original)]
    for name in names:
        changed(folder / name)
        assert ids_of(folder) not in seen, name
        seen.append(ids_of(folder))


def test_snac_and_a_codec_of_one_s_own_are_known_by_their_checkpoints_or_their_tensors(tmp_path, orpheus):
    spec = Orpheus(orpheus, weights="random").codec
    folder = shutil.copytree(orpheus / "snac", tmp_path / "snac")

    class Own(TorchCodec):
        sample_rate, samples_per_frame, context = 8000, 4, 0
        gain = 1.0

        def build(self, spec):
            module = torch.nn.Module()
            module.register_buffer("gain", torch.tensor(self.gain, dtype=torch.bfloat16))
            return module

    def ids():
        options = [SNAC(folder), Own(folder), Own(folder / "pytorch_model.bin"), Own(), Own("someone/codec")]
        return [option.open(spec).content_id() for option in options]

    before = ids()
    assert ids() == before
    changed(folder / "pytorch_model.bin")
    Own.gain = 2.0
    assert not set(ids()) & set(before)


def test_random_weights_are_not_the_checkpoint_s():
    assert SmallVoice(weights="random").content_id() != SmallVoice().content_id()


@pytest.fixture
def hashed(tmp_path, monkeypatch):
    """The files that are read, when every file counts as large."""
    paths = []
    sha256_of = content_ids._sha256_of
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(content_ids, "SMALLEST_REMEMBERED_BYTES", 0)
    monkeypatch.setattr(content_ids, "_sha256_of", lambda path: paths.append(path) or sha256_of(path))
    return paths


def test_a_hash_is_remembered_once_its_file_has_settled_and_until_that_changes(tmp_path, monkeypatch, hashed):
    path = tmp_path / "weights"
    path.write_bytes(b"12345")
    first = id_of_files([path])
    assert not (tmp_path / "cache").exists()
    monkeypatch.setattr(content_ids, "SETTLING_SECONDS", -1)
    assert [id_of_files([path]), id_of_files([path]), len(hashed)] == [first, first, 2]
    noted = path.stat().st_ctime_ns
    changed(path)
    while path.stat().st_ctime_ns == noted:
        path.chmod(0o600)
    assert id_of_files([path]) != first
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))  # nothing can be written under a file
    assert id_of_files([path]) != first


def test_a_file_from_the_hub_is_not_read_unless_it_was_edited(tmp_path, hashed):
    blob = tmp_path / "blobs" / hashlib.sha256(b"12345").hexdigest()
    blob.parent.mkdir()
    blob.write_bytes(b"12345")
    link = tmp_path / "model.safetensors"
    link.symlink_to(blob)
    from_the_hub = id_of_files([link])
    assert hashed == []
    assert id_of_files([blob]) == from_the_hub
    link.write_bytes(b"54321")
    os.utime(blob, (0, link.lstat().st_mtime + 1))
    assert id_of_files([link]) != from_the_hub
