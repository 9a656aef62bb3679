"""A model from outside the package, on the command line. It is that of `examples/chimes`."""

import json
import runpy
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest

from stepgraph import InputError, Mark, SongRequest, SpeechRequest
from stepgraph.cli.overrides import OUTSIDE_KEYS, declare, quote_overrides
from tests.support import ROOT, composed, results

EXAMPLE = ROOT / "examples" / "chimes"
QUICK = "device=cpu", "graph=eager", "max_frames=3"
MOOD = "sly, ${oc.env:HOME} [and] 'odd'"


@pytest.fixture
def chimes(command, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    shutil.copytree(EXAMPLE / "conf", tmp_path / "conf")

    def run(*arguments):
        status, output, errors = command("--config-dir", "conf", *arguments)
        assert status == 0, errors
        return output

    return run


def test_a_field_s_type_says_how_private_it_is():
    @dataclass(frozen=True, kw_only=True)
    class Own(SpeechRequest):
        words: str | None = None
        shown: Annotated[str, Mark.NAME] = ""
        sample: str | Path = ""
        tags: tuple[str, ...] = ()
        pace: float = 1.0
        kind: Literal["a", "b"] = "a"

    marks = [[part for part in Own.marks()[name] if isinstance(part, Mark)] for name in Own.outside_fields()]
    assert marks == [[Mark.TEXT], [Mark.NAME], [Mark.FILE], [Mark.NESTED], [], []]
    assert (SpeechRequest.outside_fields(), Own("Hi.", pace=2).pace) == ([], 2)
    with pytest.raises(InputError, match=r"input\.pace is 'fast'\. Give a number"):
        Own("Hi.", pace="fast")


def test_no_caller_may_choose_a_path():
    @dataclass(frozen=True, kw_only=True)
    class Own(SpeechRequest):
        sample: Annotated[Path | None, Mark.REMOTE] = None

    with pytest.raises(InputError, match=r"Own\.sample is a path"):
        Own.command_keys()


def test_a_field_may_have_the_name_of_another_pipeline_s_key():
    @dataclass(frozen=True, kw_only=True)
    class Own(SpeechRequest):
        style: int = 0

    try:
        declare(Own)
        assert composed(*quote_overrides(["input.style=3"]))["input"]["style"] == 3
    finally:
        declare(SongRequest)
        OUTSIDE_KEYS.remove("input.style")


def test_info_lists_its_fields(chimes):
    output = chimes("model=chimes", "task=info")
    assert "input.mood: str; default 'calm'; private; a server's callers may set it\n" in output
    assert "input.repeats: int from 1 to 4; default 1\n" in output


def test_its_text_arrives_as_typed_and_stays_private(chimes, tmp_path, logged_out, monkeypatch):
    from chimes_model import Chimes

    seen, prompt_ids = set(), Chimes.prompt_ids
    monkeypatch.setattr(
        Chimes, "prompt_ids", lambda *args: seen.add((args[2].mood, args[2].repeats)) or prompt_ids(*args)
    )
    output = chimes("model=chimes", f"input.mood={MOOD}", "input.repeats=2", *QUICK)
    ((folder, run),) = results(tmp_path).items()
    assert (seen, run["settings"]["input.repeats"], "input.repeats=2" in run["overrides"]) == ({(MOOD, 2)}, 2, True)
    logged = b"".join(path.read_bytes() for path in folder.rglob("*.wandb"))
    assert (b"input/repeats" in logged, b"sly" in logged, "sly" in json.dumps(run)) == (True, False, False)
    assert "text and audio were kept out" in output


def test_a_sweep_finds_the_model_in_an_experiment_and_keeps_its_cache_s_window(chimes, tmp_path):
    (tmp_path / "own.yaml").write_text("defaults:\n  - override /model: chimes\n")
    caches = "cache=static,windowed,short_keys", "cache.window=99"
    chimes("-m", "experiment=own.yaml", "input.mood=slow, bright", *caches, "logger=none", *QUICK)
    assert [run["settings"].get("cache.window") for run in results(tmp_path).values()] == [None, 99, 99]


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ("input.repeats=9", "input.repeats is 9. Give a whole number from 1 to 4."),
        ("+input.moody=x", "Did you mean input.mood?"),
        ("codec=mimi", "codec is a Mimi, and pipeline=talker needs a Bells."),
    ],
)
def test_a_slip_is_named(chimes, command, slip, message):
    status, _, errors = command("--config-dir", "conf", "model=chimes", slip, "logger=none", *QUICK)
    assert (status, message in errors) == (1, True), errors


def test_a_key_that_a_model_s_base_lacks_too_is_named(command):
    assert "Did you mean model.weights?" in command("model=orpheus_3b", "+model.weight=random")[2]


def test_a_pipeline_of_one_s_own_needs_only_its_yaml(chimes, tmp_path):
    (tmp_path / "conf" / "pipeline").mkdir()
    (tmp_path / "conf" / "pipeline" / "duet.yaml").write_text(
        "# @package _global_\n"
        "defaults: [/output: sound]\n"
        "pipeline: {_target_: stepgraph.Pipeline}\n"
        "model: {_target_: tests.own_parts.Duet}\n"
        "input: {}\n"
    )
    chimes("pipeline=duet", "task=benchmark", "task.repeats=1", "logger=none", *QUICK)
    (folder,) = results(tmp_path)
    assert np.load(folder / "codes.npy").shape == (3, 2)


def test_the_example_passes_its_own_test_and_its_sampler_never_repeats(chimes, tmp_path):
    runpy.run_path(EXAMPLE / "test_chimes.py")["test_every_strategy_agrees"]()
    chimes("model=chimes", "sampler=no_repeats", "logger=none", *QUICK, "min_frames=30", "max_frames=30")
    low, high = np.load(next(iter(results(tmp_path))) / "codes.npy").T
    assert [all(len(set(notes[n : n + 4])) == 4 for n in range(27)) for notes in (low, high)] == [False, True]
