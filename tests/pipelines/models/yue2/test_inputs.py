import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch

from stepgraph import CheckpointError, FlashCache, InputError, SongRequest, WindowedCache, YuE2
from stepgraph.cli.assemble import build
from stepgraph.components.graph.placement import Placement
from stepgraph.components.layers.decoder import Decoder
from stepgraph.components.loading.weights import RandomWeights, WeightNormed, WeightReader
from stepgraph.pipelines.models.yue2.acoustic_decoder import Flow
from stepgraph.pipelines.models.yue2.section_tags import odd_tags
from stepgraph.pipelines.tasks import generate
from tests.songs import DATA, VAE, case_request, tiny_song
from tests.support import MetaWeights, NeverLoads, composed, real_tensors, results, wait_until

META = torch.device("meta")
SHORT = SongRequest("folk", "La la", score_max_tokens=5, max_frames=9)


@pytest.fixture
def quick(yue2):
    return ["pipeline=song", f"model.checkpoint={yue2}", f"codec.checkpoint={VAE}", "device=cpu", "logger=none"]


@pytest.fixture(scope="module")
def unloaded(yue2):
    return tiny_song(yue2, kernels=NeverLoads())


def test_every_tensor_of_the_real_checkpoints_is_read_but_for_the_vaes_encoder():
    config = composed("pipeline=song", "model.weights=random")
    model, real = build(config, "model"), real_tensors(DATA, "YuE2-3B")
    codec = build(config, "codec").open(model.codec)
    decoder = {name: shape for name, shape in real_tensors(DATA, "YuE2-Vae").items() if not name.startswith("encoder.")}
    assert (model.config.shapes(), codec.source.shapes) == (real, WeightNormed(RandomWeights(decoder)).shapes)
    model.source, vae = MetaWeights(real), MetaWeights(decoder)
    vae.fingerprint = None
    model.load(WeightReader(model.source, META, torch.bfloat16, placement=Placement(META)))
    Flow.read(model.config, WeightReader(model.source, META, torch.bfloat16))
    oobleck = codec.read_decoder(WeightReader(WeightNormed(vae), META, torch.float32), 1)
    assert (model.source.read, vae.read) == (set(real), set(decoder))
    assert 12 <= oobleck.config.receptive_field <= 16


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_command_takes_files_as_saved_and_keeps_the_score(command, quick, tmp_path, encoding):
    request, original = case_request("own_score"), np.load(DATA / "own_score.npz")
    for name, text in (("words.txt", request.lyrics), ("tune.abc", request.abc)):
        (tmp_path / name).write_text(text, encoding=encoding, newline="\r\n")
    status, output, errors = command(
        *(*quick, f"input.style={request.style}", "input.lyrics_file=words.txt", "input.abc_file=tune.abc"),
        *(
            f"input.noise={DATA / 'noise.npy'}",
            "sampler=greedy",
            "guidance.scale=1.5",
            "min_frames=30",
            "max_frames=90",
        ),
    )
    ((folder, result),) = results(tmp_path).items()
    assert (status, errors, result["cache"], "semantic" in result["phases"]) == (0, "", "flash", True)
    assert f"\nscore      {folder / 'score.abc'}\n" in output
    assert (result["abc_tokens"], (folder / "score.abc").read_bytes()) == (
        original["abc_tokens"].tolist(),
        request.abc.encode(),
    )
    np.testing.assert_allclose(soundfile.read(folder / "audio.wav")[0], original["audio"], atol=2e-4)
    assert {name: phase["done"] for name, phase in result["phases"].items()} == {"semantic": 32, "flow": 32, "vae": 32}
    assert "waltz" not in (folder / "result.json").read_text()


def test_blanks_at_a_lines_end_reach_the_model(unloaded, tmp_path):
    (tmp_path / "words.txt").write_text("\n La  \nla \n")
    assert (
        unloaded.request_from({"style": "folk", "lyrics_file": str(tmp_path / "words.txt")}).lyrics == "\n La  \nla \n"
    )


def test_the_demo_is_benchmarked_and_profiled_in_low_memory(command, quick, tmp_path):
    options = "task=benchmark task.repeats=2 max_frames=6 score.max_tokens=4 flow.steps=1 pipeline.low_memory=true"
    assert command(*quick, *options.split(), "profile=true")[0] == 0
    (result,) = results(tmp_path).values()
    assert [phase["times_floor"] is not None for phase in result["phases"].values()] == [True, True, False, False]
    assert (result["frames"], result["settings"]["sampler"], "backbone" in result["stage_ms"]) == (6, "top_p", True)


