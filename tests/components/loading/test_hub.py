"""Downloads, from a hub of the test's own."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
import torch
from safetensors.torch import save

from stepgraph import CausalLM, Checkpoint, CheckpointError, MagentaRT2
from stepgraph.components.audio.whisper import Whisper, find_whisper
from tests.language_models import save_tiny_lm
from tests.listening import WHISPER, fetch_trained_models
from tests.music import MODEL as MUSIC

NAME = "someone/tiny"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.asked.append(path)
        commit = hashlib.sha1(repr(sorted(hub.files.items())).encode()).hexdigest()
        tags = {name: hashlib.sha1(data).hexdigest() for name, data in hub.files.items()}
        name = path.partition("/resolve/")[2].partition("/")[2]
        if "/tree/" in path:
            files = [{"type": "file", "path": n, "size": len(hub.files[n]), "oid": tags[n]} for n in hub.files]
            self.answer(200, json.dumps(files).encode())
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in hub.files]
            self.answer(200, json.dumps({"id": NAME, "sha": commit, "siblings": siblings}).encode())
        elif hub.gate:
            self.answer(403, b"", {"X-Error-Code": "GatedRepo", "X-Error-Message": hub.gate})
        elif name in hub.broken:
            self.answer(400, b"")
        else:
            self.answer(200, hub.files[name], {"X-Repo-Commit": commit, "ETag": f'"{tags[name]}"'})

    do_HEAD = do_GET

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for key, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from huggingface_hub import constants

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.broken, server.gate, server.asked = {}, set(), None, []
    server.cache = tmp_path / "cache" / "models--someone--tiny"
    server.go_offline = lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    server.go_online = lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    server.go_online()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    """Its files, and the ids of a user's turn."""
    folder = tmp_path_factory.mktemp("lm")
    save_tiny_lm(folder, "llama", shard_size="50KB")
    return {path.name: path.read_bytes() for path in folder.iterdir()}, CausalLM(folder).encode("Hi.", None)


def test_a_whole_download_opens_again_without_a_word_to_the_hub(hub, lm, caplog):
    hub.files, turn = lm
    assert CausalLM(NAME).encode("Hi.", None) == turn
    hub.asked.clear()
    caplog.clear()
    assert (CausalLM(NAME).encode("Hi.", None), hub.asked, caplog.messages) == (turn, [], [])


@pytest.mark.parametrize("lost", ["tokenizer.json", "chat_template.jinja", "generation_config.json", "model-00002"])
def test_a_download_that_broke_off_is_an_error_until_the_next_one_completes_it(hub, lm, lost):
    hub.files, turn = lm
    CausalLM(NAME)
    (link,) = hub.cache.glob(f"snapshots/*/{lost}*")
    link.resolve().unlink()
    link.unlink(missing_ok=True)
    hub.broken = {link.name}
    for cut_off in (hub.go_online, hub.go_offline):
        cut_off()
        with pytest.raises(CheckpointError, match="could not be fetched"):
            CausalLM(NAME)
    hub.go_online()
    hub.broken = set()
    assert (CausalLM(NAME).encode("Hi.", None), link.is_file()) == (turn, True)


def test_a_cache_with_no_list_of_files_is_completed_or_else_opened_with_a_warning(
    hub, lm, caplog, tmp_path, monkeypatch
):
    hub.files, turn = lm
    CausalLM(NAME)
    shutil.rmtree(hub.cache / "trees")
    next(hub.cache.glob("snapshots/*/chat_template.jinja")).unlink()
    moved = hub.cache.parent.rename(tmp_path / "moved")  # the client remembers the lists that it has read
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(moved))
    hub.go_offline()
    assert CausalLM(NAME).encode("Hi.", None) != turn
    assert "chat_template.jinja" in caplog.text
    hub.go_online()
    assert CausalLM(NAME).encode("Hi.", None) == turn


