"""VoxCPM2 against its makers' package, on a small random checkpoint that the package wrote."""

import hashlib
import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import save_file

from stepgraph import (
    AudioVAE,
    CheckpointError,
    Eager,
    InputError,
    PerLayer,
    SpeechRequest,
    StaticCache,
    Talker,
    TorchKernels,
    TritonKernels,
    Voice,
    VoxCPM2,
)
from stepgraph.cli.assemble import build
from stepgraph.components.codecs.audio_vae_config import AudioVAEConfig
from stepgraph.components.loading.weights import WeightNormed, WeightReader
from stepgraph.testing import check_model
from tests.serving import ON_CPU, serving
from tests.support import ENGINES, ROOT, MetaWeights, composed, edit_json, edit_tensors, first_sequence

DATA = ROOT / "tests" / "data" / "voxcpm2"
CHECKPOINT, RECORDING = DATA / "checkpoint", DATA / "recording.wav"
CASES = json.loads((DATA / "cases.json").read_text(encoding="utf-8"))
SMALL = ["model=voxcpm2", f"model.checkpoint={CHECKPOINT}", "cache.capacity=128", "model.flow_steps=2"]
FRAME_SAMPLES = 480


def small_talker(model=CHECKPOINT, device="cpu", **options):
    return Talker(model, device=device, **{"dtype": "float32", "cache": StaticCache(capacity=128)} | options)


def request_of(name):
    fields = CASES[name]
    return SpeechRequest(**fields | ({"ref_audio": RECORDING} if "ref_audio" in fields else {}))


def assert_is_the_makers(name, speech, frames=None):
    """With `frames`, only so many were asked for."""
    with np.load(DATA / "outputs.npz") as outputs:
        latents = outputs[f"{name}.latents"][:frames]
        audio = outputs[f"{name}.audio"][: len(latents) * FRAME_SAMPLES]
    assert speech.finish_reason == ("end" if frames is None else "max_frames")
    np.testing.assert_allclose(speech.codes, latents, atol=2e-4, rtol=0)
    np.testing.assert_allclose(speech.audio, audio, atol=2e-5, rtol=0)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(CHECKPOINT, tmp_path / "checkpoint")


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize(("device", "kernels"), ENGINES)
def test_latents_sound_and_endings_are_the_makers_alone_and_in_a_batch(device, kernels, rows):
    with small_talker(device=device, kernels=kernels, rows=rows) as talker:
        speeches = talker.generate(list(map(request_of, CASES)))
    for name, speech in zip(CASES, speeches, strict=True):
        assert_is_the_makers(name, speech)


def test_the_fused_kernels_agree_with_their_twins(fused, device, copy):
    """The model is smaller still, since the interpreter is slow."""

    def shrink(config):
        config["lm_config"].update(num_hidden_layers=1, num_attention_heads=1, num_key_value_heads=1)
        config["encoder_config"].update(num_layers=1, num_heads=1)
        config["dit_config"].update(num_layers=1, num_heads=1)
        config["audio_vae_config"].update(encoder_rates=[2], decoder_rates=[6], decoder_dim=8)

    edit_json(copy / "config.json", shrink)
    model = VoxCPM2(copy, weights="random", flow_steps=2)
    request = SpeechRequest("Hi.", min_frames=2, max_frames=2)
    speeches = []
    for kernels in (TritonKernels(), TorchKernels()):
        parts = {"kernels": kernels, "graph": Eager(), "codec": AudioVAE(chunk_frames=1)}
        with small_talker(model, device, cache=StaticCache(capacity=8), **parts) as talker:
            speeches.append(talker.generate(request))
    np.testing.assert_allclose(speeches[0].codes, speeches[1].codes, atol=2e-4, rtol=0)
    np.testing.assert_allclose(speeches[0].audio, speeches[1].audio, atol=2e-5, rtol=0)


def test_it_keeps_the_contract_under_every_policy_and_cache():
    model = VoxCPM2(CHECKPOINT, flow_steps=2)
    assert len(check_model(model, [SpeechRequest("Hi.")], frames=2, rows=2, capacity=32)) >= 8


def test_streamed_layers_and_a_vae_in_safetensors_change_nothing(copy, device):
    save_file(torch.load(copy / "audiovae.pth")["state_dict"], copy / "audiovae.safetensors")
    (copy / "audiovae.pth").unlink()
    with small_talker(copy, device, graph=PerLayer(resident_gb=0)) as talker:
        assert_is_the_makers("plain", talker.generate(request_of("plain")))


@pytest.mark.parametrize("options", [{"dtype": "bfloat16"}, {"model": VoxCPM2(CHECKPOINT, quantize="int8")}])
def test_narrower_weights_give_nearly_the_same_first_frame(device, options):
    with small_talker(device=device, **options) as talker, np.load(DATA / "outputs.npz") as outputs:
        (frame,) = talker.generate(replace(request_of("plain"), max_frames=1)).codes
        exact = outputs["plain.latents"][0]
    assert np.linalg.norm(frame - exact) < 0.1 * np.linalg.norm(exact)


def test_a_saved_voice_speaks_as_its_recording_does(tmp_path):
    with small_talker(graph=Eager()) as talker:
        for name in ("cloned", "continued"):
            request = request_of(name)
            talker.prepare_voice(RECORDING, request.ref_text).save(tmp_path / name)
            saved = replace(request, ref_audio=None, ref_text=None, voice=tmp_path / name, max_frames=4)
            assert_is_the_makers(name, talker.generate(saved), frames=4)


