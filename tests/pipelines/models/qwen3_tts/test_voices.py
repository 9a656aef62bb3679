"""Cloned, saved, designed and fine-tuned voices."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from safetensors.numpy import save_file

from stepgraph import InputError, SpeechRequest, StaticCache, Voice
from stepgraph.components.audio.resampling import resample
from stepgraph.components.codecs.qwen3_tts import Qwen3TTSCodecConfig
from stepgraph.components.loading.checkpoint import RawConfig
from tests.support import (
    DATA,
    TINY,
    TINY_BASE,
    TINY_DESIGN,
    NeverLoads,
    assert_same_speech,
    case_output,
    case_request,
    edit_json,
    edit_tensors,
    tiny_talker,
)

IN_CONTEXT = case_request("clone_long_reference")
REFERENCE = {"ref_audio": IN_CONTEXT.ref_audio, "ref_text": IN_CONTEXT.ref_text, "ref_pad_seconds": 0}
SAMPLES = soundfile.read(IN_CONTEXT.ref_audio, dtype="float32")[0]


def with_voice(request, voice):
    return replace(request, ref_audio=None, ref_text=None, voice=voice)


@pytest.fixture(scope="module")
def base(device):
    with tiny_talker(TINY_BASE, device, rows=2) as talker:
        yield talker


def test_a_saved_voice_speaks_as_its_reference_does_and_holds_none_of_it(base, tmp_path):
    voice = base.prepare_voice(**REFERENCE)
    voice.save(tmp_path / "voices" / "ada.safetensors")
    for given in (voice, tmp_path / "voices" / "ada.safetensors"):
        speech = base.generate(with_voice(IN_CONTEXT, given))
        assert_same_speech([speech], *case_output("clone_long_reference"))
        assert len(speech.audio) == len(speech.codes) * 1920


def test_any_voice_can_be_used_by_its_embedding_alone(base, tmp_path):
    request = case_request("clone_xvector")
    base.prepare_voice(request.ref_audio, xvector_only=True).save(tmp_path / "voice")
    for voice in (Voice.load(tmp_path / "voice"), base.prepare_voice(request.ref_audio, "Good morning.")):
        assert_same_speech([base.generate(with_voice(request, voice))], *case_output("clone_xvector"))


def test_voices_side_by_side_and_one_after_another_do_not_mix(base):
    names = ["clone_long_reference", "clone_xvector", "clone_xvector", "clone_long_reference"]
    for name, speech in zip(names, base.generate(list(map(case_request, names))), strict=True):
        assert_same_speech([speech], *case_output(name))


def test_a_voice_file_of_format_1_opens():
    with tiny_talker(TINY_BASE) as talker:
        speech = talker.generate(with_voice(IN_CONTEXT, DATA / "voice-format-1.safetensors"))
    assert_same_speech([speech], *case_output("clone_long_reference"))


def test_a_reference_at_any_rate_and_in_stereo_gives_the_same_frames(base, tmp_path):
    own = base.prepare_voice(**REFERENCE)
    for rate in (16000, 44100, 48000):
        soundfile.write(tmp_path / "clip.flac", np.outer(resample(SAMPLES, 24000, rate), [1, 1]), rate, "PCM_24")
        voice = base.prepare_voice(tmp_path / "clip.flac", IN_CONTEXT.ref_text, ref_pad_seconds=0)
        assert voice.codes.shape == own.codes.shape == (26, 16)
        assert (voice.codes[:, 0] == own.codes[:, 0]).mean() > 0.8


def test_padding_and_trimming_are_options(base):
    def frames(**options):
        return len(base.prepare_voice((np.pad(SAMPLES, 24000), 24000), IN_CONTEXT.ref_text, **options).codes)

    assert (frames(ref_pad_seconds=0), frames(ref_pad_seconds=0.48), frames()) == (51, 57, frames(ref_pad_seconds=0.5))
    assert 26 <= frames(ref_trim=True, ref_pad_seconds=0) <= 29


def test_a_transcript_that_does_not_fit_its_recording_gets_a_warning(base, caplog):
    base.prepare_voice(**REFERENCE)
    assert not caplog.text
    base.prepare_voice((np.tile(SAMPLES, 15), 24000), "Just three words.")
    assert "far too short" in caplog.text
    base.prepare_voice(IN_CONTEXT.ref_audio, IN_CONTEXT.ref_text * 9)
    assert "far too long" in caplog.text


@pytest.mark.parametrize(
    ("checkpoint", "fields", "message"),
    [
        (TINY, REFERENCE, "CustomVoice model can't clone.*0.6B-Base"),
        (TINY, {"xvector_only": True}, "can't clone"),
        (TINY_DESIGN, {"voice": "ada.safetensors"}, "VoiceDesign model can't clone.*1.7B-Base"),
        (TINY_DESIGN, {"speaker": "ryan"}, "no named speakers.*CustomVoice"),
        (TINY_BASE, {"speaker": "ryan"}, "no named speakers.*CustomVoice"),
        (TINY_BASE, REFERENCE | {"instruct": "Softly."}, "takes no instruction.*VoiceDesign"),
        (TINY_BASE, {}, "no voice of its own.*ref_audio"),
        (TINY_BASE, REFERENCE | {"ref_text": " "}, "ref_text is empty.*xvector_only"),
        (TINY_BASE, REFERENCE | {"ref_text": "a" * 10**7}, "limit of 4000"),
        (TINY_BASE, REFERENCE | {"voice": "ada.safetensors"}, "Give one of them"),
        (TINY_BASE, REFERENCE | {"ref_pad_seconds": 9}, "from 0 to 5"),
        (TINY_BASE, REFERENCE | {"ref_audio": (np.tile(SAMPLES, 30), 24000)}, "61.9 s long, over the limit of 60 s"),
        (TINY_BASE, REFERENCE | {"ref_audio": (np.tile(SAMPLES, 10), 24000)}, "takes 267 positions"),
        (TINY_BASE, {"ref_text": "Hello."}, "ref_audio is not"),
        (TINY_BASE, {"voice": "nowhere.safetensors"}, "can't be read"),
        (TINY_BASE, {"voice": IN_CONTEXT.ref_audio}, "not a saved voice.*input.ref_audio"),
        (TINY_BASE, {"voice": TINY / "model.safetensors"}, "not a saved voice"),
        (TINY_BASE, {"voice": Voice(np.ones(2048, np.float32))}, "2048 wide.*1.7B-Base"),
        (TINY_BASE, {"voice": Voice(np.ones(32, np.float32), np.full((3, 16), 64), "Hi.")}, "16 codebooks of 64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_checkpoint_cannot_do_is_refused_before_anything_is_loaded(checkpoint, fields, message):
    talker = tiny_talker(checkpoint, kernels=NeverLoads())
    with pytest.raises(InputError, match=message):
        talker.stream(SpeechRequest("Hello.", **fields))
    assert talker.setup.encoders.loaded == {}


@pytest.mark.parametrize(
    ("tensors", "metadata", "message"),
    [
        ({"embedding": np.ones(32, np.float32)}, {"format_version": "4"}, "format '4'.*Upgrade"),
        ({"embedding": np.full(32, np.nan, np.float32)}, {}, "damaged"),
        ({"embedding": np.ones(32, np.float32)}, {"text": "Codes are missing."}, "damaged"),
        ({"embedding": np.ones(32, np.float32), "codes": np.full((2, 16), -1)}, {"text": "Hi."}, "damaged"),
    ],
)
def test_a_damaged_or_newer_voice_file_is_named(tmp_path, tensors, metadata, message):
    save_file(tensors, tmp_path / "ada", {"format": "stepgraph-voice", "format_version": "1"} | metadata)
    with pytest.raises(InputError, match=f"ada.*{message}"):
        Voice.load(tmp_path / "ada")


def test_a_fine_tuned_checkpoint_speaks_as_the_embedding_that_was_put_in_it(tmp_path):
    request, folder = case_request("clone_xvector"), shutil.copytree(TINY_BASE, tmp_path / "checkpoint-epoch-2")
    embedding = tiny_talker(TINY_BASE).prepare_voice(request.ref_audio, xvector_only=True).embedding

    def relabel(config):
        config["tts_model_type"] = "custom_voice"
        config["talker_config"].update(spk_id={"Große_Ada": 1000}, spk_is_dialect={"Große_Ada": False})

    def bake_in(tensors):
        for name in list(tensors):
            tensors.pop(name) if name.startswith("speaker_encoder") else tensors.update({name: tensors[name].float()})
        tensors["talker.model.codec_embedding.weight"][1000] = torch.from_numpy(embedding)

    edit_json(folder / "config.json", relabel)
    edit_tensors(folder / "model.safetensors", bake_in)
    with tiny_talker(folder, cache=StaticCache(capacity=64)) as talker:
        for speaker in (None, "Große_Ada", "GROSSE_ADA"):
            speech = talker.generate(replace(request, ref_audio=None, xvector_only=False, speaker=speaker))
            assert_same_speech([speech], *case_output("clone_xvector"))


def test_a_reference_past_ten_seconds_is_encoded_with_all_its_past_in_view():
    config = Qwen3TTSCodecConfig(RawConfig.read(TINY / "speech_tokenizer" / "config.json"))
    assert set(config.encoder().transformer.windows) == {None}
