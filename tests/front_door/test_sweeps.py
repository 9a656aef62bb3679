"""Multiruns, from the command line to their folders, their W&B runs and their report."""

import csv
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import weakref
from collections import Counter

import numpy as np
import pytest
import torch
import yaml

from stepgraph import AutoKernels, Qwen3TTS
from stepgraph.components.kernels import choice
from stepgraph.components.kernels.plain import PlainKernels
from stepgraph.components.runtime.memory import free_workspaces
from stepgraph.components.tracking.tracker import METRIC_KEYS
from stepgraph.pipelines.tasks import benchmark, generate
from stepgraph.pipelines.tasks.recorded import RecordedTask
from tests.support import DATA, QUICK, ROOT, TINY_BASE, TINY_CODEC, results

FAST = [*QUICK, "input.text=Hi.", "max_frames=2", "cache.capacity=32"]
BENCHMARK = ["task=benchmark", "task.warmup=0", "task.repeats=1", "task.divergence=false"]


def table_in(folder):
    with (folder / "results.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def wandb_records(path):
    """An offline run's log is in LevelDB's format: 32 KiB blocks of chunks, each after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, message = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        if -place % 32768 in range(1, 7):
            place += -place % 32768
            continue
        length, kind = int.from_bytes(data[place + 4 : place + 6], "little"), data[place + 6]
        message, place = message + data[place + 7 : place + 7 + length], place + 7 + length
        if kind in (1, 4):  # whole, or the last piece
            yield Record.FromString(message)
            message = b""


def wandb_run(folder):
    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    records = list(wandb_records(path))

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    run = next(record.run for record in records if record.HasField("run"))
    return {
        "id": run.run_id,
        "name": run.display_name,
        "group": run.run_group,
        "config": values(run.config.update),
        "summary": values(item for record in records for item in record.summary.update),
        "history": [values(record.history.item) for record in records if record.HasField("history")],
        "exit_code": next(record.exit.exit_code for record in records if record.HasField("exit")),
    }


def test_three_jobs_are_three_wandb_runs_in_one_group_and_the_one_that_raised_is_failed(
    command, logged_out, tmp_path, monkeypatch
):
    measure = generate.Generate.measure

    def second_raises(task, pipeline, requests, *others):
        return measure(task, pipeline, requests, *others) if requests[0].seed != 2 else 1 / 0

    monkeypatch.setattr(generate.Generate, "measure", second_raises)
    monkeypatch.setenv("WANDB_RUN_ID", "inherited")
    status, output, errors = command(
        "-m", *FAST, "logger=wandb", "logger.upload_content=true", "seed=1,2,3", "hydra.sweep.dir=my sweep"
    )
    logged_out.teardown()
    sweep = tmp_path / "my sweep"
    runs = [wandb_run(sweep / str(number)) for number in range(3)]

    assert (status, "ZeroDivisionError" in errors, len(results(sweep))) == (1, True, 2)
    assert [(run["name"], run["exit_code"]) for run in runs] == [("seed=1", 0), ("seed=2", 1), ("seed=3", 0)]
    assert [run["summary"]["status"] for run in runs] == ["finished", "failed", "finished"]
    assert len({run["id"] for run in runs}) == 3
    assert {run["group"] for run in runs} == {results(sweep)[sweep / "0"]["sweep"]}
    finished, failed, _ = ({key for key in run["summary"] if not key.startswith("_")} for run in runs)
    assert finished == failed >= set(METRIC_KEYS)
    columns = {key: value for key, value in runs[2]["config"].items() if key != "_wandb"}
    assert columns.items() >= {"seed": 3, "graph": "whole_step", "cache/capacity": 32, "input/text": "Hi."}.items()
    assert not any(isinstance(value, dict) for value in columns.values())
    frame_ms = [row["frame_ms"] for row in runs[0]["history"] if "frame_ms" in row]
    assert frame_ms == np.load(sweep / "0" / "frame_ms.npy").tolist()
    assert (len(frame_ms), "audio" in runs[0]["history"][-1]) == (2, True)

    assert [row["status"] for row in table_in(sweep)] == ["finished", "finished", "failed"]
    assert sorted(row["seed"] for row in table_in(sweep)) == ["", "1", "3"]
    assert f"wandb sync {shlex.quote(str(sweep))}/*/wandb/offline-run-*" in output


CLONE = [f"model.checkpoint={TINY_BASE}", f"codec.checkpoint={TINY_CODEC}", "input.ref_text=A marker."]


@pytest.mark.parametrize(
    ("arguments", "has_sound"),
    [
        ([], True),
        (["logger.upload_content=false"], False),
        (["-m", *CLONE, "input.text=Say marker.", "input.ref_audio=marker.wav,no marker.wav"], False),
        (["-m", "+text=marker", "+input.txt='marker a','marker b'"], False),
        (["-m", "input={text:marker},{text:markers}"], False),
        ([*BENCHMARK, "task.prompts_file=marker.txt"], False),
    ],
    ids=["demo", "demo kept out", "clone", "wrong keys", "mapping", "prompts"],
)
def test_by_default_no_file_of_wandbs_holds_the_users_words_paths_or_sound(
    command, logged_out, tmp_path, arguments, has_sound
):
    shutil.copy(DATA / "ref_short.wav", tmp_path / "marker.wav")
    (tmp_path / "marker.txt").write_text("Say marker.")
    command(*QUICK, "graph=eager", "logger=wandb", "output.path=marker.flac", *arguments)
    logged_out.teardown()
    sent = [path for path in tmp_path.glob("**/wandb/**/*") if path.is_file()]
    assert any(b"ms_per_frame" in path.read_bytes() for path in sent)
    assert [path for path in sent if b"marker" in path.read_bytes() + path.name.encode()] == []
    assert any(path.suffix == ".wav" for path in sent) == has_sound


def test_the_twelve_strategies_end_in_a_table_whose_winner_runs(command, tmp_path):
    status, output, _ = command("experiment=strategies", *FAST, *BENCHMARK[1:], "hydra.sweep.dir=all")
    table = table_in(tmp_path / "all")
    assert (status, len({(row["graph"], row["cache"]) for row in table})) == (0, 12)
    assert all(row["run"] == f"graph={row['graph']} cache={row['cache']}" and row["run"] in output for row in table)
    assert sorted(row["tokens"] for row in table) == ["baseline", *["same"] * 11]
    assert float(table[0]["ms_per_frame"]) == min(r["metrics"]["ms_per_frame"] for r in results(tmp_path).values())
    assert (tmp_path / "all" / "report.html").read_text(encoding="utf-8").count("data:audio/wav;base64,") == 12

    winner = shlex.split(output.partition("\nwinner: ")[2].splitlines()[0])
    assert command(*winner, "max_frames=1", "input.text=Hi.", "logger=none", "hydra.run.dir=shipped")[0] == 0
    shipped = results(tmp_path)[tmp_path / "shipped"]
    fastest = next(row for row in table if row["graph"] == "whole_step")  # on a CPU, only the default policy races
    assert (fastest["notes"], [word for word in winner if word.startswith("graph")]) == ("winner", [])
    assert (shipped["graph"], shipped["cache"], shipped["task"]) == ("whole_step", fastest["cache"], "generate")

    assert command("task=report", "task.runs=all", "hydra.run.dir=again")[0] == 0
    assert [row["run"] for row in table_in(tmp_path / "again")] == [row["run"] for row in table]


@pytest.mark.parametrize("name", sorted({path.stem for path in (ROOT / "conf" / "experiment").iterdir()} - {"acx"}))
def test_every_preset_is_a_sweep_of_benchmarks_that_can_be_built(command, monkeypatch, name):
    def build_only(task, job):
        job.pipeline()
        names.append((task.name, job.identity_of(task.name, [])["name"]))

    names = []
    monkeypatch.setattr(RecordedTask, "run", build_only)
    assert command(f"experiment={name}", *QUICK[:3])[0] == 0
    assert {task for task, _ in names} == {"benchmark"}
    assert len(set(names)) == len(names) > 2


@pytest.mark.parametrize("policy", ["eager", "whole_step", "per_stage"])
def test_only_per_layer_offloads_and_the_others_are_refused_before_anything_loads(command, monkeypatch, policy):
    monkeypatch.setattr(Qwen3TTS, "load", None)
    status, _, errors = command(*FAST, f"graph={policy}", "graph.resident_gb=0")
    assert status == 1
    assert "graph.resident_gb needs graph=per_layer: weights are uploaded between" in errors


def test_an_options_own_key_applies_to_its_jobs_in_a_sweep_over_the_group(command, tmp_path):
    status, output, _ = command("-m", *FAST, *BENCHMARK, "graph=eager,per_layer", "graph.resident_gb=0")
    eager, streamed = results(tmp_path).values()
    assert (status, eager["metrics"]["upload_gb_per_s"], "graph.resident_gb=0" in eager["overrides"]) == (
        0,
        None,
        False,
    )
    assert "graph.resident_gb=0" in streamed["overrides"]
    assert streamed["metrics"]["link_gb_per_s"] > streamed["metrics"]["upload_gb_per_s"] >= 0
    assert "of the link's" in output


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_sweep_reports_what_finished_and_nothing_of_an_earlier_one(command, tmp_path, monkeypatch, stop):
    command("-m", *FAST, "graph=eager", "seed=7,8,9", "hydra.sweep.dir=used")
    measure = generate.Generate.measure

    def third_is_stopped(task, pipeline, requests, *others):
        if requests[0].seed == 3:
            signal.raise_signal(stop)
        return measure(task, pipeline, requests, *others)

    monkeypatch.setattr(generate.Generate, "measure", third_is_stopped)
    status, output, _ = command("-m", *FAST, "graph=eager", "seed=1,2,3,4", "hydra.sweep.dir=used")
    assert (status, sorted(row["run"] for row in table_in(tmp_path / "used"))) == (130, ["seed=1", "seed=2"])
    assert "Only 2 of the sweep's 4 jobs" in output


def test_a_sweep_that_is_run_again_skips_the_jobs_that_finished_with_the_same_input(command, tmp_path, monkeypatch):
    def sweep():
        ran.clear()
        arguments = [*QUICK, "graph=eager", "max_frames=1", "input.text_file=said.txt", "hydra.sweep.dir=used"]
        command("-m", *arguments, "seed=1,2")
        return ran, [row["status"] for row in table_in(tmp_path / "used")]

    def noted(task, pipeline, requests, *others):
        ran.append(requests[0].seed)
        return measure(task, pipeline, requests, *others) if requests[0].seed not in failing else 1 / 0

    measure, ran, failing = generate.Generate.measure, [], {2}
    monkeypatch.setattr(generate.Generate, "measure", noted)
    (tmp_path / "said.txt").write_text("Hi.")
    assert sweep() == ([1, 2], ["finished", "failed"])
    failing.clear()
    first = (tmp_path / "used" / "0" / "result.json").read_bytes()
    assert sweep() == ([2], ["finished"] * 2)
    assert (tmp_path / "used" / "0" / "result.json").read_bytes() == first
    (tmp_path / "said.txt").write_text("Hello.")
    assert sweep() == ([1, 2], ["finished"] * 2)


def test_the_winner_runs_as_printed_and_as_saved_with_the_users_own_config(command, tmp_path):
    own = {
        "cache/roomy.yaml": "_target_: stepgraph.FlashCache\ncapacity: 40",
        "experiment/mine.yaml": "# @package _global_\ndefaults:\n  - override /sampler: top_p\nsampler:\n  top_k: 7",
    }
    for name, text in own.items():
        (path := tmp_path / "my conf" / name).parent.mkdir(parents=True)
        path.write_text(text)
    arguments = [*FAST, "graph=eager", "cache=roomy", "experiment=mine", "hydra.sweep.dir=my, sweep"]
    _, output, _ = command("-m", *arguments, "--config-dir", "my conf")
    printed, saved = (shlex.split(output.partition(f"\n{label}: ")[2].splitlines()[0]) for label in ("winner", "ship"))
    expected = {"graph": "eager", "cache": "roomy", "cache.capacity": 32, "sampler": "top_p", "sampler.top_k": 7}
    for name, line in {"printed": printed, "saved": saved[1:]}.items():
        assert command(*line, "Hi.", "max_frames=1", "logger=none", f"hydra.run.dir={name}")[0] == 0
        assert results(tmp_path)[tmp_path / name]["settings"].items() >= expected.items()
    status, config, _ = command(*saved[1:], "task=serve", "--cfg", "job")
    assert (status, all(word in config for word in ("serve.Serve", "FlashCache", "top_k: 7"))) == (0, True)


def test_optuna_searches_a_continuous_key_by_the_jobs_objective(command, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "sampler.temperature=interval(0.5,1.5)"]
    text = "input.text=It's ${5}, ok"
    status, _, errors = command("-m", *FAST, *BENCHMARK, "graph=eager", text, *search, "hydra.sweep.dir=all")
    assert status == 0, errors
    best = min(results(tmp_path).values(), key=lambda result: result["metrics"]["ms_per_frame"])
    found = yaml.safe_load((tmp_path / "all" / "optimization_results.yaml").read_text())
    assert found["best_params"] == {"sampler.temperature": best["settings"]["sampler.temperature"]}
    assert (found["best_value"], len(table_in(tmp_path / "all"))) == (best["metrics"]["ms_per_frame"], 3)


def test_a_search_goes_on_past_a_failed_trial(command, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = ["-m", *FAST, *BENCHMARK, "graph=eager", "hydra/sweeper=optuna", "hydra.sweeper.sampler.seed=0"]
    search += ["hydra.sweeper.n_trials=4", "task.divergence=false"]
    status, _, errors = command(*search, "sampler.temperature=choice(-1,1)", "hydra.sweep.dir=some")
    found = yaml.safe_load((tmp_path / "some" / "optimization_results.yaml").read_text())
    assert (found["best_params"], len(table_in(tmp_path / "some"))) == ({"sampler.temperature": 1}, 4)
    assert (status, "of the 4 trials failed. The first said: sampler.temperature is -1" in errors) == (1, True)
    status, _, errors = command(*search, "sampler.temperature=choice(-2,-1)", "hydra.sweep.dir=none")
    assert (status, "error: 4 of the 4 trials failed" in errors) == (1, True)


def test_swept_text_names_no_run(command, tmp_path):
    command("-m", *FAST, "graph=eager", "input.text='=secret one','secret two'", "hydra.sweep.dir=texts")
    assert len({row["run"] for row in table_in(tmp_path / "texts")}) == 2
    for pattern in ("*.json", "*.csv", "*.html"):
        assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob(pattern))


def test_a_run_reports_the_kernels_that_really_ran_and_the_fallback(command, tmp_path, monkeypatch):
    monkeypatch.setattr(AutoKernels, "select", lambda *_: (PlainKernels(), ["Using torch kernels: no compiler."]))
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    _, output, errors = command("-m", *FAST, "graph=per_stage", "kernels=auto,triton", "hydra.sweep.dir=fell")
    ((_, result),) = results(tmp_path).items()
    assert (result["graph"], result["kernels"], result["settings"]["kernels"]) == ("per_stage", "torch", "auto")
    page = (tmp_path / "fell" / "report.html").read_text(encoding="utf-8")
    assert all("no compiler" in said for said in (errors, output, page, result["notices"][0]))
    assert "winner: graph=per_stage cache=static kernels=torch" in output
    assert "needs a CUDA GPU" in table_in(tmp_path / "fell")[1]["error"]


def test_a_failed_job_keeps_no_weights_alive(command, monkeypatch):
    load, loaded, alive = Qwen3TTS.load, [], []

    def load_and_fail(*arguments):
        alive.append(sum(table() is not None for table in loaded))
        network = load(*arguments)
        loaded.append(weakref.ref(network.text_table))
        raise RuntimeError("after loading")

    monkeypatch.setattr(Qwen3TTS, "load", load_and_fail)
    assert command("-m", *FAST, "graph=eager", "seed=1,2,3")[0] == 1
    assert alive == [0, 0, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a process's peak can't be reset")
def test_a_small_job_after_a_big_one_has_its_own_peak_and_memory_returns(command, tmp_path, device):
    free_workspaces()  # as in a new process
    before = torch.cuda.memory_allocated() if device.type == "cuda" else 0
    sizes = "cache.window=32,100000,32"  # the big one's cache takes over 200 MB
    kernels = "kernels=torch" if device.type == "cpu" else "kernels=auto"  # numba's touch no memory for an empty cache
    assert command("-m", *FAST, f"device={device}", kernels, "cache=windowed", sizes, "batch.rows=4")[0] == 0
    first, big, small = (result["metrics"]["peak_memory_mb"] for result in results(tmp_path).values())
    assert big - 150 > small == pytest.approx(first, abs=1 if device.type == "cuda" else 100)
    assert device.type == "cpu" or torch.cuda.memory_allocated() <= before


@pytest.mark.gpu
def test_a_job_that_runs_out_of_gpu_memory_does_not_spoil_the_next(command, tmp_path):
    free_workspaces()
    sizes = ["model.weights=random", "batch.rows=2", "cache.capacity=64,1048576,64", "graph=eager", "max_frames=2"]
    status, _, errors = command("-m", "logger=none", "cache.pool_gb=1000", *sizes)
    first, last = (result["metrics"]["peak_memory_mb"] for result in results(tmp_path).values())
    assert (status, "Job 1 failed: cuda:0 ran out of memory" in errors) == (1, True)
    assert last == pytest.approx(first, abs=1)


@pytest.mark.gpu
def test_a_language_models_sweep_stays_on_one_stream_so_that_its_first_job_has_no_head_start(
    command, tmp_path, monkeypatch
):
    # The kernels' test launch is on the default stream.
    tested = choice._launch_once(torch.device("cuda", 0), torch.bfloat16, pdl=True, persistent="auto")
    monkeypatch.setattr(choice, "_launch_once", lambda *_: tested)
    arguments = ["pipeline=lm", "model.weights=random", "logger=none", "max_frames=2", "seed=1,2"]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        assert command("-m", *arguments, *BENCHMARK)[0] == 0
    profiler.export_chrome_trace(str(tmp_path / "all.json"))
    events = json.loads((tmp_path / "all.json").read_text())["traceEvents"]
    kernels = Counter(event["args"]["stream"] for event in events if event.get("cat") == "kernel")
    assert len(kernels) == 1, kernels


def test_no_room_to_measure_the_device_loses_no_run(command, tmp_path, monkeypatch):
    empty = torch.empty

    def nearly_full(*size, **options):
        if size == (2**26,):
            raise torch.OutOfMemoryError
        return empty(*size, **options)

    monkeypatch.setattr(torch, "empty", nearly_full)
    status, _, errors = command(*FAST, *BENCHMARK, "graph=per_layer", "graph.resident_gb=0")
    (metrics,) = (result["metrics"] for result in results(tmp_path).values())
    assert (status, metrics["link_gb_per_s"], metrics["times_floor"], "no room" in errors) == (0, None, None, True)
    assert metrics["ms_per_frame"] > 0


def test_a_benchmark_times_a_files_prompts_in_full_batches_after_warm_up(command, tmp_path, monkeypatch):
    batches, timed_batch = [], benchmark.timed_batch

    def watched(pipeline, requests, on_chunk):
        batches.append([request.text for request in requests])
        return timed_batch(pipeline, requests, on_chunk)

    monkeypatch.setattr(benchmark, "timed_batch", watched)
    (tmp_path / "my prompts.txt").write_bytes("\r\nOne, ${two}.\r\n\r\n 你好 \r\nThree.\r\n".encode("utf-16"))
    arguments = [*QUICK, "graph=eager", "task=benchmark", "task.divergence=false", "task.prompts_file=my prompts.txt"]
    assert command(*arguments, "task.repeats=2", "batch.rows=2")[0] == 0
    first, second = ["One, ${two}.", "你好"], ["Three.", "One, ${two}."]
    assert batches == [first, first, second, first, second]
    ((_, result),) = results(tmp_path).items()
    metrics = result["metrics"]
    assert (result["rows"], len(result["repeats"])) == (2, 2)
    assert metrics["first_audio_ms"] <= metrics["first_audio_ms_p95"] < metrics["request_ms_p95"]
    assert metrics["frames_per_s"] == pytest.approx(2e3 / metrics["ms_per_frame"], rel=0.3)

    assert "Give one of them" in command(*arguments, "input.text=Hi")[2]
    (tmp_path / "my prompts.txt").write_text("\nFine.\n" + "1" * 200)
    assert "line 3 of 'my prompts.txt': The prompt takes" in command(*arguments)[2]
    (tmp_path / "my prompts.txt").write_text("\n \n")
    assert "has 0 prompts" in command(*arguments)[2]


@pytest.mark.parametrize("policy", [["graph=whole_step"], ["graph=per_layer", "graph.resident_gb=0"]])
def test_profile_writes_a_trace_and_prints_each_stage(command, tmp_path, device, policy):
    kernels = "kernels=torch" if device.type == "cpu" else "kernels=auto"  # on numba's, a tiny backbone takes no time
    status, output, _ = command(*FAST, *policy, f"device={device}", kernels, "profile=true")
    ((folder, result),) = results(tmp_path).items()
    stages = result["stage_ms"]
    assert status == 0
    assert list(stages) == [
        "prefill",
        "embed",
        "backbone",
        "sample",
        *(f"depth {n}" for n in range(1, 16)),
        "advance",
        "codec",
    ]
    assert stages["backbone"] > stages["advance"] > 0
    assert all(word in output for word in ("backbone", "depth x15", "of a frame"))
    kinds = {event.get("cat") for event in json.loads((folder / "trace.json").read_text())["traceEvents"]}
    assert ("kernel" if device.type == "cuda" else "cpu_op") in kinds


def run_py(*arguments, **environment):
    command = [sys.executable, "run.py", "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)


def test_two_jobs_through_submitit_share_a_sweep_and_get_a_report(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    sweep = tmp_path / "${now:%S}-${unique:}"  # each process would make another of it
    run = run_py(*FAST, "graph=eager,per_layer", "hydra/launcher=submitit_local", f"hydra.sweep.dir={sweep}")
    assert run.returncode == 0, run.stderr
    (folder,) = tmp_path.iterdir()
    assert sorted(row["run"] for row in table_in(folder)) == ["graph=eager", "graph=per_layer"]
    assert len(list(folder.glob(".submitit/*/*_log.out"))) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell script in place of sbatch")
def test_the_slurm_config_asks_for_one_gpu_a_job(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(f'#!/bin/sh\ncp "$1" {tmp_path}/submitted\nexit 1\n')
        (tmp_path / name).chmod(0o755)
    arguments = [
        "seed=1,2",
        "hydra/launcher=slurm",
        "hydra.launcher.partition=gpu",
        f"hydra.sweep.dir={tmp_path}/sweep",
    ]
    run_py(*arguments, PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    lines = (tmp_path / "submitted").read_text().splitlines()
    assert {"#SBATCH --gpus-per-node=1", "#SBATCH --partition=gpu", "#SBATCH --array=0-1%2"} <= set(lines)
