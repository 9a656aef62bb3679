import re
import shutil

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from stepgraph import (
    SNAC,
    CheckpointError,
    Eager,
    Greedy,
    InputError,
    Orpheus,
    SpeechRequest,
    StaticCache,
    Talker,
    TopK,
)
from stepgraph.cli.assemble import build_pipeline
from stepgraph.components.sampling.samplers import SamplingValues
from tests.support import ENGINES, composed, edit_json, edit_tensors, engine_of, first_sequence, results
from tests.token_speech import END_OF_SPEECH, FIRST_CODE, original_sound, save_orpheus, save_snac, tiny_orpheus

TEXT = "Well <laugh> that is new."


def original_prompt(folder, text):
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    return [128_259, *ids, 128_009, 128_260, 128_261, 128_257]


def original_codes(folder, text, frames):
    """Greedy, with the original's penalty, and held to the ids that the original's decoder would keep."""
    from transformers import LlamaForCausalLM

    prompt = original_prompt(folder, text)

    def in_range(ids, scores):
        first = FIRST_CODE + (ids.shape[1] - len(prompt)) % 7 * 4096
        kept = torch.full_like(scores, -torch.inf)
        kept[:, first : first + 4096] = scores[:, first : first + 4096]
        return kept

    options = {"do_sample": False, "repetition_penalty": 1.3, "max_new_tokens": 7 * frames, "eos_token_id": None}
    ids = LlamaForCausalLM.from_pretrained(folder).generate(
        torch.tensor([prompt]), logits_processor=[in_range], **options
    )
    return ids[0, len(prompt) :].view(frames, 7).numpy() - FIRST_CODE - 4096 * np.arange(7)


@pytest.fixture(scope="module")
def expected(orpheus):
    return original_codes(orpheus, f"leo: {TEXT}", 16)


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
def test_its_codes_and_sound_are_the_originals(orpheus, expected, device, kernels):
    parts = {"codec": SNAC(orpheus / "quiet_snac"), "sampler": Greedy(), "kernels": kernels}
    with tiny_orpheus(orpheus, device, **parts) as talker:
        chunks = list(talker.stream(SpeechRequest(TEXT, speaker="Leo", min_frames=16, max_frames=16)))
    np.testing.assert_array_equal(np.concatenate([chunk.codes for chunk in chunks]), expected)
    audio = np.concatenate([chunk.audio for chunk in chunks])
    np.testing.assert_allclose(audio, original_sound(orpheus / "quiet_snac", expected), atol=2e-5, rtol=0)
    assert [len(chunk.codes) for chunk in chunks] == [1, 1, 2, 4, 8]


def test_a_head_of_its_own_is_read_and_ends_speech_between_frames(tmp_path):
    folder = save_orpheus(tmp_path, tie_word_embeddings=False)
    save_snac(folder / "snac")
    codes = original_codes(folder, "tara: Hi.", 4)

    def end_in_place_of_the_fourth_frame(tensors):
        tensors["lm_head.weight"][END_OF_SPEECH] = 1.001 * tensors["lm_head.weight"][FIRST_CODE + codes[3, 0]]

    edit_tensors(folder / "model.safetensors", end_in_place_of_the_fourth_frame)
    with tiny_orpheus(folder, sampler=Greedy(), graph=Eager()) as talker:
        speech, longer = (talker.generate(SpeechRequest("Hi.", min_frames=n, max_frames=4)) for n in (None, 4))
    assert (speech.finish_reason, speech.codes.tolist(), len(speech.audio)) == ("end", codes[:3].tolist(), 3 * 2048)
    assert longer.codes.tolist() == codes.tolist()


@pytest.fixture(scope="module")
def talker(orpheus):
    with tiny_orpheus(orpheus, graph=Eager(), cache=StaticCache(capacity=64)) as talker:
        yield talker


def test_its_prompt_and_sampling_are_the_originals(orpheus, talker):
    sequence = first_sequence(talker, SpeechRequest(TEXT, language="en-GB"))
    assert sequence.prompt.ids[0][:, 0].tolist() == original_prompt(orpheus, f"tara: {TEXT}")
    assert sequence.sampling == {"main": SamplingValues(temperature=0.6, top_p=0.8, repetition_penalty=1.3)}
    nameless = Orpheus(orpheus, speakers=[]).prompt_ids("Hi.", SpeechRequest("Hi."))
    assert nameless == original_prompt(orpheus, "Hi.")


def test_a_token_s_spelling_stays_text(talker):
    ids = talker.model.prompt_ids("<custom_token_2> <|begin_of_text|>", SpeechRequest("Hi."))
    assert max(ids[2:-4]) < 256


