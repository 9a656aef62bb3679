import io
import os
import shutil
import subprocess
import sys
import wave

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import stepgraph
from stepgraph.cli import assemble
from stepgraph.cli.job import CommandJob
from stepgraph.pipelines.tasks.generate import Generate
from tests.support import CASES, QUICK, ROOT, TINY, case_output, composed, edit_tensors, first_sequence, results

RANDOM_LM = ["model.weights=random", "model.checkpoint=HuggingFaceTB/SmolLM2-135M-Instruct"]


def test_run_py_writes_what_the_original_made(tmp_path):
    out, text = tmp_path / "my run, first", CASES["english"]["request"]["text"]
    arguments = [*QUICK[:3], "sampler=greedy", f"input.text={text}", "input.language=English", f"hydra.run.dir={out}"]
    run = subprocess.run([sys.executable, "run.py", *arguments], cwd=ROOT, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert str(out / "audio.wav") in run.stdout

    codes, audio = case_output("english")
    np.testing.assert_array_equal(np.load(out / "codes.npy"), codes)
    with wave.open(str(out / "audio.wav")) as file:
        np.testing.assert_allclose(np.frombuffer(file.readframes(10**6), "<i2") / 32768, audio, atol=1e-4)
    expected = {"format_version": 1, "frames": 12, "finish_reason": "end", "weights": "checkpoint", "device": "cpu"}
    expected |= {"graph": "whole_step", "cache": "static", "kernels": "numba"}
    assert results(out)[out].items() >= expected.items()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress(command, monkeypatch):
    import termios

    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with os.fdopen(terminal, "w") as errors, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", errors)
        command(*QUICK)
        print("over", file=errors, flush=True)
        shown = b""
        while b"over" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert b"loading" in shown
    assert b"0/3" in shown


def test_a_benchmark_runs_past_the_end_id_and_its_figures_agree(command, tmp_path):
    text = CASES["english"]["request"]["text"]
    arguments = ["sampler=greedy", f"input.text={text}", "input.language=english", "max_frames=14"]
    status, output, _ = command(
        *QUICK, *arguments, "task=benchmark", "task.repeats=1", "task.warmup=0", "task.divergence=false"
    )
    ((_, result),) = results(tmp_path).items()
    metrics = result["metrics"]
    assert (status, result["frames"]) == (0, 14)
    assert metrics["ms_per_frame"] * metrics["times_real_time"] == pytest.approx(80, rel=1e-3)
    assert (
        metrics["ms_per_frame_p50"]
        <= metrics["ms_per_frame_p95"]
        <= metrics["ms_per_frame_p99"]
        < 14 * metrics["ms_per_frame"]
    )
    assert metrics["times_floor"] == pytest.approx(metrics["ms_per_frame"] / metrics["floor_ms_per_frame"], rel=0.02)
    assert all(metrics[key] > 0 for key in ("first_audio_ms", "startup_s", "peak_memory_mb", "achieved_gb_per_s"))
    assert "floor" in output


def test_a_sweep_runs_every_sampler_and_goes_on_past_a_failed_job(command, tmp_path):
    arguments = ["sampler=greedy,top_k,top_p", "input.speaker=bob,ryan", "input.text=One, two."]
    status, _, errors = command("-m", *QUICK, "graph=eager", *arguments)
    assert (status, len(results(tmp_path)), errors.count("failed: input.speaker is 'bob'")) == (1, 3, 3)


@pytest.mark.parametrize("text", ["???", 'It\'s \\${5}, "${oc.env:HOME}" 你好\\'])
def test_text_survives_a_sweep(command, monkeypatch, text):
    seen = []
    monkeypatch.setattr(CommandJob, "run", lambda job: seen.append(job.config["input"]["text"]))
    assert command("-m", "seed=1,2", f"input.text={text}")[0] == 0
    assert seen == [text, text]


def test_runs_started_in_the_same_second_get_different_folders(command, tmp_path, monkeypatch):
    class Frozen:
        now = staticmethod(lambda: Frozen)
        strftime = staticmethod(lambda pattern: "noon")

    monkeypatch.setattr("hydra.core.utils.datetime", Frozen)
    assert [command(*QUICK)[0] for _ in range(2)] == [0, 0]
    assert [folder.name[:4] for folder in results(tmp_path)] == ["noon", "noon"]


def test_a_text_file_and_an_awkward_checkpoint_path(command, tmp_path):
    folder = shutil.copytree(TINY, tmp_path / "it's ${5}, 你好")
    (tmp_path / "a b.txt").write_bytes("Hello there.\r\n".encode("utf-16"))
    command(*QUICK, f"model.checkpoint={folder}", "input.text_file=a b.txt", "hydra.run.dir=file")
    command(*QUICK, "input.text=Hello there.", "hydra.run.dir=typed")
    assert (tmp_path / "file" / "audio.wav").read_bytes() == (tmp_path / "typed" / "audio.wav").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["input.text="], "empty"),
        (["input.speaker=bob"], "aiden"),
        (["input.language=klingon"], "english"),
        (["input.text=a", "input.text_file=b"], "Give one of them"),
        (["input.instruct=Softly."], "nothing to say"),
        (["input.text=a", "input.instruct=Softly."], "takes no instruction"),
        (["input.text=" + "1" * 200], "cache.capacity"),
        (["input.text=caf\udce9"], "not valid Unicode"),
        (["model.checkpoint=./nowhere"], "not a folder"),
        (["model.weights=zeros"], "checkpoint, random"),
        (["sampler.temperature=-1"], "from 0 to 100"),
        (["cache.capacity=lots"], "whole number"),
        (["codec.chunk_frames=0"], "from 1 to 256"),
        (["graph=fastest"], "whole_step"),
        (["input.txt=a"], "input.txt is not a setting. Did you mean input.text?"),
        (["text=Hello"], "Did you mean input.text?"),
        (["+text=Hello"], "Did you mean input.text?"),
        (["++inputs.text=Hello"], "Did you mean input.text?"),
        (["+input.speeker=ryan"], "Did you mean input.speaker?"),
        (["temperature=1"], "Did you mean sampler.temperature?"),
        (["modle=csm_1b"], "Did you mean model?"),
        (["input.prompt=funk"], "needs pipeline=music"),
        (["+serve.port=1"], "needs task=serve"),
        (["input.instruct=Speak", "slowly"], "'slowly' has no key"),
        (["Hello", "world"], "in quotes"),
        (["serve"], "task=serve"),
        ([TINY / "merges.txt"], "input.text_file="),
        (["input.text=* * *"], "no letter or digit"),
        (["output.path=a.flac", "output.sample_rate=65537"], "no rate of 65537 Hz"),
        (["+input.pitch=2"], "input.pitch"),
        (["+cache.window=2"], "cache.window needs cache=windowed"),
        (["cache=flash", "cache.pin_prompt=false"], "keep every position"),
        (["cache=windowed", "cache.window=8"], "cache.pin_prompt=false"),
        (["cache=windowed", "cache.window=1"], "from 2 to"),
        (["graph=per_layer", "graph.resident_gb=-1"], "from 0 to"),
        (["profile=often"], "true or false"),
        (["pipeline=talker", "model=smollm2_135m", *RANDOM_LM], "needs a SpeechModel"),
        (["-m", "model=csm_1b,dia2_2b"], "dia2_2b is for pipeline=dialogue"),
        (["pipeline=lm"], "'qwen3_tts' model"),
        (["pipeline=lm", "model=qwen3_tts_0.6b"], "needs a LanguageModel"),
        (["task=benchmark", "task.prompts_file=no, such.txt"], "'no, such.txt'"),
        (["task=report"], "task.runs is not set"),
        (["task=report", "task.runs=nowhere"], "not a folder"),
        (["task=report", "task.runs=."], "no run is there"),
        (["task=workspace"], "logger=wandb"),
        (["input=hello"], "input"),
        (["batch=2"], "batch"),
        (["~seed"], "no seed"),
        (["seed=${nothing}"], "nothing"),
        (["seed=1,2"], "multirun"),
        ([f"hydra.run.dir={TINY / 'config.json' / 'run'}"], "Can't write"),
    ],
)
def test_bad_input_gets_one_message_and_no_result(command, tmp_path, arguments, message):
    status, output, errors = command(*QUICK, *arguments)
    assert (status, output, errors.count("error: "), results(tmp_path)) == (1, "", 1, {})
    assert message in errors
    assert errors.startswith("error: ")
    assert "Traceback" not in errors
    assert ("Can't write" in errors) == (message == "Can't write")