def test_an_instruction_sets_a_voice_s_words_aside():
    talker = small_talker()
    latents = np.ones((5, 24), np.float32)
    requests = (SpeechRequest("Hi.", instruct="slowly", voice=Voice(codes=latents, text=text)) for text in ("A.", None))
    with_words, without = (first_sequence(talker, request).prompt for request in requests)
    np.testing.assert_array_equal(with_words.ids[0], without.ids[0])
    assert with_words.codec_context is None


def test_later_pieces_clone_the_designed_voice_of_the_first(monkeypatch):
    voices = []

    def prompter(model, request, voice, write=VoxCPM2.prompter):
        voices.append((voice, request.instruct))
        return write(model, request, voice)

    monkeypatch.setattr(VoxCPM2, "prompter", prompter)
    request = SpeechRequest('The ferry left. <break time="20ms"/> It came back.', instruct="calm")
    with small_talker(VoxCPM2(CHECKPOINT, flow_steps=2), graph=Eager()) as talker:
        speech = talker.generate(request)
    voice, instruction = voices[-1]
    assert (len(speech.pieces), voice.text, instruction) == (2, None, "calm")
    np.testing.assert_array_equal(voice.codes, speech.codes[: len(voice.codes)])


def test_the_command_writes_sound_and_latents(command, tmp_path):
    line = [*SMALL, "device=cpu", "logger=none", "hydra.run.dir=run", "min_frames=3", "max_frames=3"]
    assert command(*line, "input.text=The ferry left.", f"input.ref_audio={RECORDING}")[0] == 0
    assert soundfile.info(tmp_path / "run" / "audio.wav").frames == 3 * FRAME_SAMPLES
    assert np.load(tmp_path / "run" / "codes.npy").shape == (3, 24)


def test_a_server_speaks_with_no_voice_and_takes_instructions():
    with serving(*SMALL, *ON_CPU, "batch.rows=1", "max_frames=3") as server:
        sounds = []
        for fields in ({}, {"instructions": "A calm voice"}):
            body = {"input": "Hi.", "seed": 1, "response_format": "wav", "stream": False} | fields
            response = server.http.post("/v1/audio/speech", json=body).raise_for_status()
            sounds.append(soundfile.read(io.BytesIO(response.content))[0])
    assert len(sounds[0]) == len(sounds[1]) == 3 * FRAME_SAMPLES
    assert not np.array_equal(*sounds)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"speaker": "ryan"}, "no speakers by name"),
        ({"language": "klingon"}, "input.language"),
        ({"stream_text": True}, "input.stream_text is set"),
        ({"voice": Voice(np.zeros(4, np.float32))}, "another model's"),
        ({"voice": Voice(codes=np.zeros((2, 32), np.float32))}, "not this model's 24 latent values"),
    ],
)
def test_what_it_can_t_do_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        small_talker().check(SpeechRequest("Hi.", **fields))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "audiovae.pth").unlink(), "has no audiovae.safetensors or audiovae.pth"),
        (lambda folder: (folder / "audiovae.pth").write_bytes(b"PK"), "truncated or damaged"),
        (lambda folder: torch.save([1], folder / "audiovae.pth"), "holds no tensors by name"),
        (lambda folder: torch.save({}, folder / "audiovae.pth"), "encoder.block.0.weight_v is missing"),
        (
            lambda folder: edit_tensors(folder / "model.safetensors", lambda own: own.update(extra=torch.zeros(1))),
            "extra has no place",
        ),
        (
            lambda folder: edit_json(folder / "config.json", lambda own: own["lm_config"].update(use_mup=True)),
            "lm_config.use_mup .* is True, and must be False",
        ),
        (
            lambda folder: edit_json(folder / "config.json", lambda own: own.update(architecture="voxcpm")),
            "is 'voxcpm', and must be 'voxcpm2'",
        ),
    ],
)
def test_a_faulty_checkpoint_is_refused_before_it_loads(copy, damage, message):
    damage(copy)
    with pytest.raises(CheckpointError, match=message):
        small_talker(VoxCPM2(copy))


def test_every_tensor_of_the_real_sizes_is_declared_as_the_makers_do_and_is_read():
    makers = json.loads((DATA / "real_tensors.json").read_text())
    model = build(composed("model=voxcpm2", "model.weights=random"), "model")
    codec = AudioVAE().open(model.codec)
    own = MetaWeights(model.source.shapes)
    vae = MetaWeights(AudioVAEConfig(model.config.vae).shapes())
    vae.fingerprint = None
    for source, file, unused in [(own, "model", []), (vae, "audiovae", makers["unused"])]:
        listed = repr(sorted(source.shapes.items())).encode()
        assert makers[file] == {
            "tensors": len(source.shapes) + len(unused),
            "sha256": hashlib.sha256(listed).hexdigest(),
        }

    meta = torch.device("meta")
    model.load(WeightReader(own, meta, torch.bfloat16))
    codec.read_decoder(WeightReader(WeightNormed(vae), meta, torch.float32), 1)
    codec.read_encoder(WeightReader(WeightNormed(vae), meta, torch.float32))
    assert (own.read, vae.read) == (own.shapes.keys(), vae.shapes.keys())
    assert (codec.sample_rate, codec.frames_per_second, codec.encoder_sample_rate) == (48_000, 6.25, 16_000)
