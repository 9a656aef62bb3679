"""The page that builds Higgs Audio v2, run as it stands, against `transformers` on small random checkpoints."""

import ast
import importlib
import runpy
import shlex
import sys
import zlib

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

import stepgraph
from stepgraph import Greedy, SpeechRequest, StaticCache, Talker
from tests.support import ENGINES, doc_blocks, results

PAGE = "guides/higgs.md"
SEED = 0  # with it, some of the texts end by themselves, and none ends at once
CODEBOOKS, START, END = 4, 1024, 1025
MARKS = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|audio_eos|>"]
MARKS += ["<|audio_out_bos|>", "<|AUDIO_OUT|>", "<|reserved_special_token_6|>"]
TEXTS = ["Hello there.", "The tide is out.", "Go."]


def drawn(name, like):
    """Standard normal values that depend on no library's way to initialise a model."""
    chance = np.random.default_rng([SEED, zlib.crc32(name.encode())])
    return torch.from_numpy(chance.standard_normal(like.shape, np.float32))


def save_model(folder):
    from transformers import HiggsAudioV2Config, HiggsAudioV2ForConditionalGeneration

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(MARKS)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 264}
    ids = {"eos_token_id": 259, "pad_token_id": 0, "audio_bos_token_id": 261}
    ids |= {"audio_token_id": 262, "audio_delay_token_id": 263}
    config = HiggsAudioV2Config(**sizes, **ids, num_codebooks=CODEBOOKS, codebook_size=1026)
    original = HiggsAudioV2ForConditionalGeneration(config, use_text_head=True).eval().requires_grad_(False)
    for name, weight in original.named_parameters():
        weight.copy_(0.25 * drawn(name, weight) + ("norm" in name))
    heads = original.audio_lm_head.weight.view(CODEBOOKS, 1026, -1)
    heads[1:, END] = heads[:, START] = 0  # as in a trained model, the first codebook ends first
    heads[0, END] *= 1.7
    original.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text("{}")
    return original


def save_codec(folder):
    from transformers import HiggsAudioV2TokenizerConfig, HiggsAudioV2TokenizerModel

    acoustic = {"model_type": "dac", "encoder_hidden_size": 2, "decoder_hidden_size": 32, "hidden_size": 8}
    acoustic |= {"downsampling_ratios": [8, 5, 4, 2, 3], "upsampling_ratios": [8, 5, 4, 2, 3]}
    semantic = {"model_type": "hubert", "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    semantic |= {"intermediate_size": 16, "conv_dim": [4] * 7}
    config = HiggsAudioV2TokenizerConfig(
        acoustic_model_config=acoustic, semantic_model_config=semantic, target_bandwidths=[1], codebook_dim=8
    )
    original = HiggsAudioV2TokenizerModel(config).eval().requires_grad_(False)
    for name, weight in original.state_dict().items():
        if name.endswith(".embed"):
            weight.copy_(drawn(name, weight))
        elif name.endswith("bias"):
            weight.zero_()
        elif weight.dim() > 1 and not name.endswith("alpha"):
            gain = 0.1 if weight.shape[2:] == (1,) else 0.7  # a residual unit adds little
            weight.copy_(gain * weight[0].numel() ** -0.5 * drawn(name, weight))
    original.save_pretrained(folder)
    return original


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The page's folder, its model and its codec, and the original with its processor."""
    from transformers import DacFeatureExtractor, HiggsAudioV2Processor, PreTrainedTokenizerFast

    folder = tmp_path_factory.mktemp("higgs")
    original = save_model(folder / "small-higgs")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "small-higgs/tokenizer.json"), pad_token=MARKS[3])
    extractor = DacFeatureExtractor(hop_length=1, sampling_rate=24000)
    processor = HiggsAudioV2Processor(extractor, tokenizer, save_codec(folder / "small-higgs-codec"))
    for block in [*doc_blocks(PAGE, "python"), *doc_blocks(PAGE, "yaml")]:
        path = folder / block.splitlines()[0].removeprefix("# ")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block)
    sys.path.insert(0, str(folder))
    higgs = importlib.import_module("higgs")
    yield (
        folder,
        higgs.Higgs(folder / "small-higgs"),
        higgs.HiggsCodec(folder / "small-higgs-codec"),
        original,
        processor,
    )
    sys.path.remove(str(folder))