@pytest.fixture
def configs(monkeypatch):
    """Those of the jobs, which do not run."""
    seen = []
    monkeypatch.setattr(CommandJob, "run", lambda job: seen.append(job.config))
    return seen


@pytest.mark.parametrize(
    ("model", "pipeline", "key"),
    [("dia2_1b", "Dialogue", "text"), ("mrt2_base", "Music", "prompt"), ("csm_1b", "Talker", "text")],
)
def test_a_model_brings_its_pipeline_and_bare_text_is_its_first_input(command, configs, model, pipeline, key):
    assert command(f"model={model}", "Hello world")[0] == 0
    assert (configs[0]["pipeline"]["_target_"], configs[0]["input"][key]) == (f"stepgraph.{pipeline}", "Hello world")


def test_a_key_of_ones_own_is_kept_if_an_interpolation_reads_it(command, configs):
    assert (command("+base=3", "seed=${base}")[0], configs[0]["seed"]) == (0, 3)


def test_the_version_is_our_own(command):
    assert command("--version") == (0, f"stepgraph {stepgraph.__version__}\n", "")


def test_standard_input_serves_every_job_and_paths_are_from_home_and_from_where_it_was_typed(
    command, tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Hello\r\nthere.")))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    (tmp_path / "said.txt").write_text("Hello there.")
    quick = [*QUICK, "graph=eager", "hydra.job.chdir=true"]
    assert command(*quick, "input.text_file=-", "-m", "seed=1,2", "hydra.sweep.dir=~/piped")[0] == 0
    assert command(*quick, "input.text_file=said.txt", "output.path=copy.wav", "hydra.run.dir=~/file")[0] == 0
    assert [result["input_id"] for result in results(tmp_path / "home").values()].count(
        results(tmp_path)[tmp_path / "home" / "file"]["input_id"]
    ) == 3
    assert (tmp_path / "copy.wav").is_file()


def test_info_lists_a_checkpoint_that_has_no_weights(command, checkpoint, tmp_path):
    (checkpoint / "model.safetensors").unlink()
    status, output, errors = command("task=info", f"model.checkpoint={checkpoint}")
    parameters = sum(tensor.numel() for tensor in load_file(TINY / "model.safetensors").values())
    assert (status, errors, results(tmp_path)) == (0, "", {})
    assert all(word in output for word in ("vivian", "english", f"{parameters:,} parameters", "24000 Hz"))


@pytest.mark.parametrize("model", ["small_voice", "dia2_1b", "mrt2_small", "yue2_3b", "smollm2_135m"])
def test_info_knows_every_family(command, model):
    status, output, _ = command("task=info", f"model={model}")
    assert (status, "parameters" in output) == (0, True)


def test_nan_is_an_error_and_never_sound(command, checkpoint, tmp_path):
    path = checkpoint / "speech_tokenizer" / "model.safetensors"
    edit_tensors(path, lambda tensors: tensors["decoder.decoder.5.alpha"].fill_(torch.inf))
    status, _, errors = command(*QUICK, f"model.checkpoint={checkpoint}")
    assert (status, list(tmp_path.rglob("*.wav"))) == (1, [])
    assert "codec produced NaN" in errors


def test_only_the_demo_falls_back_to_random_weights(command, tmp_path, monkeypatch):
    def plan_only(task, job):
        pipeline = job.pipeline(**task.fallbacks)
        (prepared,) = job.requests(pipeline, {})
        planned.append((job.config, pipeline.notices, first_sequence(pipeline, prepared.request)))

    planned = []
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(Generate, "run", plan_only)
    assert command("device=cpu")[0] == 0
    ((config, notices, sequence),) = planned
    assert (config["model"]["weights"], "times the pipeline on random weights" in notices[-1]) == ("random", True)
    assert 30 < sequence.limit.frames < 70
    for own in (
        "input.text=Hi",
        "input.text_file=a",
        "input.voice=a",
        "input.speaker=vivian",
        "output.path=a.wav",
        "model.checkpoint=nobody/nothing",
        "model.revision=v1",
    ):
        status, _, errors = command("device=cpu", own)
        assert (status, "hf download" in errors) == (1, True), own


def test_a_run_on_random_weights_says_so_everywhere(command, tmp_path):
    _, output, errors = command(*QUICK, "model.weights=random")
    ((_, result),) = results(tmp_path).items()
    assert result["weights"] == "random"
    assert all("noise" in said for said in (output, errors, result["notices"][0]))


OPTIONS = [
    path for path in sorted((ROOT / "conf").glob("*/*.yaml")) if path.parent.name not in ("experiment", "output")
]


@pytest.mark.parametrize("path", OPTIONS, ids=lambda path: path.stem)
def test_every_option_can_be_built(path):
    group, needed = (
        path.parent.name,
        {"report": ["task.runs=."], "batch": ["task.requests_file=a.csv"]}.get(path.stem, []),
    )
    config = composed(f"{group}={path.stem}", "model.weights=random", "device=cpu", *needed)
    built = assemble.build_pipeline(config) if group == "pipeline" else assemble.build(config, group)
    assert type(built).__name__ == config[group]["_target_"].rpartition(".")[2]


def test_every_public_name_exists_and_importing_the_command_loads_neither_torch_nor_wandb():
    assert all(getattr(stepgraph, name).__name__.removeprefix("stepgraph.") == name for name in stepgraph.__all__)
    check = "import sys, run, stepgraph.cli.launch; sys.exit(bool({'torch', 'wandb'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check], cwd=ROOT).returncode == 0


def test_a_reader_that_has_left_costs_a_sweep_no_job_copy_or_report(tmp_path):
    """As with `| head`."""
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["-m", *QUICK, "seed=1,2", f"hydra.sweep.dir={tmp_path}", "output.path=copy.flac"]
    with os.fdopen(writer, "w") as unread:
        run = subprocess.run([sys.executable, ROOT / "run.py", *arguments], cwd=tmp_path, stdout=unread)
    assert run.returncode == 0
    assert (len(results(tmp_path)), len(list(tmp_path.rglob("*.flac")))) == (2, 2)
    assert (tmp_path / "report.html").is_file()
    assert not list(tmp_path.rglob("failure.json"))