def test_a_frame_takes_seven_positions_of_the_cache(talker, caplog):
    speech = talker.generate(SpeechRequest("Hi.", min_frames=30))  # 15 positions, and the last code takes none
    assert (speech.finish_reason, len(speech.codes)) == ("cache_full", (64 - 15 + 1) // 7)
    with pytest.raises(InputError, match="leaves no room for a frame in the cache of 64 positions"):
        talker.generate(SpeechRequest("x" * 50))


def test_a_frame_reads_the_backbone_seven_times_and_each_range_once(talker):
    backbone = sum(np.prod(shape) for name, shape in talker.model.source.shapes.items() if "layers" in name)
    rope, norm, heads = 2 * 8, 32, (7 * 4096 + 1) * 32
    assert engine_of(talker).runner.bytes_read == 4 * (7 * (backbone + rope + norm) + heads)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"speaker": "ryan"}, "input.speaker is 'ryan'. Choose one of: tara, leah, jess, leo, dan, mia, zac, zoe"),
        ({"instruct": "Sadly."}, "input.instruct is set"),
        ({"ref_audio": "a.wav"}, "input.ref_audio is set"),
        ({"language": "french"}, "input.language is 'french'"),
        ({"sampler": TopK(depth={"top_k": 2})}, "no such head"),
    ],
)
def test_what_it_has_no_use_for_is_refused(talker, fields, message):
    with pytest.raises(InputError, match=message):
        talker.check(SpeechRequest("Hi.", **fields))


def test_a_folder_is_known_by_its_config_and_a_plain_llama_is_refused(orpheus, tmp_path):
    assert isinstance(Talker(orpheus, codec=SNAC(orpheus / "snac"), device="cpu").model, Orpheus)
    shutil.copy(orpheus / "config.json", tmp_path)
    edit_json(tmp_path / "config.json", lambda config: config.update(vocab_size=128_256))
    with pytest.raises(CheckpointError, match=r"Orpheus draws ids from 128258 to 156937, and .* has 128256"):
        Talker(tmp_path)


def test_a_llama_with_another_codecs_tokens_is_refused(orpheus, tmp_path):
    path = shutil.copytree(orpheus, tmp_path / "other") / "tokenizer.json"
    path.write_text(re.sub(r"<custom_token_(\d+)>", r"<|s_\1|>", path.read_text(encoding="utf-8")), encoding="utf-8")
    with pytest.raises(CheckpointError, match=r"s_10.* where Orpheus has its first code"):
        Talker(path.parent)


def test_the_published_shapes_need_no_files():
    talker = build_pipeline(composed("model=orpheus_3b", "model.weights=random", "device=cpu"))
    assert sum(map(np.prod, talker.model.source.shapes.values())) == 3_300_867_072
    codec = talker.setup.codec
    assert (codec.samples_per_frame, codec.option.context, talker.setup.sampler.name) == (2048, 3, "top_p")


def test_the_benchmark_s_floor_counts_every_pass(orpheus, command, tmp_path):
    where = f"model.checkpoint={orpheus}", f"codec.checkpoint={orpheus / 'snac'}", "cache.capacity=96", "device=cpu"
    task = "task=benchmark", "task.repeats=1", "task.warmup=0", "max_frames=4", "graph=eager", "logger=none"
    status, _, errors = command("model=orpheus_3b", f"input.text={'x' * 43}", *where, *task)
    assert status == 0, errors
    (result,) = results(tmp_path).values()
    with tiny_orpheus(orpheus, graph=Eager()) as talker:
        cache = 7 * (55 + 7 * 4 / 2) * talker.info.cache_bytes_per_position
        assert result["metrics"]["gb_per_frame"] == pytest.approx(
            (talker.info.weight_bytes_per_frame + cache) / 1e9, abs=5e-5
        )
    assert result["metrics"]["top1_agreement"] == 1


def test_the_pretrained_checkpoint_s_tokenizer_has_a_token_past_its_table(tmp_path):
    folder = save_orpheus(tmp_path, vocab_size=156_939)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens([f"<custom_token_{n}>" for n in range(20, 28_683)])
    tokenizer.add_special_tokens(["<|audio|>"])
    assert tokenizer.get_vocab_size() == 156_940
    tokenizer.save(str(folder / "tokenizer.json"))
    assert max(Orpheus(folder).encode("Say <|audio|>.")) < 256
    tokenizer.add_tokens(["<laugh>"])  # a text could encode to this one
    tokenizer.save(str(folder / "tokenizer.json"))
    with pytest.raises(CheckpointError, match="does not fit the model's text table of 156939"):
        Orpheus(folder)
