"""W&B runs offline here. Its online side is stood in for."""

import numpy as np
import pytest

from stepgraph.components.tracking.run_folder import RunFolder, encode_array
from stepgraph.components.tracking.tracker import Content
from stepgraph.components.tracking.wandb import WandbTracker
from tests.support import encoded

wandb = pytest.importorskip("wandb")

CONTENT = Content({"input.text": "my private words", "input.instruct": "my private style"}, is_private=True)
RESULT = {"task": "generate", "name": None, "sweep": None, "settings": {"input.speaker": "vivian"}}
RESULT |= {"weights": "random", "metrics": {"ms_per_frame": 2.5}}


@pytest.fixture
def folder(tmp_path, monkeypatch, logged_out):
    monkeypatch.setattr("sys.argv", ["run.py", "input.text=my private words"])
    files = {"audio.wav": encoded(np.zeros(99)), "frame_ms.npy": encode_array(np.ones(3))}
    RunFolder(tmp_path / "run").save(files, RESULT)
    return tmp_path / "run"


@pytest.fixture
def asked_modes(monkeypatch):
    """The modes asked of `wandb.init`, which runs offline whatever is asked."""
    modes, init = [], wandb.init

    def offline_init(*, mode, **options):
        modes.append(mode)
        return init(mode="offline", **options)

    monkeypatch.setattr(wandb, "init", offline_init)
    return modes


@pytest.mark.parametrize("upload_content", [True, None])
def test_a_run_holds_config_and_metrics_and_only_one_key_lets_the_users_content_in(folder, upload_content):
    line = WandbTracker(upload_content=upload_content).log(folder, RESULT, CONTENT)
    wandb.teardown()
    (run,) = folder.glob("wandb/offline-run-*")
    stored = b"".join(path.read_bytes() for path in run.rglob("*") if path.is_file())
    assert all(word in stored for word in (b"vivian", b"ms_per_frame", b"random"))
    assert (b"my private" in stored) == bool(list(run.rglob("*.wav"))) == bool(upload_content)
    assert f"wandb sync {run}" in line
    assert ("kept out" in line) != bool(upload_content)


def test_an_error_that_quotes_the_text_is_kept_out_with_it(folder):
    WandbTracker().log(folder, RESULT | {"error": "'my private words' is bad"}, CONTENT)
    wandb.teardown()
    assert b"my private" not in next(folder.rglob("*.wandb")).read_bytes()


def test_a_logged_in_user_is_online_and_told_what_was_uploaded(folder, monkeypatch, asked_modes):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    assert "text and audio were uploaded" in WandbTracker(upload_content=True).log(folder, RESULT, CONTENT)
    assert asked_modes == ["online"]


def test_wandb_mode_offline_is_honoured(folder, monkeypatch, asked_modes):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("WANDB_MODE", "offline")
    WandbTracker().log(folder, RESULT, CONTENT)
    assert asked_modes == ["offline"]


def test_a_failure_is_retried_offline_and_then_only_a_warning(folder, monkeypatch, caplog):
    def fail(*, mode, **_):
        raise wandb.errors.CommError(f"{mode} is down")

    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setattr(wandb, "init", fail)
    assert WandbTracker().log(folder, RESULT, CONTENT) == "not logged"
    assert "online is down" in caplog.text
    assert "offline is down" in caplog.text


def test_the_project_is_the_keys_or_else_the_environments(monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "theirs")
    assert (WandbTracker().project, WandbTracker(project="mine").project) == ("theirs", "mine")
