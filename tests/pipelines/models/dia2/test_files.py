"""Dia2's and Mimi's checkpoints, Whisper, and the command."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from stepgraph import CheckpointError, Dia2, DialogueRequest, Mimi, WholeStep
from stepgraph.cli.assemble import build
from stepgraph.components.audio.whisper import Whisper
from stepgraph.components.codecs.decoder import TransformerCodecDecoder
from stepgraph.components.codecs.mimi import read_decoder
from stepgraph.components.codecs.mimi_config import MimiConfig
from stepgraph.components.codecs.mimi_encoder import MimiEncoder
from stepgraph.components.codecs.streaming import StreamingCodec
from stepgraph.components.graph.placement import Placement
from stepgraph.components.kernels.plain import PlainKernels
from stepgraph.components.loading.checkpoint import RawConfig
from stepgraph.components.loading.weights import FileWeights, WeightReader
from stepgraph.components.runtime.streams import CudaStream
from tests.dialogues import CASES, DATA, MIMI, MODEL, QUICK, case_output, tiny_dialogue
from tests.listening import TINY_WHISPER, fetch_tiny_whisper
from tests.support import TINY, MetaWeights, RingFed, composed, edit_json, edit_tensors, real_tensors, results

META, CPU = torch.device("meta"), torch.device("cpu")


@pytest.mark.parametrize("size", ["1B", "2B"])
def test_every_tensor_of_a_real_model_is_read(size):
    model = build(composed("pipeline=dialogue", f"model=dia2_{size.lower()}", "model.weights=random"), "model")
    real = real_tensors(DATA, size)
    assert model.config.shapes() == real
    model.source = MetaWeights(real)
    model.load(WeightReader(model.source, META, torch.bfloat16, placement=Placement(META)))
    assert model.source.read == set(real)


def test_every_tensor_of_the_real_mimi_is_read_but_for_its_tables_flags():
    config = composed("pipeline=dialogue", "model.weights=random")
    codec = build(config, "codec").open(build(config, "model").codec)
    real = {name: shape for name, shape in real_tensors(DATA, "mimi").items() if not name.endswith(".initialized")}
    assert codec.source.shapes == real
    reader = WeightReader(MetaWeights(real), META, torch.float32)
    codec.read_decoder(reader, 1)
    codec.read_encoder(reader)
    assert reader.source.read == set(real)


def test_an_extra_tensor_gets_a_warning_and_a_missing_one_an_error(tmp_path, caplog):
    folder = shutil.copytree(MODEL, tmp_path / "model")
    edit_tensors(folder / "model.safetensors", lambda tensors: tensors.update(rotary=torch.ones(1)))
    Dia2(folder)
    assert "such as rotary" in caplog.text
    edit_tensors(folder / "model.safetensors", lambda tensors: tensors.pop("depformer.norm.weight"))
    with pytest.raises(CheckpointError, match=r"depformer\.norm\.weight is missing"):
        Dia2(folder)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model/config.json", lambda c: c["data"]["delay_pattern"].pop(), "one delay for each of the 8"),
        ("model/config.json", lambda c: c["runtime"].update(weights_schedule=[0]), "each of the 7 depth stages"),
        ("model/config.json", lambda c: c["model"]["linear"].update(mlp_activations=["relu"]), "mlp_activations"),
        ("model/dia2_assets.json", lambda c: c.update(weights="../other"), "a file beside it"),
        ("model/tokenizer.json", lambda c: c.update(added_tokens=[]), r"lacks \[S1\]"),
        ("mimi/config.json", lambda c: c.update(codebook_size=64), "codebooks of 64 codes"),
        ("mimi/config.json", lambda c: c.update(num_quantizers=4), "num_quantizers .* from 8 up"),
    ],
)
def test_a_wrong_entry_is_named(tmp_path, name, change, message):
    for folder in (MODEL, MIMI):
        shutil.copytree(folder, tmp_path / folder.name)
    edit_json(tmp_path / name, change)
    with pytest.raises(CheckpointError, match=message):
        tiny_dialogue(tmp_path / "model", codec=Mimi(tmp_path / "mimi"))


@pytest.mark.parametrize("chunk_frames", [1, 3, 20])
def test_mimi_streams_what_transformers_decodes_at_other_sizes(tmp_path, chunk_frames):
    import transformers

    sizes = {"num_filters": 6, "compress": 3, "num_residual_layers": 2, "upsampling_ratios": [5, 3], "kernel_size": 5}
    sizes |= {"hidden_size": 12, "upsample_groups": 4, "intermediate_size": 20, "num_hidden_layers": 2, "head_dim": 6}
    sizes |= {"codebook_size": 32, "codebook_dim": 7, "vector_quantization_hidden_dimension": 7, "num_quantizers": 5}
    torch.manual_seed(0)
    mimi = transformers.MimiModel(
        transformers.MimiConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, sliding_window=9)
    ).eval()
    for name, tensor in mimi.state_dict().items():
        tensor.uniform_(0.5, 1) if "cluster" in name else tensor.normal_(0, 0.3)
    mimi.save_pretrained(tmp_path)
    config = MimiConfig(RawConfig.read(tmp_path / "config.json"), 4)
    reader = WeightReader(
        FileWeights([tmp_path / "model.safetensors"], config.shapes(), "quantizer"), CPU, torch.float32
    )
    audio = torch.randn(2001)
    codes = MimiEncoder(config.encoder, reader).encode(audio.numpy())
    assert np.array_equal(codes, mimi.encode(audio[None, None], num_quantizers=4).audio_codes[0].T)
    assert len(np.unique(codes)) > 8

    decoder = TransformerCodecDecoder(read_decoder(config, reader), 1, chunk_frames)
    codec = RingFed(StreamingCodec(decoder, PlainKernels(), WholeStep(), CudaStream(CPU), chunk_frames, 1), 1)
    chunks = [codec.decode({0: codes[start : start + chunk_frames]})[0] for start in range(0, len(codes), chunk_frames)]
    expected = mimi.decode(torch.from_numpy(codes).T[None]).audio_values[0, 0].detach().numpy()
    np.testing.assert_allclose(np.concatenate(chunks), expected.clip(-1, 1), atol=1e-5 * np.abs(expected).max())


def test_whisper_times_a_prefix_once(device, monkeypatch):
    fetch_tiny_whisper()
    request = DialogueRequest(
        "[S1] Yes", prefix_audio_1=DATA / "speech.flac", whisper=TINY_WHISPER, include_prefix=True
    )
    transcripts, transcribe = [], Whisper.time_words

    def noting(*arguments):
        transcripts.append(transcribe(*arguments))
        return transcripts[-1]

    monkeypatch.setattr(Whisper, "time_words", noting)
    with tiny_dialogue(device=device) as dialogue:
        speech = dialogue.generate(request)
        monkeypatch.setattr(Whisper, "__init__", None)
        assert dialogue.generate(request).timestamps == speech.timestamps
        (heard,) = transcripts
        given = dialogue.generate(replace(request, prefix_words_1=[word._asdict() for word in heard]))
    np.testing.assert_array_equal(given.codes, speech.codes)
    said = "good morning and welcome to the show"
    assert [re.sub(r"\W", "", word).lower() for word, _ in speech.timestamps] == [*said.split(), "yes"]
    assert heard[0].start < 0.3 < 0.6 < heard[3].start < 1.3 < heard[-1].start < heard[-1].end < 2.2


def test_the_command_writes_timestamps_and_subtitles(command, tmp_path):
    case = CASES["two_speakers"]
    (tmp_path / "script.txt").write_bytes(case["request"]["text"].replace("\n", "\r\n\r\n").encode("utf-16"))
    status, output, errors = command(*QUICK, "sampler=greedy", "guidance.scale=1", "input.text_file=script.txt")
    ((folder, result),) = results(tmp_path).items()
    assert (status, errors, "words.srt" in output, dict(result["timestamps"])) == (0, "", True, case["timestamps"])
    np.testing.assert_array_equal(np.load(folder / "codes.npy"), case_output("two_speakers")[0])
    assert (folder / "words.srt").read_text().split("\n")[2::4] == list(case["timestamps"])


def test_the_demo_is_benchmarked_and_profiled_with_and_without_guidance(command, tmp_path):
    arguments = [
        "task=benchmark",
        "task.divergence=false",
        "task.repeats=1",
        "task.warmup=0",
        "max_frames=3",
        "sampler.action.top_k=1",
    ]
    status, output, _ = command("-m", *QUICK, *arguments, "guidance.scale=1,2", "profile=true", "graph=eager")
    assert (status, [result["frames"] for result in results(tmp_path).values()]) == (0, [3, 3])
    assert "depth x7" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["input.prefix_audio_1=a, b.wav"], "nothing to say"),
        (["input.text=[S3] Hi"], "unknown speaker tag"),
        (["+guidance.style=2"], "guidance.scale, guidance.filter_k"),
        (["codec=qwen3_tts_12hz"], "needs a Mimi"),
        ([f"model.checkpoint={TINY}"], "data.channels in"),
        (
            ["pipeline=talker", f"model.checkpoint={TINY}", "codec.checkpoint=null", "sampler.action.top_k=1"],
            "no such head",
        ),
    ],
)
def test_bad_input_gets_one_message(command, arguments, message):
    status, _, errors = command(*QUICK, *arguments)
    assert (status, errors.count("error: "), message in errors) == (1, 1, True)
