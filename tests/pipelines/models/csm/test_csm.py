"""CSM against `transformers`, on tiny checkpoints that it saves."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from stepgraph import (
    CSM,
    CheckpointError,
    Greedy,
    InputError,
    SmallVoice,
    SpeechRequest,
    StaticCache,
    Talker,
    TopK,
    Voice,
)
from stepgraph.pipelines.models.csm import CODE_TABLE, DEPTH_TABLE
from tests.listening import DATA
from tests.support import ENGINES, STRATEGIES, TINY, composed, edit_json, edit_tensors, results

TEXT, TRANSCRIPT, FRAMES, CODES = "The queen <|end_of_text|> sold it.", "His brother followed.", 6, 32
STACK = {"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 8}
ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 32.0, "original_max_position_embeddings": 16}
MIMI = {"num_filters": 4, "hidden_size": 16, "upsample_groups": 16, "intermediate_size": 16, "num_hidden_layers": 1}
MIMI |= {"num_attention_heads": 2, "num_key_value_heads": 2, "codebook_size": CODES, "num_quantizers": 4}
MIMI |= {"codebook_dim": 8, "vector_quantization_hidden_dimension": 8, "model_type": "mimi"}


def save_tiny_csm(folder, tied=True, **saving):
    """With its own Mimi, and the small voice's tokenizer."""
    from transformers import CsmConfig, CsmForConditionalGeneration

    shared = STACK | {"num_codebooks": 4, "vocab_size": CODES + 3, "num_key_value_heads": 2}
    shared["rope_parameters"] = ROPE | {"low_freq_factor": 0.125, "high_freq_factor": 0.5}
    ids = {"bos_token_id": 0, "pad_token_id": 2, "audio_token_id": 2, "audio_eos_token_id": 3}
    config = CsmConfig(
        **shared,
        **ids,
        text_vocab_size=545,
        codebook_pad_token_id=CODES + 2,
        tie_codebooks_embeddings=tied,
        depth_decoder_config=shared | {"hidden_size": 16, "backbone_hidden_size": 24},
        codec_config=MIMI,
    )
    model, generator = CsmForConditionalGeneration(config).eval(), torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        positive = "cluster" in name or name.endswith("norm.weight")
        tensor.uniform_(0.5, 1, generator=generator) if positive else tensor.normal_(0, 0.2, generator=generator)
    model.lm_head.weight.data[CODES:] = 0  # a trained model never draws the ids that are no codes
    model.depth_decoder.codebooks_head.weight.data[:, :, CODES:] = 0
    model.save_pretrained(folder, **saving)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(SmallVoice().folder / name, folder)
    return model


