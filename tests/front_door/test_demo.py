"""What runs when a checkpoint can't be fetched. With the codec at hand, see the small voice's tests."""

import json

import pytest

from tests.support import TINY, TINY_CODEC, results

SMALL_LM = ["pipeline=lm", "model.dummy.config.num_hidden_layers=1", "model.dummy.config.vocab_size=64"]
QUICK = ["device=cpu", "max_frames=2", "cache.capacity=64"]


@pytest.fixture(autouse=True)
def _no_hub(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def small_talker():
    """The tiny checkpoint's shapes, in place of the real ones."""
    model = json.loads((TINY / "config.json").read_text())
    sizes = {key: value for key, value in model["talker_config"].items() if type(value) is int}
    depth = {key: value for key, value in model["talker_config"]["code_predictor_config"].items() if type(value) is int}
    codec = json.loads((TINY_CODEC / "config.json").read_text())["decoder_config"]
    return [
        *(
            f"++model.dummy.config.talker_config.{key}={sizes[key]}"
            for key in sizes
            if "hidden" in key or "inter" in key
        ),
        *(
            f"++model.dummy.config.talker_config.code_predictor_config.{key}={depth[key]}"
            for key in depth
            if "hidden" in key
        ),
        *(
            f"++codec.dummy.decoder_config.{key}={codec[key]}"
            for key in ("latent_dim", "decoder_dim", "num_hidden_layers")
        ),
        *QUICK,
    ]


@pytest.mark.parametrize("task", [["task=generate"], ["task=benchmark", "task.repeats=1"]])
def test_with_no_hub_the_demo_times_random_weights_says_so_and_writes_no_sound(command, small_talker, task, tmp_path):
    status, output, errors = command(*small_talker, *task, "logger=none")
    ((folder, result),) = results(tmp_path).items()
    assert (status, result["weights"], result["metrics"]["ms_per_frame"] > 0) == (0, "random", True)
    what_happens, why = result["notices"][0].splitlines()
    assert what_happens.startswith("The demo only times the pipeline on random weights")
    assert what_happens.endswith("It writes no output.")
    assert ("could not be fetched" in why, "set model.checkpoint=DIR" in why) == (True, True)
    assert (result["notices"][0] in output + errors, "audio      none, since" in output) == (True, True)
    assert not [path for path in folder.iterdir() if "audio" in path.name]


def test_a_silent_run_is_logged_and_reported(command, logged_out, tmp_path):
    status, output, _ = command("-m", *SMALL_LM, *QUICK, "graph=eager,whole_step")
    assert (status, output.count("W&B        offline"), len(list(tmp_path.rglob("report.html")))) == (0, 2, 1)
    assert not list(tmp_path.rglob("text.txt"))


def test_noise_is_written_when_it_is_asked_for(command, small_talker, tmp_path):
    assert command(*small_talker, "logger=none", "model.weights=random")[0] == 0
    assert len(list(tmp_path.rglob("audio.wav"))) == 1


@pytest.mark.parametrize(
    "named",
    [
        "input.text=Hello.",
        "input.speaker=vivian",
        "output.path=speech.wav",
        "model.checkpoint=Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice",
        "model=small_voice",
        "task=play",
    ],
)
def test_whoever_names_a_checkpoint_an_input_or_an_output_gets_an_error(command, named, tmp_path):
    status, _, errors = command(named, *QUICK, "logger=none")
    assert (status, "could not be fetched" in errors, results(tmp_path)) == (1, True, {})
    assert not list(tmp_path.rglob("*.wav"))
