"""Experiment files as people write them by hand."""

import pytest
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from stepgraph.cli.arguments import hydra_arguments
from stepgraph.cli.served import _config_of
from tests.support import QUICK, composed, doc_blocks, results

TYPED = ["model=small_voice", "cache=windowed", "cache.window=256", "sampler.temperature=0.7"]
HYDRA_FORM = """
# @package _global_
defaults:
  - override /model: small_voice
  - override /cache: windowed
cache:
  window: 256
sampler:
  temperature: 0.7
"""


@pytest.fixture
def experiment(tmp_path):
    def write(text):
        path = tmp_path / "mine.yaml"
        path.write_text(text, encoding="utf-8")
        return path

    return write


def config_for(*typed):
    return composed(*hydra_arguments(typed))


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(doc_blocks("reference/command.md", "yaml")[0], id="the manual's"),
        pytest.param(HYDRA_FORM, id="Hydra's"),
        pytest.param(HYDRA_FORM.replace("override /", ""), id="no override"),
        pytest.param(
            "cache.window: 256\ncache: windowed\nsampler.temperature: 0.7\nmodel: small_voice", id="any order"
        ),
        pytest.param(HYDRA_FORM.replace("256", "64") + "cache:\n  window: 256\n", id="a group twice"),
        pytest.param(HYDRA_FORM.replace("small_voice", "csm_1b") + "model: small_voice\n", id="another option after"),
        pytest.param("\ufeff" + HYDRA_FORM.replace("\n", "\r\n"), id="saved on Windows"),
    ],
)
def test_a_file_gives_the_config_of_the_same_settings_when_typed(experiment, text):
    assert config_for(f"experiment={experiment(text)}") == config_for(*TYPED)


def test_the_command_line_counts_above_the_file(experiment):
    path = experiment("model: small_voice\nseed: 3\nmax_frames: 9")
    from_both = config_for("seed=4", "model=dia2_2b", f"experiment={path}")
    assert from_both == config_for("seed=4", "model=dia2_2b", "max_frames=9")


def test_a_file_s_model_selects_its_pipeline_and_the_key_of_bare_text(experiment):
    path = experiment("model: mrt2_small")
    config = config_for(f"experiment={path}", "slow piano")
    assert config == config_for("pipeline=music", "input.prompt=slow piano")


def test_a_file_builds_on_a_built_in_experiment(experiment):
    path = experiment("experiment: policies\nseed: 3")
    assert config_for(f"experiment={path}") == config_for("experiment=policies", "seed=3")


@pytest.mark.parametrize("model", ["small_voice", "dia2_2b"])
def test_a_served_model_s_file_gives_the_config_of_its_option(experiment, model):
    path = experiment(f"model: {model}")
    with initialize_config_module("stepgraph.conf", version_base="1.3"):
        assert _config_of("a", str(path), []) == _config_of("a", model, [])
        default = OmegaConf.to_container(compose("config"), resolve=True)
        assert _config_of("a", str(path), [])["model"] != default["model"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("graph=eager", "as in `graph: eager`"),
        ("seed: 1\ngraph=eager", "as in `graph: eager`"),
        ("graph:eager", "as in `graph: eager`"),
        ("# nothing yet", "holds no keys"),
        ("seed: [1", "is not valid YAML at line 1"),
        ("defaults: eager", "must be a list"),
        ("seed: 1\nseed.first: 2", "sets both seed and seed.first"),
        ("graph: eagre", "Did you mean graph=eager?"),
        ("cache.capcity: 64", "Did you mean cache.capacity?"),
    ],
)
def test_a_faulty_file_gets_one_message_and_no_result(command, experiment, tmp_path, text, message):
    status, output, errors = command(*QUICK, f"experiment={experiment(text)}")
    assert (status, output, errors.count("error: "), results(tmp_path)) == (1, "", 1, {})
    assert message in errors
