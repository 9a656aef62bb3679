"""Tiny random checkpoints, saved by `transformers` and held against it."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

from stepgraph import (
    LM,
    CausalLM,
    CheckpointError,
    FlashCache,
    Greedy,
    InputError,
    PerLayer,
    StaticCache,
    TextRequest,
    TopK,
    WindowedCache,
)
from stepgraph.pipelines.models.lm.detokenizer import Detokenizer
from tests.language_models import END, FAMILIES, reference_tokens, save_tiny_lm
from tests.support import CACHES, ENGINES, STRATEGIES, chunks_of, edit_json, results

TEXT, COUNT = "Tide, 你好 and a boat.", 20


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    save_tiny_lm(folder, "llama")
    return folder


@pytest.fixture
def copy(llama, tmp_path):
    return shutil.copytree(llama, tmp_path / "copy")


def greedy(checkpoint, device="cpu", **options):
    return LM(
        checkpoint, **{"sampler": Greedy(), "cache": CACHES["static"], "dtype": "float32"} | options, device=device
    )


def tokens_of(lm, text=TEXT, **options):
    return lm.generate(TextRequest(text, **{"max_frames": COUNT} | options)).codes[:, 0].tolist()


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "gpt2"])
def test_each_family_equals_transformers_from_shards(tmp_path, device, family):
    save_tiny_lm(tmp_path, family, shard_size="150KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    expected = {chat: reference_tokens(tmp_path, TEXT, chat, COUNT)[0] for chat in (True, False)}
    assert len(set(expected[True])) > 5
    for cache in CACHES.values() if "sliding" in family else [CACHES["static"]]:  # the model's window holds under all
        with greedy(tmp_path, device, cache=cache) as lm:
            assert {chat: tokens_of(lm, chat=chat) for chat in expected} == expected


@pytest.mark.parametrize(("policy", "cache"), STRATEGIES)
@pytest.mark.parametrize(("place", "kernels"), ENGINES)
def test_every_strategy_equals_transformers(llama, place, kernels, policy, cache):
    with greedy(llama, place, graph=policy, cache=cache, kernels=kernels) as lm:
        assert tokens_of(lm) == reference_tokens(llama, TEXT, True, COUNT)[0]


def test_a_batch_of_unlike_prompts_equals_their_solo_runs(llama, device):
    texts = ["a", TEXT, "A prompt that is long enough to take two passes of the prefill. " * 3]
    with greedy(llama, device, rows=3, cache=FlashCache(capacity=300)) as lm:
        streams = [lm.stream(TextRequest(text, chat=False, max_frames=COUNT)) for text in texts]
        for text, stream in zip(texts, streams, strict=True):
            assert [chunk.codes.item() for chunk in stream] == reference_tokens(llama, text, False, COUNT)[0]


def test_the_checkpoints_own_penalty_covers_the_prompt_and_any_of_its_end_ids_ends(copy, device):
    plain = reference_tokens(copy, TEXT, True, COUNT)[0]
    edit_json(copy / "generation_config.json", lambda config: config.update(repetition_penalty=3.0))
    penalised = reference_tokens(copy, TEXT, True, COUNT)[0]
    edit_json(copy / "generation_config.json", lambda config: config.update(eos_token_id=[END, penalised[12]]))
    with greedy(copy, device) as lm:
        ended = lm.generate(TextRequest(TEXT))
        assert (ended.codes[:, 0].tolist(), ended.finish_reason) == (penalised[:12], "end")
        assert penalised[:12] != plain[:12]
        assert tokens_of(lm, min_frames=15) == reference_tokens(copy, TEXT, True, COUNT, min_new_tokens=15)[0]


def test_an_unpinned_window_is_a_sliding_one_even_for_a_longer_prompt(tmp_path, device):
    save_tiny_lm(tmp_path, "qwen2")
    text = "Much longer than the window, and than one pass. " * 4
    with greedy(tmp_path, device, cache=WindowedCache(window=16, pin_prompt=False)) as lm:
        tokens = tokens_of(lm, text, chat=False, max_frames=50)
    sliding = {"use_sliding_window": True, "sliding_window": 16, "layer_types": ["sliding_attention"] * 5}
    edit_json(tmp_path / "config.json", lambda config: config.update(sliding))
    assert tokens == reference_tokens(tmp_path, text, False, 50)[0]


def test_a_pinned_window_wrapped_three_times_equals_masked_full_attention(tmp_path, device):
    model = save_tiny_lm(tmp_path, "llama")
    prompt = CausalLM(tmp_path).encode("Tide", False)
    with greedy(tmp_path, device, cache=WindowedCache(window=16, capacity=16)) as lm:
        tokens = tokens_of(lm, "Tide", chat=False, min_frames=64, max_frames=64)
        with pytest.raises(InputError, match=r"16 positions.*cache\.window of 16"):
            lm.check(TextRequest("x" * 15, chat=False))
    ids = torch.tensor([prompt + tokens[:-1]])
    places = torch.arange(ids.shape[1])
    ages = places[:, None] - places
    visible = (ages >= 0) & ((places < len(prompt)) | (ages < 16 - len(prompt)))
    logits = model(ids, attention_mask=torch.where(visible, 0.0, -1e30)[None, None]).logits[0, len(prompt) - 1 :]
    assert logits.index_fill(1, torch.tensor([END]), -1e30).argmax(1).tolist() == tokens


def test_configs_of_earlier_transformers_releases(tmp_path):
    save_tiny_lm(tmp_path, "llama3")
    expected = reference_tokens(tmp_path, TEXT, True, COUNT)[0]

    def as_in_version_4(config):
        rope = config.pop("rope_parameters")
        config.update(rope_theta=rope.pop("rope_theta"), rope_scaling=rope, head_dim=None)

    edit_json(tmp_path / "config.json", as_in_version_4)
    assert tokens_of(greedy(tmp_path)) == expected


def test_a_setting_that_would_do_nothing_is_refused(llama):
    with pytest.raises(InputError, match=r"Use sampler\.top_k"):
        greedy(llama).check(TextRequest("Hi", sampler=TopK(depth={"top_k": 2})))


def test_a_full_cache_cuts_the_text_with_a_warning(llama, caplog):
    output = greedy(llama, cache=StaticCache(capacity=12)).generate(TextRequest("Tide", chat=False, min_frames=30))
    assert (len(output.codes), output.finish_reason) == (8, "cache_full")
    assert "text was cut after 8" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "'gpt2' model, and pipeline=lm runs llama, qwen2, qwen3"),
        ({"quantization_config": {}}, "quantized"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "'yarn'.*default, linear, llama3"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"tie_word_embeddings": False}, "lm_head.weight is missing"),
    ],
)
def test_another_architecture_is_refused(copy, change, message):
    edit_json(copy / "config.json", lambda config: config.update(change))
    with pytest.raises(CheckpointError, match=message):
        LM(copy)


def test_missing_and_damaged_files_are_named(tmp_path):
    save_tiny_lm(tmp_path, "qwen3", shard_size="150KB", template=None)
    with pytest.raises(InputError, match="no chat template"):
        LM(tmp_path).check(TextRequest("Hi", chat=True))
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(CheckpointError, match=r"tokenizer.*can't be loaded"):
        LM(tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(CheckpointError, match=r"none of tokenizer\.json"):
        LM(tmp_path)
    shard = max(tmp_path.glob("*.safetensors"))
    shard.unlink()
    with pytest.raises(CheckpointError, match=f"has no {shard.name}"):
        LM(tmp_path)
    edit_json(tmp_path / "model.safetensors.index.json", lambda index: index["weight_map"].update(a="../other"))
    with pytest.raises(CheckpointError, match="files beside it"):
        LM(tmp_path)


@settings(max_examples=40)
@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\ufffd"), max_size=12))
def test_streamed_text_never_splits_a_character(text):
    detokenizer = Detokenizer(lambda ids: bytes(ids).decode(errors="replace"), None)
    detokenizer.reset({0: None})
    pieces = [detokenizer.launch(chunks_of({0: (0, np.array([[byte]]))})).wait()[0] for byte in text.encode()]
    assert "".join(pieces) == text


def test_a_stream_has_a_chunk_for_each_token_and_whole_requests_take_fewer_for_the_same_text(llama, monkeypatch):
    request = TextRequest(TEXT, min_frames=COUNT, max_frames=COUNT)
    counts = []
    launch = Detokenizer.launch
    monkeypatch.setattr(Detokenizer, "launch", lambda own, chunks: counts.append(chunks.counts) or launch(own, chunks))
    with greedy(llama) as lm:
        text = lm.generate(request).text
        assert np.concatenate(counts).tolist() == [1, 1, 2, 4, 8, 4]
        chunks = list(lm.stream(request))
    assert [len(chunk.codes) for chunk in chunks] == [1] * COUNT
    assert "".join(chunk.text for chunk in chunks) == text


def test_the_command_writes_text_and_tokens(command, llama, tmp_path):
    arguments = [f"model.checkpoint={llama}", f"input.text={TEXT}", "input.chat=true", "max_frames=9", "device=cpu"]
    status, output, errors = command("pipeline=lm", "sampler=greedy", "logger=none", *arguments)
    ((folder, result),) = results(tmp_path).items()
    tokens, text = reference_tokens(llama, TEXT, True, 9)
    assert (status, errors, np.load(folder / "codes.npy").tolist()) == (0, "", [[token] for token in tokens])
    assert (folder / "text.txt").read_bytes().decode().rstrip("\ufffd") == text.rstrip("\ufffd")
    assert (result["frames"], result["sample_rate"], result["metrics"]["times_real_time"]) == (9, None, None)
    assert not (folder / "audio.wav").exists()
    assert "\nlength     9 tokens, stopped at max_frames\n" in output
    benchmark = ["task=benchmark", "task.repeats=1", "task.divergence=false"]
    assert "first token in" in command("pipeline=lm", "logger=none", *arguments, *benchmark)[1]


@pytest.mark.gpu
def test_real_widths_and_a_real_vocabulary_in_bfloat16_are_the_same_under_every_policy():
    config = {"model_type": "qwen2", "num_hidden_layers": 4, "hidden_size": 896, "intermediate_size": 4864}
    config |= {"num_attention_heads": 14, "num_key_value_heads": 2, "vocab_size": 151_936, "eos_token_id": [5, 7]}
    model = CausalLM("wide", weights="random", dummy={"checkpoint": "wide", "config": config})
    outputs = []
    for policy in (None, PerLayer(resident_gb=0)):
        with LM(model, graph=policy, cache=FlashCache(), device="cuda") as lm:
            outputs.append(tokens_of(lm, min_frames=COUNT))
    assert outputs[0] == outputs[1]
    assert len(set(outputs[0])) > 5
