"""The wheel, and the example project run against it."""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import httpx
import numpy as np
import pytest
import soundfile

import stepgraph
from tests.listening import fetch_trained_models
from tests.support import ROOT, doc_blocks, results, wait_until

EXAMPLE = ROOT / "examples" / "chimes"
SOURCES = ("stepgraph", "components", "pipelines", "conf")
SMALL_VOICE = "pipelines/models/small_voice/checkpoint"
SMALL_VOICE_FILES = (
    *("config.json", "generation_config.json", "model.safetensors"),
    *("phrases.json", "tokenizer.json", "tokenizer_config.json"),
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder in which the wheel is installed."""
    pytest.importorskip("build")
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in SOURCES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    return site


def files_in(folder):
    paths = (path for path in folder.rglob("*.*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix() for path in paths}


def test_it_holds_everything_under_one_name(site):
    expected = {f"{name}/{file}".removeprefix("stepgraph/") for name in SOURCES for file in files_in(ROOT / name)}
    assert files_in(site / "stepgraph") == expected
    assert expected >= {"__init__.pyi", *(f"{SMALL_VOICE}/{name}" for name in SMALL_VOICE_FILES)}
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["stepgraph"]


@pytest.fixture
def example(site, tmp_path):
    """Starts the command of the example's README that has `word`, in a copy of the example."""
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    lines = doc_blocks(EXAMPLE / "README.md", "bash")[0].splitlines()
    path, processes = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")])), []

    def start(word, *more):
        (line,) = (line for line in lines if word in line.split())
        command = [sys.executable, *shlex.split(line)[1:], "device=cpu", "logger=none", *more]
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": path}, "text": True}
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def finished(process):
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


def test_the_example_sweeps_its_cache(example, tmp_path):
    finished(example("task=benchmark", "task.repeats=1", "task.warmup=0"))
    divergences = {run["cache"]: run["metrics"]["kl_divergence"] for run in results(tmp_path).values()}
    assert divergences["static"] == 0 < divergences["short_keys"]


def test_the_example_is_evaluated(example, tmp_path):
    fetch_trained_models()
    finished(example("task=evaluate", "task.divergence=false", "task.warmup=0", "max_frames=10"))
    (run,) = results(tmp_path).values()
    assert (run["checkpoint"], run["metrics"]["word_error_rate"] >= 1) == ("chimes", True)


def test_the_example_serves_its_own_field(example):
    server = example("task=serve", "serve.port=0", "batch.rows=2", "cache.capacity=64")
    url = next(found[0] for line in server.stdout if (found := re.search(r"http://127.0.0.1:\d+", line)))
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:

        def post(**fields):
            body = {"input": "Hi.", "voice": "glass", "seed": 1, "min_frames": 9, "max_frames": 9, "temperature": 0}
            return http.post("/v1/audio/speech", json=body | {"response_format": "wav", "stream": False} | fields)

        wait_until(lambda: http.get("/ready").status_code == 200)
        calm, again, other = (
            soundfile.read(io.BytesIO(post(**f).content))[0] for f in ({}, {"mood": "calm"}, {"mood": "x"})
        )
        assert (len(calm), np.array_equal(calm, again), np.array_equal(calm, other)) == (9 * 1600, True, False)
        assert "mood is 3" in post(mood=3).json()["error"]["message"]
        assert post(repeats=2).json()["error"]["code"] == "unsupported_parameter"


def test_the_example_is_short_and_uses_public_names_only():
    assert len((EXAMPLE / "chimes_model.py").read_text().splitlines()) < 120
    for path in EXAMPLE.glob("*.py"):
        assert set(re.findall(r"\bstepgraph\.(\w+)", path.read_text())) <= set(stepgraph.__all__), path
