import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT, TINY

SOURCES = ("stepgraph", "components", "pipelines", "conf")
SMALL_VOICE = "pipelines/models/small_voice/checkpoint"
SMALL_VOICE_FILES = (
    *("config.json", "generation_config.json", "model.safetensors"),
    *("phrases.json", "tokenizer.json", "tokenizer_config.json"),
)


def test_a_wheel_holds_everything_under_one_name_and_runs_from_any_folder(tmp_path):
    pytest.importorskip("build")
    source, site = tmp_path / "source", tmp_path / "site"
    for name in SOURCES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {path.relative_to(source).as_posix().removeprefix("stepgraph/") for path in source.rglob("*.*")}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )

    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info" not in name}
        wheel.extractall(site)
    assert shipped == {f"stepgraph/{name}" for name in expected}
    assert shipped >= {"stepgraph/__init__.pyi", *(f"stepgraph/{SMALL_VOICE}/{name}" for name in SMALL_VOICE_FILES)}
    command = [
        sys.executable,
        "-m",
        "stepgraph",
        f"model.checkpoint={TINY}",
        "device=cpu",
        "max_frames=2",
        "logger=none",
    ]
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, check=True, capture_output=True)
    assert len(list(tmp_path.glob("outputs/*/*/audio.wav"))) == 1
