import re

import huggingface_hub.constants
import pytest
import torch
from safetensors import safe_open

from stepgraph import CheckpointError, Qwen3TTS, Qwen3TTSCodec, SpeechRequest, Talker
from stepgraph.cli.assemble import build
from stepgraph.components.codecs.qwen3_tts import UNUSED_WHEN_CLONING
from stepgraph.components.graph.placement import Placement
from stepgraph.components.loading import weights
from stepgraph.components.loading.weights import WeightReader
from stepgraph.pipelines.models.qwen3_tts.speaker_encoder import SpeakerEncoder
from tests.support import DATA, TINY, TINY_WIDE, MetaWeights, composed, edit_json, edit_tensors, real_tensors

META = torch.device("meta")
HEAD = "talker.codec_head.weight"


@pytest.mark.parametrize(
    ("option", "tensors"),
    [
        *(("0.6b", "0.6B-CustomVoice"), ("1.7b", "1.7B-CustomVoice"), ("1.7b_design", "1.7B-CustomVoice")),
        *(("0.6b_base", "0.6B-Base"), ("1.7b_base", "1.7B-Base")),
    ],
)
def test_every_tensor_of_a_real_model_is_read(option, tensors):
    model = build(composed(f"model=qwen3_tts_{option}", "model.weights=random"), "model")
    real = real_tensors(DATA, tensors)
    assert model.config.shapes() == real
    source = MetaWeights(real)
    model.load(WeightReader(source, META, torch.bfloat16, placement=Placement(META)))
    if model.config.speaker_encoder:
        SpeakerEncoder(model.config.speaker_encoder, WeightReader(source, META, torch.float32))
    assert source.read == set(real)


def test_every_tensor_of_the_real_codec_is_read_or_known_to_be_unused():
    config = composed("model=qwen3_tts_0.6b_base", "model.weights=random")
    codec = build(config, "codec").open(build(config, "model").codec)
    real = real_tensors(DATA, "speech_tokenizer")
    assert codec.source.shapes.items() <= real.items()
    unused = real.keys() - codec.source.shapes.keys()
    assert all(re.match(UNUSED_WHEN_CLONING, name) for name in unused)
    # Projections for the other direction; a flag for each table; two tensors for each of the 16 codebooks not used.
    assert len(unused) == 4 + 32 + 2 * 16
    reader = WeightReader(MetaWeights(real), META, torch.bfloat16)
    codec.read_decoder(reader, 1)
    codec.read_encoder(reader)
    assert reader.source.read == set(codec.source.shapes)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    "name",
    [
        *("config.json", "generation_config.json", "model.safetensors", "vocab.json", "merges.txt"),
        *("speech_tokenizer/config.json", "speech_tokenizer/model.safetensors"),
    ],
)
def test_a_missing_or_truncated_file_is_named(checkpoint, name):
    truncate(checkpoint / name)
    with pytest.raises(CheckpointError, match=f"{name}.*Download"):
        Talker(checkpoint)
    (checkpoint / name).unlink()
    with pytest.raises(CheckpointError, match=f"has no {name}"):
        Talker(checkpoint)


def test_merges_cut_at_a_line_end_are_noticed(checkpoint):
    merges = checkpoint / "merges.txt"
    merges.write_bytes(b"\n".join(merges.read_bytes().split(b"\n")[:100]))
    with pytest.raises(CheckpointError, match=r"merges\.txt"):
        Talker(checkpoint)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop(HEAD), f"{HEAD} is missing"),
        (lambda tensors: tensors.update(extra=torch.ones(1)), "extra has no place"),
        (lambda tensors: tensors.update({HEAD: torch.ones(3, 4)}), r"has shape \[3, 4\], not \[1088, 32\]"),
        (lambda tensors: tensors.update({HEAD: tensors[HEAD].to(torch.int8)}), "stored as I8"),
    ],
)
def test_a_mismatched_tensor_is_named(checkpoint, change, message):
    edit_tensors(checkpoint / "model.safetensors", change)
    with pytest.raises(CheckpointError, match=message):
        Talker(checkpoint)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config.json", lambda c: c.update(model_type="gpt2"), "model_type .* is 'gpt2'"),
        ("config.json", lambda c: c.update(tts_model_type="base"), "speaker_encoder_config.* is missing"),
        ("config.json", lambda c: c.update(tts_model_type="singer"), "one of custom_voice, voice_design, base"),
        ("config.json", lambda c: c["talker_config"].pop("text_vocab_size"), "config.text_vocab_size .* is missing"),
        ("config.json", lambda c: c["talker_config"].pop("head_dim"), r"k_norm.weight has shape \[16\], not \[8\]"),
        ("config.json", lambda c: c["talker_config"].update(num_hidden_layers=2), "has no place"),
        ("config.json", lambda c: c["talker_config"]["spk_id"].update(ryan=9999), "an id from 0 to 1087"),
        ("generation_config.json", lambda c: c.update(subtalker_top_k=1.5), "subtalker_top_k is 1.5"),
        ("speech_tokenizer/config.json", lambda c: c["decoder_config"].update(num_quantizers=8), "8 codebooks"),
    ],
)
def test_a_wrong_config_entry_is_named(checkpoint, name, change, message):
    edit_json(checkpoint / name, change)
    with pytest.raises(CheckpointError, match=message):
        Talker(checkpoint)