def reference(model, folder, recording=None):
    """The codes and the sound of `generate`."""
    from transformers import AutoTokenizer

    tokenizer, inputs = AutoTokenizer.from_pretrained(folder, split_special_tokens=True), {}
    ids = tokenizer.encode(f"[7]{TEXT}")
    if recording is not None:
        ids = [*tokenizer.encode(f"[7]{TRANSCRIPT}"), *[2] * -(-len(recording) // 1920), 3, *ids]
        inputs = {"input_values": torch.from_numpy(recording)[None, None]}
        inputs["input_values_cutoffs"] = torch.tensor([[len(recording)]])
    greedy = {"do_sample": False, "depth_decoder_do_sample": False, "max_new_tokens": FRAMES}
    inputs["attention_mask"] = torch.ones(1, len(ids), dtype=torch.int64)
    made = model.generate(torch.tensor([ids]), **inputs, **greedy, output_audio=True, return_dict_in_generate=True)
    return made.sequences[0].numpy(), made.audio[0].numpy().clip(-1, 1)


def speech_of(model, device="cpu", request=None, **parts):
    request = request or SpeechRequest(TEXT, speaker=7, max_frames=FRAMES)
    with Talker(model, sampler=Greedy(), device=device, dtype="float32", **parts) as talker:
        return talker.generate(request)


def assert_as_reference(speech, expected):
    np.testing.assert_array_equal(speech.codes, expected[0])
    np.testing.assert_allclose(speech.audio, expected[1], atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("csm")
    model = save_tiny_csm(folder)
    return folder, model, reference(model, folder)


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copytree(tiny[0], tmp_path / "copy")


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
@pytest.mark.parametrize(("policy", "cache"), STRATEGIES)
def test_codes_and_sound_are_those_of_transformers(tiny, device, kernels, policy, cache):
    folder, _, expected = tiny
    assert len(np.unique(expected[0])) > 8
    assert_as_reference(speech_of(CSM(folder), device, graph=policy, cache=cache, kernels=kernels), expected)


def test_a_folder_is_known_by_its_model_type(tiny, copy):
    assert (type(Talker(tiny[0], device="cpu").model), Talker(TINY, device="cpu").speakers != []) == (CSM, True)
    edit_json(copy / "config.json", lambda config: config.update(model_type="bert"))
    with pytest.raises(CheckpointError, match="is 'bert', and must be 'qwen3_tts' or 'csm'"):
        Talker(copy)


def test_a_recording_is_context_and_so_is_its_saved_voice(tiny, command, tmp_path):
    import soundfile

    (folder, model, _), recording = tiny, DATA / "recording.wav"
    expected = reference(model, folder, soundfile.read(recording, dtype="float32")[0])
    keys = ["model=csm_1b", f"model.checkpoint={folder}", "device=cpu", "logger=none", "input.speaker=7"]
    cloning = [f"input.ref_audio={recording}", f"input.ref_text={TRANSCRIPT}"]
    assert command("task=voice", *keys, *cloning, "output.path=ada.safetensors")[0] == 0
    for voice in (cloning, ["input.voice=ada.safetensors"]):
        assert command(*keys, *voice, f"input.text={TEXT}", "sampler=greedy", f"max_frames={FRAMES}")[0] == 0
    assert [np.load(run / "codes.npy").tolist() for run in results(tmp_path)] == [expected[0].tolist()] * 2


def test_the_weights_that_the_config_names_are_read_and_no_others(tmp_path):
    model = save_tiny_csm(tmp_path, max_shard_size="100KB")
    (tmp_path / "model.safetensors.index.json").rename(tmp_path / "transformers.safetensors.index.json")
    edit_json(tmp_path / "config.json", lambda c: c.update(transformers_weights="transformers.safetensors.index.json"))
    (tmp_path / "model.safetensors").write_text("another layout")
    assert_as_reference(speech_of(tmp_path), reference(model, tmp_path))


def test_tied_tables_may_be_stored_under_either_name_or_both(tiny, copy):
    tensors = {name: tensor.clone() for name, tensor in load_file(copy / "model.safetensors").items()}
    tables = [tensors.pop(name, None) for name in (CODE_TABLE, DEPTH_TABLE)]
    table = next(table for table in tables if table is not None)
    for names in ([CODE_TABLE], [DEPTH_TABLE], [CODE_TABLE, DEPTH_TABLE]):
        save_file(tensors | {name: table.clone() for name in names}, copy / "model.safetensors")
        assert_as_reference(speech_of(copy), tiny[2])


def test_tables_that_are_not_tied_are_each_used(tmp_path):
    model = save_tiny_csm(tmp_path, tied=False)
    assert_as_reference(speech_of(tmp_path), reference(model, tmp_path))


class Draws(TopK):
    """The ids that are no codes if it could, and else code 0."""

    def adjust(self, logits):
        ids = torch.arange(logits.shape[1], device=logits.device)
        return logits + 1e4 * (ids == 0) + 1e5 * (ids >= CODES)


@pytest.mark.parametrize(("device", "kernels"), ENGINES)
def test_a_frame_of_zeros_ends_the_speech_once_it_may_and_is_no_part_of_it(tiny, device, kernels):
    with Talker(tiny[0], sampler=Draws(), kernels=kernels, device=device, dtype="float32", rows=2) as talker:
        speeches = talker.generate([SpeechRequest(TEXT, min_frames=frames) for frames in (0, 5)])
    assert [(speech.codes.tolist(), speech.finish_reason) for speech in speeches] == [
        ([], "end"),
        ([[0] * 4] * 5, "end"),
    ]


@pytest.mark.parametrize("live", [False, True])
def test_later_pieces_of_a_long_text_hear_the_first_and_so_keep_its_voice(tiny, live):
    first, second = "The baker sold the boat. " * 6, "The queen found the door. " * 6
    with Talker(tiny[0], sampler=Greedy(), cache=StaticCache(capacity=1024), device="cpu", rows=2) as talker:
        with talker.stream(SpeechRequest(iter([first, second]) if live else first + second)) as stream:
            codes = np.concatenate([chunk.codes for chunk in stream])
        opening, rest = np.split(codes, [stream.pieces[0].frames])
        alone = SpeechRequest(second.strip(), max_frames=8)
        heard, unheard = talker.generate([replace(alone, voice=Voice(None, opening, first.strip())), alone])
    assert len(stream.pieces) == 2
    assert rest[:8].tolist() == heard.codes.tolist() != unheard.codes.tolist()


def test_int8_takes_less_memory_and_speaks(tiny):
    talkers = [Talker(CSM(tiny[0], quantize=kind), device="cpu", sampler=Greedy()) for kind in (None, "int8")]
    exact, rounded = (talker.generate(SpeechRequest(TEXT, speaker=7, max_frames=FRAMES)) for talker in talkers)
    assert talkers[1].info.weight_bytes < talkers[0].info.weight_bytes
    assert rounded.codes[0].tolist() == exact.codes[0].tolist()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"speaker": "ryan"}, "input.speaker is 'ryan'. Give a number from 0 to 99"),
        ({"speaker": 100}, "input.speaker is 100. Give a number from 0 to 99"),
        ({"language": "de"}, "input.language is 'de'. Choose one of: auto, english"),
        ({"instruct": "Whisper."}, "input.instruct is set, but this model has no use for it"),
        ({"stream_text": True}, "input.stream_text is set, but this model has no use for it"),
        ({"ref_audio": DATA / "recording.wav", "ref_text": ""}, r"input.ref_text is empty.* says\.$"),
        (
            {"ref_audio": DATA / "recording.wav", "whisper": "nobody/nothing"},
            "Whisper must find the words.*hf download",
        ),
        ({"voice": Voice(np.ones(4, np.float32))}, "another model's"),
        ({"voice": Voice(None, np.full((2, 4), CODES), "Hi.")}, "not this model's 4 codebooks of 32"),
    ],
)
def test_what_it_can_t_do_is_refused(tiny, fields, message):
    with pytest.raises(InputError, match=message):
        Talker(tiny[0], device="cpu").check(SpeechRequest(TEXT, **fields))


def test_a_tensor_that_does_not_belong_is_named(copy):
    edit_tensors(copy / "model.safetensors", lambda tensors: tensors.update(extra=torch.zeros(1)))
    with pytest.raises(CheckpointError, match="extra has no place"):
        CSM(copy)


def test_the_real_model_has_the_tensors_that_transformers_gives_it():
    from transformers import CsmConfig, CsmForConditionalGeneration
    from transformers.core_model_loading import revert_weight_conversion

    with torch.device("meta"):
        model = CsmForConditionalGeneration(CsmConfig())
    real = {name: tuple(x.shape) for name, x in revert_weight_conversion(model, model.state_dict()).items()}  # as saved
    config = composed("model=csm_1b")
    talker = Talker(CSM(weights="random", dummy=config["model"]["dummy"]), device="cpu")
    ours = talker.model.source.shapes | {
        f"codec_model.{name}": shape for name, shape in talker.setup.codec.source.shapes.items()
    }
    assert {name: real[name] for name in ours} == ours
    assert all(name == DEPTH_TABLE or name.endswith(".initialized") for name in real.keys() - ours.keys())
    assert config["codec"]["_target_"] == "stepgraph.Mimi"
