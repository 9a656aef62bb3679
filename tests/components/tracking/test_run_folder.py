import errno
import json
import os

import pytest

from stepgraph import StepgraphError
from stepgraph.components.tracking.run_folder import RunFolder


def files(samples):
    return {"audio.wav": bytes(samples), "codes.npy": bytes(len(samples))}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_result_has_its_formats_version(tmp_path):
    RunFolder(tmp_path).save(files([0]), {"frames": 1})
    assert json.loads((tmp_path / "result.json").read_text()) == {
        "format_version": 1,
        "frames": 1,
        "files": {"audio.wav": 1, "codes.npy": 1},
    }


@pytest.mark.parametrize("files_that_fit", [0, 1, 2])
def test_a_full_disk_leaves_an_earlier_run_whole_and_no_draft(tmp_path, monkeypatch, files_that_fit):
    folder = RunFolder(tmp_path)
    folder.save(files([0] * 4), {"frames": 1})
    before, room = contents(tmp_path), iter(range(files_that_fit))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(StepgraphError, match=r"No space left.*hydra\.run\.dir"):
        folder.save(files([1] * 9), {"frames": 2})
    assert contents(tmp_path) == before


def test_the_result_appears_only_beside_its_own_sound(tmp_path, monkeypatch):
    folder, seen, replace = RunFolder(tmp_path), [], os.replace
    folder.save(files([0] * 4), {})

    def watched(source, target):
        replace(source, target)
        seen.append((tmp_path / "result.json").exists())

    monkeypatch.setattr(os, "replace", watched)
    folder.save(files([1] * 4), {})
    assert seen == [False, False, True]


def test_a_failure_keeps_an_earlier_run_and_a_success_leaves_nothing_stale(tmp_path):
    folder = RunFolder(tmp_path)
    folder.save(files([0]) | {"trace.json": b"[]"}, {})
    before = contents(tmp_path)
    folder.save_failure({"error": "no"})
    assert contents(tmp_path).items() > before.items()
    folder.save({"text.txt": b"a", "codes.npy": b""}, {})
    assert set(contents(tmp_path)) == {"text.txt", "codes.npy", "result.json"}