def test_weights_on_the_disk_open_offline_after_main_has_moved(hub):
    weights = (MUSIC / "checkpoints" / "mrt2_small.safetensors").read_bytes()
    hub.files = {f"checkpoints/mrt2_{size}.safetensors": weights for size in ("small", "base")}
    small = MagentaRT2(NAME, size="mrt2_small").fingerprint()
    hub.files["README.md"] = b"A later commit."
    MagentaRT2(NAME, size="mrt2_base")
    assert len(list(hub.cache.glob("snapshots/*"))) == 2
    hub.go_offline()
    assert [MagentaRT2(NAME, size=size).fingerprint() for size in ("mrt2_small", "mrt2_base")] == [small] * 2


def test_old_weights_are_not_mixed_with_a_later_config(hub, lm):
    hub.files = dict(lm[0])
    CausalLM(NAME)
    hub.files["config.json"] = json.dumps(json.loads(hub.files["config.json"]) | {"num_hidden_layers": 9}).encode()
    hub.files["README.md"] = b"A later commit."
    Checkpoint("key", NAME).find("config.json", "README.md")
    hub.go_offline()
    assert CausalLM(NAME).config.decoder.layers == json.loads(lm[0]["config.json"])["num_hidden_layers"]


def test_only_the_weights_that_a_config_names_are_fetched(hub, lm):
    hub.files = {name.replace("model.safetensors.index", "own.index"): data for name, data in lm[0].items()}
    config = json.loads(hub.files["config.json"]) | {"transformers_weights": "own.index.json"}
    hub.files |= {"config.json": json.dumps(config).encode(), "model.safetensors": b"other", "ckpt.pt": b"other"}
    CausalLM(NAME)
    assert not [path for path in hub.asked if path.endswith(("/model.safetensors", "/ckpt.pt"))]


def test_an_adapter_on_the_hub_is_fetched_with_the_weights_beside_it_or_without_any(hub, lm, tmp_path):
    name = "model.layers.0.self_attn.q_proj"
    tensors = {f"{name}.lora_A.weight": torch.ones(1, 56), f"{name}.lora_B.weight": torch.ones(56, 1)}
    config = {"peft_type": "LORA", "base_model_name_or_path": str(tmp_path)}
    adapter = {"adapter_config.json": json.dumps(config).encode(), "adapter_model.safetensors": save(tensors)}
    for file, data in lm[0].items():
        (tmp_path / file).write_bytes(data)
    ids = {CausalLM(tmp_path).content_id()}
    for files in (adapter, lm[0] | adapter):
        hub.files = files
        shutil.rmtree(hub.cache, ignore_errors=True)
        for connect in (hub.go_online, hub.go_offline):
            connect()
            ids.add(CausalLM(NAME).content_id())
    assert len(ids) == 2
    assert CausalLM(NAME).content_id() != CausalLM(tmp_path).content_id()


def test_a_gated_repository_gives_its_own_reason_and_the_way_in(hub, lm):
    hub.files, hub.gate = lm[0], "Your request is awaiting a review from the repo authors."
    with pytest.raises(
        CheckpointError, match=rf"gated \(Your request is awaiting.*huggingface.co/{NAME}.*hf auth login"
    ):
        CausalLM(NAME)


@pytest.fixture
def saved_whisper(tmp_path):
    """The files that the installed `transformers` saves of a tiny Whisper, with the trained one's processor."""
    from transformers import WhisperConfig, WhisperForConditionalGeneration, WhisperProcessor

    fetch_trained_models()
    folder = tmp_path / "whisper"
    WhisperProcessor.from_pretrained(find_whisper("task.asr", WHISPER)).save_pretrained(folder)
    config = WhisperConfig(d_model=12, encoder_layers=1, decoder_layers=1, encoder_ffn_dim=8, decoder_ffn_dim=8)
    WhisperForConditionalGeneration(config).save_pretrained(folder)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("device", ["cpu", "meta"])  # the second stands for any other device, such as Apple's
def test_a_whisper_that_transformers_saved_loads_by_its_hub_id_on_any_device(saved_whisper, hub, device):
    hub.files = saved_whisper
    assert "preprocessor_config.json" not in hub.files
    assert Whisper(find_whisper("task.asr", NAME), torch.device(device)).code_of("english") == "en"