def original_speech(original, processor, text, recording):
    """The codes up to the first end id, and their sound."""

    def turn(role, content):
        return f"<|start_header_id|>{role}<|end_header_id|>\n\n{content}"

    prompt = "<|begin_of_text|>" + turn("system", "Generate audio following instruction.<|eot_id|>")
    if recording is not None:
        prompt += turn("user", "Hi.<|eot_id|>")
        prompt += turn("assistant", "<|audio_out_bos|><|AUDIO_OUT|><|audio_eos|><|eot_id|>")
    prompt += turn("user", f"{text}<|eot_id|>") + turn("assistant", "<|audio_out_bos|>")
    inputs = processor(text=prompt, audio=recording, return_tensors="pt", add_special_tokens=False)
    steps = original.generate(**inputs, do_sample=False, max_new_tokens=1 + 40 + CODEBOOKS - 1)[0]
    known = 0 if recording is None else inputs["audio_input_ids"].shape[1]
    codes = processor.revert_delay_pattern(steps[known + 1 :])
    codes = codes[: [*codes[:, 0].tolist(), END].index(END)]
    return codes.numpy(), processor.audio_tokenizer.decode(codes.T[None]).audio_values[0, 0].clamp(-1, 1).numpy()


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
def test_its_codes_and_sound_are_the_original_s_with_and_without_a_voice(page, device, kernels, tmp_path):
    import soundfile

    _, model, codec, original, processor = page
    recording = np.random.default_rng(0).uniform(-0.3, 0.3, 28_800).astype(np.float32)
    soundfile.write(tmp_path / "voice.wav", recording, 24000, "FLOAT")
    cloned = {"ref_audio": tmp_path / "voice.wav", "ref_text": "Hi.", "ref_pad_seconds": 0.0}
    cases = [(text, voice) for text in TEXTS for voice in (None, recording)]
    requests = [SpeechRequest(text, max_frames=40, **({} if voice is None else cloned)) for text, voice in cases]
    parts = {"codec": codec, "kernels": kernels, "sampler": Greedy(), "cache": StaticCache(capacity=256)}
    with Talker(model, device=device, dtype="float32", rows=2, **parts) as talker:
        made = talker.generate(requests)
    for speech, case in zip(made, cases, strict=True):
        codes, audio = original_speech(original, processor, *case)
        assert speech.codes.tolist() == codes.tolist()
        np.testing.assert_allclose(speech.audio, audio, atol=1e-4)
    assert {speech.finish_reason for speech in made} == {"end", "max_frames"}
    assert 0.01 < made[0].audio.std() < 0.9


def test_its_check_and_its_command_run(page, command, tmp_path, monkeypatch, capsys):
    folder, model, *_ = page
    monkeypatch.chdir(folder)
    runpy.run_path("check_higgs.py")
    assert "with an ending" in capsys.readouterr().out
    assert model.cache_sizes == (2, 2, 8)

    words = shlex.split(*doc_blocks(PAGE, "bash"))[3:]
    small = "model.checkpoint=small-higgs", "codec.checkpoint=small-higgs-codec", f"hydra.run.dir={tmp_path}/run"
    status, _, errors = command(*words, *small, "device=cpu", "logger=none", "max_frames=2", "graph=eager")
    assert (status, [run["frames"] for run in results(tmp_path).values()]) == (0, [2]), errors


def test_it_uses_public_names_alone():
    nodes = [node for block in doc_blocks(PAGE, "python") for node in ast.walk(ast.parse(block))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and "stepgraph" in node.module}
    assert modules == {"stepgraph", "stepgraph.modeling", "stepgraph.testing"}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "stepgraph"]
    assert {node.attr for node in attributes} <= set(stepgraph.__all__)
