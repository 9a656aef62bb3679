"""The published variants' configs, finding their files, and what is refused."""

import hashlib
import json
import logging
import shutil

import numpy as np
import pytest
import torch
import yaml

from stepgraph import CheckpointError, InputError, LatentMimi, PocketTTS, SpeechRequest, Talker, Voice
from stepgraph.components.errors import CheckpointUnavailableError
from stepgraph.components.loading.checkpoint import RawConfig
from stepgraph.components.loading.weights import WeightReader
from stepgraph.pipelines.models.pocket_tts import variants
from stepgraph.pipelines.models.pocket_tts.text import TextRules
from stepgraph.pipelines.models.pocket_tts.variants import GATED_REPOSITORY, OPEN_REPOSITORY, VARIANTS
from tests.pocket import DATA, RATE, TINY, pocket_talker, recording
from tests.support import MetaWeights, edit_tensors

ORIGINALS = json.loads((DATA / "variants.json").read_text(encoding="utf-8"))
CLONING = SpeechRequest("Hi.", ref_audio=(recording(2), RATE))


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_has_the_files_tensors_defaults_and_texts_of_the_makers_config(name):
    original, raw = ORIGINALS[name], variants.published_config(name)
    addresses = [raw["weights_path"], raw["weights_path_without_voice_cloning"]]
    assert [*addresses, raw["flow_lm"]["lookup_table"]["tokenizer_path"]] == original["addresses"]
    config = PocketTTS(variant=name, weights="random").config
    shapes = sorted((config.shapes() | config.mimi.shapes()).items())
    assert [len(shapes), hashlib.sha256(json.dumps(shapes).encode()).hexdigest()] == original["tensors"]
    assert [config.temperature, config.stop_threshold, config.flow_type, config.backbone.heads] == original["values"]
    assert [config.mimi.decoder_transformer.heads, config.mimi.decoder_transformer.windows[0]] == original["codec"]
    assert list(map(TextRules(RawConfig(raw, name)).prepare, ORIGINALS["texts"])) == original["prepared"]


@pytest.mark.parametrize("name", ["english", "english_2m_2026-10"])
def test_the_loader_reads_every_tensor_of_a_real_config(name):
    model = PocketTTS(variant=name, weights="random")
    codec = LatentMimi().open(model.codec)
    source = MetaWeights(model.source.shapes | codec.source.shapes)
    reader = WeightReader(source, torch.device("meta"), torch.float32)
    model.load(reader)
    codec.read_decoder(reader, 1)
    codec.read_encoder(reader)
    assert source.read == set(source.shapes)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The tiny checkpoint stands in for the English variant. The set has the repositories that may be read."""
    shutil.copytree(TINY, tmp_path / "languages" / "english", ignore=shutil.ignore_patterns("*.yaml"))
    real, tiny = variants.published_config("english"), yaml.safe_load((TINY / "config.yaml").read_bytes())
    tiny |= {key: value for key, value in real.items() if key.startswith("weights_path")}
    tiny["flow_lm"]["lookup_table"]["tokenizer_path"] = real["flow_lm"]["lookup_table"]["tokenizer_path"]
    monkeypatch.setattr("stepgraph.pipelines.models.pocket_tts.files.published_config", lambda name: tiny)
    readable = {GATED_REPOSITORY, OPEN_REPOSITORY}

    def fetch(key, hub_id, revision, *names):
        assert len(revision) == 40
        if hub_id not in readable:
            raise CheckpointUnavailableError(f"'{hub_id}' is gated.")
        return tmp_path

    monkeypatch.setattr("stepgraph.components.loading.checkpoint.fetch", fetch)
    return readable


def test_without_access_the_open_weights_speak_and_refuse_to_clone(hub, caplog):
    pocket_talker(GATED_REPOSITORY).check(CLONING)
    hub.remove(GATED_REPOSITORY)
    with caplog.at_level(logging.WARNING):
        talker = pocket_talker(GATED_REPOSITORY)
    assert "which can't clone a voice.\n  'kyutai/pocket-tts' is gated" in caplog.text
    assert (talker.speakers[0], len(talker.speakers), talker.languages) == ("alba", 27, ["auto", "english"])
    talker.check(SpeechRequest("Hi.", speaker="Alba", language="en-GB"))
    with pytest.raises(InputError, match=r"can't clone a voice.*accept the terms"):
        talker.check(CLONING)
    with pytest.raises(InputError, match=r"'fr', and this variant speaks english.*model\.variant"):
        talker.check(SpeechRequest("Hi.", language="fr"))


def test_a_copy_of_a_repository_or_of_a_variant_s_folder_needs_no_hub(hub, tmp_path):
    hub.clear()
    for model in (tmp_path, PocketTTS(tmp_path / "languages" / "english")):
        pocket_talker(model).check(SpeechRequest("Hi."))
    (tmp_path / "languages" / "english" / "model.safetensors").unlink()
    with pytest.raises(CheckpointError, match=r"model\.safetensors is missing"):
        PocketTTS(tmp_path)


def test_a_config_names_its_files_from_its_own_folder_and_has_no_published_voices():
    talker = pocket_talker(PocketTTS(config=TINY / "config.yaml"))
    talker.check(CLONING)
    with pytest.raises(InputError, match="no built-in voice"):
        talker.check(SpeechRequest("Hi."))
    talker.check(talker.model.warm_up_request(SpeechRequest("Hi.")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "klingon"}, "model.variant is 'klingon'"),
        ({"variant": "french", "config": "a.yaml"}, "Give one of them"),
        ({"config": "absent.yaml"}, "model.config"),
        ({"checkpoint": "some/one", "variant": "french"}, "nor one of the makers' repositories"),
        ({"checkpoint": DATA / "drifting", "flow_steps": 2}, "takes one step"),
        ({"flow_steps": 0}, "model.flow_steps"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        PocketTTS(**options)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"speaker": "nobody"}, "input.speaker is 'nobody'.*alba"),
        ({"instruct": "Whisper."}, "input.instruct is set"),
        ({"voice": Voice(np.ones(8, np.float32))}, "another model's"),
        ({"voice": Voice(codes=np.ones((3, 9), np.float32))}, "not this model's 8 latent values"),
    ],
)
def test_bad_requests_are_refused(fields, message):
    with pytest.raises(InputError, match=message):
        Talker(TINY, device="cpu").check(SpeechRequest("Hi.", **fields))


def test_another_model_s_voice_and_an_encoder_of_zeros_are_refused(tmp_path):
    folder = shutil.copytree(TINY, tmp_path / "copy")
    shutil.copy(DATA / "drifting" / "embeddings" / "alba.safetensors", folder / "embeddings" / "other.safetensors")
    edit_tensors(folder / "model.safetensors", lambda tensors: tensors["mimi.downsample.conv.conv.weight"].zero_())
    talker = pocket_talker(folder)
    with pytest.raises(CheckpointError, match=r"other\.safetensors has a cache of"):
        talker.check(SpeechRequest("Hi.", speaker="other"))
    with pytest.raises(InputError, match="can't clone"):
        talker.prepare_voice(CLONING.ref_audio)
