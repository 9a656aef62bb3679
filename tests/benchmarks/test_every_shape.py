"""The script that times every shape against its floor, on tiny models."""

import json

import pytest

from benchmarks.every_shape import SONG, SUBJECTS, Subject, Workload, main
from tests import dialogues, music, songs
from tests.support import TINY, composed

TALKER = Subject([f"model.checkpoint={TINY}", "cache.capacity=256"], most_rows=3)


def run(path, subjects, *arguments):
    settings = ["--frames", "3", "--set", "device=cpu", "kernels=torch"]
    status = main([str(path), *arguments, *settings], subjects)
    return status, [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def test_each_case_gets_a_time_and_a_floor_and_a_second_run_adds_only_what_is_missing(tmp_path):
    path = tmp_path / "results.jsonl"
    status, first = run(path, {"talker": TALKER}, "--precisions", "int8")
    assert status == 0
    cases = [(record["case"]["rows"], record["case"]["input"]) for record in first]
    assert cases == [(1, "short"), (1, "long"), (3, "short"), (3, "long")]
    assert first[0]["prompt_positions"] < first[1]["prompt_positions"]
    assert first[0]["floor_ms_per_frame"] < first[3]["floor_ms_per_frame"]
    for record in first:
        assert record["frames"] == 3
        assert record["times_floor"] == pytest.approx(record["ms_per_frame"] / record["floor_ms_per_frame"])

    status, second = run(path, {"talker": TALKER}, "--precisions", "int8", "int8-cache", "--rows", "most")
    assert status == 0
    assert [record["case"]["precision"] for record in second[len(first) :]] == ["int8-cache"] * 2


def test_a_model_that_fails_loses_only_its_own_cases(tmp_path, yue2):
    subjects = {
        "broken": Subject([f"model.checkpoint={tmp_path}"], 1),
        "dialogue": Subject([*dialogues.QUICK, "cache.capacity=208"], 2, opening="[S1] "),
        "music": Subject(music.QUICK, 2, text_key=None),
        "song": Subject([*SONG, f"model.checkpoint={yue2}", f"codec.checkpoint={songs.VAE}"], 1, text_key="lyrics"),
    }
    chosen = ["--precisions", "bfloat16", "--rows", "most", "--inputs", "short"]
    status, records = run(tmp_path / "results.jsonl", subjects, *chosen)
    assert status == 1
    assert [record.get("error") for record in records] == ["Its process ended with status 1.", None, None, None]
    assert all(record["floor_ms_per_frame"] > 0 for record in records[1:])


def test_nothing_is_started_once_the_time_is_spent(tmp_path):
    assert run(tmp_path / "results.jsonl", {"talker": TALKER}, "--minutes", "0") == (1, [])


@pytest.mark.parametrize("model", SUBJECTS)
def test_every_real_model_takes_its_requests_and_has_its_work_counted(model):
    subject = SUBJECTS[model]
    config = composed(*subject.overrides, "model.weights=random", "max_frames=48", "min_frames=48", "device=cpu")
    work = Workload(config, subject, ["short", "long"]).arithmetic
    assert work.step > work.prefill >= 0
    assert (work.codec > 0) == (model not in ("smollm2_135m", "yue2_3b"))
    if model == "smollm2_135m":  # a token meets each weight once, and the prefill needs no head
        assert (work.step, work.prefill) == pytest.approx((2 * 134.5e6, 2 * 106.2e6), rel=0.001)
