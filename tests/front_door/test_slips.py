"""The slips that newcomers make on the command line, each of which gets one message with its remedy."""

import pytest

from stepgraph.cli.arguments import hydra_arguments
from tests.support import QUICK, composed, results

SERVE = ["task=serve", "serve.port=0"]


@pytest.fixture
def files(tmp_path):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep" / "winner.yaml").write_text("seed: 1")
    (tmp_path / "my book.txt").write_text("Hello there.")
    (tmp_path / "conf" / "cache").mkdir(parents=True)
    (tmp_path / "conf" / "cache" / "misspelt.yaml").write_text("target: stepgraph.StaticCache\ncapacity: 64")
    (tmp_path / "conf" / "cache" / "short.yaml").write_text("_target_: stepgraph.StaticCache\ncapacity: 64")
    (tmp_path / "conf" / "cache" / "other.yml").write_text("_target_: stepgraph.StaticCache")


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["chapter1.txt"], "there is no such file. Give a file with its key, as in input.text_file=chapter1.txt."),
        (["./chapter1"], "input.text_file=./chapter1"),
        (["speech.mp3"], "output.path=speech.mp3"),
        (["rows.csv"], "task.requests_file=rows.csv"),
        (["sweep/winner.yaml"], "experiment=sweep/winner.yaml"),
        (["sweep"], "experiment=sweep/winner.yaml"),
        (["experiment=sweep"], "experiment=sweep/winner.yaml"),
        (["experiment=nowhere.yaml"], "nowhere.yaml"),
        (["input.text_file=my", "book.txt"], '"input.text_file=my book.txt"'),
        (["seed", "=", "1"], "Write it with none: seed=1"),
        (["seed=", "1"], "Write it with none: seed=1"),
        (["-m", "graph=eager,", "whole_step"], "as in graph=eager,whole_step"),
        (["graph=eager,whole_step"], "add -m"),
        (["sampler.temperature=0,7"], "sampler.temperature=0.7"),
        (["-o", "a.mp3"], "Did you mean output.path=a.mp3?"),
        (["--seed=3"], "Did you mean seed=3?"),
        (["--cfg"], "expected one argument"),
        (["output=a.mp3"], "Did you mean output.path=a.mp3?"),
        (["model=smal_voice"], "Did you mean model=small_voice?"),
        (["model=someone/their-model"], "model.checkpoint=someone/their-model"),
        (["model=./sweep"], "model.checkpoint=./sweep"),
        (["pipeline=lm", "output.path=a.wav"], "pipeline=lm, which has no output"),
        (["task.repeats=2"], "not a setting of task=generate. It needs task=benchmark"),
        ([*SERVE, "serve.models=a:csm_1b", "serve.models=b:small_voice"], "'serve.models={a:csm_1b,b:small_voice}'"),
        ([*SERVE, "serve.models={a:./sweep}"], "./sweep/winner.yaml"),
        ([*SERVE, "serve.models={a:someone/their-model}"], "model.checkpoint: someone/their-model"),
        (["model._target_=nowhere.Model"], "Python finds no module nowhere"),
        (["cache._target_=stepgraph.StaticCach"], "Did you mean stepgraph.StaticCache?"),
        (["cache._target_=StaticCache"], "my_module.StaticCache"),
        (["--config-dir", "conf", "cache=misspelt"], "`_target_: stepgraph.StaticCache`"),
        (["--config-dir", "conf", "cache=short", "cache.pool_gb=1"], "+cache.pool_gb=VALUE"),
        (["--config-dir", "conf", "cache=other"], "only files that end in .yaml"),
    ],
)
def test_a_slip_gets_one_message_with_its_remedy(command, tmp_path, arguments, message):
    chooses_models = "task=serve" in arguments  # which then takes no `model.checkpoint`
    status, output, errors = command(*(["device=cpu", "logger=none"] if chooses_models else QUICK), *arguments)
    assert (status, output, errors.count("error: "), results(tmp_path)) == (1, "", 1, {})
    assert message in errors
    assert "Traceback" not in errors


@pytest.mark.parametrize("text", ["and/or", "24/7", "Node.js", "Done.", "Open notes.txt", "Yes, no,", "x = 1"])
def test_text_that_only_resembles_a_slip_is_spoken(text):
    assert composed(*hydra_arguments(["seed=1", text]))["input"]["text"] == text


def test_a_file_s_name_is_text_when_it_has_that_key():
    assert composed(*hydra_arguments(["input.text=notes.txt"]))["input"]["text"] == "notes.txt"