def test_progress_is_shown_for_each_phase(command, quick, monkeypatch):
    shown, tqdm, run_flow = [], generate.tqdm, Decoder.run_bidirectional

    class Bar(tqdm):
        def __init__(self, **options):
            super().__init__(**options | {"disable": False})

        def update(self, count):
            super().update(count)
            shown.append((self.desc, self.n, self.total))

    monkeypatch.setattr(generate, "tqdm", Bar)
    monkeypatch.setattr(
        Decoder, "run_bidirectional", lambda *given: wait_until(lambda: ("flow", 0, 3) in shown) or run_flow(*given)
    )
    assert command(*quick, "max_frames=4", "score.max_tokens=4", "flow.steps=3")[0] == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"style": " "}, "input.style is empty"),
        ({"lyrics": None}, "input.lyrics is empty"),
        ({"lyrics": "a" * 200_001}, "200001 characters, over the limit of 200000"),
        ({"lyrics": " " * 199_999 + "a"}, "over the model's context of 24576"),
        ({"max_frames": 24_570}, "up to 24570, which is over the model's context"),
        ({"max_frames": None}, "could outgrow cache.capacity of 640"),
        ({"abc": "\n"}, "input.abc is empty"),
        ({"abc": "X:1", "score_mode": "none"}, "score.mode is 'none'"),
        ({"score_mode": False}, "score.mode is False. Choose one of: full, melody, none"),
        ({"score_top_p": 2}, "score.top_p is 2"),
        ({"score_temperature": None}, "score.temperature is None"),
        ({"guidance_scale": 21}, "guidance.scale is 21"),
        ({"flow_steps": 0}, "flow.steps is 0"),
        ({"flow_context": 40}, "no room in flow.context of 40"),
        ({"flow_context": 30_000}, "flow.context is 30000"),
        ({"noise": np.zeros((3, 64))}, "has 3 rows, and the song needs 9"),
        ({"noise": np.zeros((9, 8))}, r"float64\[9, 8\]"),
        ({"noise": np.full((9, 64), np.nan)}, "NaN"),
        ({"noise": DATA / "score.abc"}, "no .npy file"),
        ({"noise": DATA / "absent.npy"}, "can't be read"),
    ],
)
def test_bad_requests_are_refused_before_loading(unloaded, changes, message):
    with pytest.raises(InputError, match=message):
        unloaded.generate(replace(SHORT, **changes))


def test_a_window_is_refused_one_position_short_of_the_song(yue2, unloaded):
    request = case_request("short_window")
    needed = unloaded.prepare(request).outline.cache.capacity
    with pytest.raises(InputError, match=f"could outgrow cache.window of {needed - 1}.*to {needed}"):
        tiny_song(yue2, cache=WindowedCache(window=needed - 1)).check(request)
    for cache in (WindowedCache(window=needed), FlashCache(capacity=needed)):
        with tiny_song(yue2, cache=cache) as song:
            np.testing.assert_allclose(
                song.generate(request).audio, np.load(DATA / "short_window.npz")["audio"], atol=1e-4
            )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["batch.rows=2"], "batch.rows is 2"),
        (["input.style=folk"], "input.lyrics is empty"),
        (["input.style=folk", "input.lyrics=La", "input.lyrics_file=x"], "Both input.lyrics and input.lyrics_file"),
        (["+score.speed=2"], "score.speed is not a setting"),
        (["cache=windowed"], "could outgrow cache.window of 1024"),
    ],
)
def test_the_command_names_a_bad_setting(command, quick, overrides, message):
    status, _, errors = command(*quick, *overrides)
    assert (status, message in errors) == (1, True)


def test_a_truncated_tokenizer_is_refused(yue2, tmp_path):
    path = shutil.copytree(yue2, tmp_path / "model") / "qwen.tiktoken"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:1000]))
    with pytest.raises(CheckpointError, match="has 1000 tokens"):
        YuE2(path.parent)


def test_only_tags_that_look_mistyped_are_named(yue2, caplog):
    fine = "[verse 1]\n[Pre-Chorus]\n[CHORUS]\n[Guitar Solo]\n[Verse B]\n[Spoken]\nChorus\n(horus)\n(oh oh)\nHe said:"
    odd = {"[Chrous]": "[Chorus]", "[Verse 2": "[Verse]", "(pre chorus)": "[Pre-Chorus]", "Bridge:": "[Bridge]"}
    odd |= {"【Outro】": "[Outro]", "[[Intro]]": "[Intro]"}
    assert odd_tags("\n".join([fine, *odd])) == odd
    with tiny_song(yue2) as song:
        song.generate(replace(SHORT, lyrics="[Chrous]\nLa", flow_steps=1))
    assert "'[Chrous]', which is passed on as it is. Did you mean [Chorus]?" in caplog.text