def test_a_folder_without_a_codec_names_the_key_for_one():
    with pytest.raises(CheckpointError, match=r"codec\.checkpoint"):
        Talker(TINY_WIDE)


@pytest.mark.parametrize("name", ["./nowhere", "/no/such/folder", str(TINY / "config.json")])
def test_a_path_that_is_no_folder_is_not_looked_for_on_the_hub(name):
    with pytest.raises(CheckpointError, match="which is not a folder"):
        Qwen3TTS(name)


def test_the_library_never_falls_back_to_random_weights():
    with pytest.raises(CheckpointError, match="hf download nobody/nothing"):
        Qwen3TTS("nobody/nothing")


def test_a_hub_id_loads_from_the_hubs_cache_at_its_revision(checkpoint, tmp_path, monkeypatch):
    commit, repository = "a" * 40, tmp_path / "hub" / "models--someone--tiny"
    for folder in ("snapshots", "refs"):
        (repository / folder).mkdir(parents=True)
    checkpoint.rename(repository / "snapshots" / commit)
    (repository / "refs" / "v1").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))

    with Talker(Qwen3TTS("someone/tiny", revision="v1"), device="cpu") as talker:
        assert len(talker.generate(SpeechRequest("Hello.", max_frames=2)).codes) == 2
    with pytest.raises(CheckpointError, match="could not be fetched"):
        Qwen3TTS("someone/tiny", revision="v2")


def test_cached_weights_are_opened_without_asking_the_hub_and_a_part_of_them_is_not(checkpoint, tmp_path, monkeypatch):
    repository, asked = tmp_path / "hub" / "models--someone--tiny", []
    for folder in ("snapshots", "refs"):
        (repository / folder).mkdir(parents=True)
    snapshot = checkpoint.rename(repository / "snapshots" / ("a" * 40))
    (repository / "refs" / "main").write_text(snapshot.name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **_: asked.append(name) or snapshot)
    assert (Talker("someone/tiny", device="cpu").speakers != [], asked) == (True, [])
    (snapshot / "merges.txt").unlink()
    with pytest.raises(CheckpointError, match=r"merges\.txt"):
        Talker("someone/tiny", device="cpu")
    assert asked == ["someone/tiny"]


def test_every_size_comes_from_the_config(checkpoint):
    """Other codebook counts, strides, heads and widths than any shipped checkpoint's."""
    odd = {"num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 12, "hidden_size": 20}

    def change_model(config):
        config["talker_config"].update(num_code_groups=5)
        config["talker_config"]["code_predictor_config"].update(odd)

    def change_codec(config):
        config["decoder_config"].update(odd, num_quantizers=5, upsample_rates=[3, 2], upsampling_ratios=[5])

    edit_json(checkpoint / "config.json", change_model)
    edit_json(checkpoint / "speech_tokenizer" / "config.json", change_codec)
    with Talker(Qwen3TTS(checkpoint, weights="random"), codec=Qwen3TTSCodec(chunk_frames=3), device="cpu") as talker:
        speech = talker.generate(SpeechRequest("Hello.", min_frames=7, max_frames=7))
    assert (speech.codes.shape, speech.audio.shape, talker.info.weights) == ((7, 5), (7 * 30,), "random")


def test_a_load_opens_a_file_anew_only_after_it_has_read_much_and_leaves_none_open(monkeypatch):
    opened, source = [], Qwen3TTS(TINY).source
    reader = WeightReader(source, torch.device("cpu"), torch.float32)
    expected = {name: reader.read(name) for name in source.shapes}
    monkeypatch.setattr(weights, "safe_open", lambda *a, **k: (opened.append(a), safe_open(*a, **k))[1])
    monkeypatch.setattr(weights, "MOST_MAPPED_BYTES", sum(tensor.numel() for tensor in expected.values()) // 2)
    with weights.keeping_files_open():
        assert all(torch.equal(reader.read(name), tensor) for name, tensor in expected.items())
    assert 1 < (count := len(opened)) <= 9
    reader.read(HEAD)
    assert len(opened) == count + 1
