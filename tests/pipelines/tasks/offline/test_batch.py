"""A table of requests through the command."""

import datetime
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import soundfile
from hypothesis import given, strategies as st

from stepgraph import GenerationError, Qwen3TTS
from stepgraph.pipelines.speech.prompted_pieces import PromptedPieces
from stepgraph.pipelines.streams.completions import Completions
from stepgraph.pipelines.tasks.offline import columns
from stepgraph.pipelines.tasks.offline.data_set import DataSet
from stepgraph.pipelines.tasks.offline.rows import stem_of
from tests import music
from tests.books import ENDS_SOON, ENVIRONMENT, SMALL_VOICE, TINY_TALKER, killed, lines_of
from tests.language_models import save_tiny_lm
from tests.listening import fetch_trained_models, heard_in, words_of
from tests.support import DATA, ROOT, TINY_BASE, TINY_CODEC

BATCH = ["task=batch", "task.requests_file=rows.csv", "task.output_dir=data"]
ROWS = [
    {
        "id": "007",
        "text": "Go; now.",
        "speaker": "vivian",
        "seed": 5,
        "max_frames": None,
        "stream_text": True,
        "note": "é",
    },
    {
        "id": "../test 1",
        "text": 'Say "no".',
        "speaker": None,
        "seed": None,
        "max_frames": 1,
        "stream_text": None,
        "note": "b",
    },
]
CSV = (
    "sep=;\r\nID;Text;Speaker;seed;Max Frames;input.stream_text;note\r\n"
    '007;"Go; now.";vivian;5;;TRUE;é\r\n;;\r\n../test 1;Say "no".;;;1.0;;b'
)


def write_rows(folder, rows):
    (folder / "rows.csv").write_text("\n".join(["id,text", *(f"{key},{text}" for key, text in rows.items())]))


def files_in(folder):
    return {row["id"]: (folder / row["file_name"]).read_bytes() for row in lines_of(folder / "metadata.jsonl")}


def test_a_table_gives_the_same_data_set_in_any_format_and_datasets_opens_it(command, tmp_path, early_ends):
    datasets, parquet = pytest.importorskip("datasets"), pytest.importorskip("pyarrow.parquet")
    (tmp_path / "rows.csv").write_bytes(CSV.encode("utf-16"))
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    parquet.write_table(pytest.importorskip("pyarrow").Table.from_pylist(ROWS), tmp_path / "rows.parquet")
    folders = [tmp_path / kind for kind in ("csv", "jsonl", "parquet")]
    for folder in folders:
        assert (
            command(*ENDS_SOON, *BATCH, f"task.requests_file=rows.{folder.name}", f"task.output_dir={folder}")[0] == 0
        )
        assert files_in(folder) == files_in(folders[0])
        assert lines_of(folder / "metadata.jsonl") == lines_of(folders[0] / "metadata.jsonl")
    loaded = datasets.load_dataset("audiofolder", data_dir=folders[0], cache_dir=tmp_path / "cache")
    rows = loaded["train"].cast_column("audio", datasets.Audio(decode=False)).to_list()
    assert [(row["id"], row["text"], row["note"]) for row in rows] == [(r["id"], r["text"], r["note"]) for r in ROWS]
    assert [(row["duration"], row["finish_reason"]) for row in rows] == [(0.16, "end"), (0.08, "max_frames")]
    assert [soundfile.info(row["audio"]["path"]).duration for row in rows] == [0.16, 0.08]
    assert (list(loaded), rows[0]["seed"]) == (["train"], 5)
    assert {Path(row["audio"]["path"]).parent for row in rows} == {folders[0] / "files"}


def test_other_columns_are_carried_whatever_they_hold(command, tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    row = {"text": "Hi.", "duration": 9, "file_name": "a.wav", "day": datetime.date(2020, 1, 2), "score": float("nan")}
    parquet.write_table(arrow.Table.from_pylist([row]), tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text('{"text": "Hi.", "tag": 1}\n{"text": "Hi.", "tag": "b", "more": [1]}')
    command(*ENDS_SOON, *BATCH, "task.requests_file=a.parquet")
    (line,) = lines_of(tmp_path / "data" / "metadata.jsonl")
    assert [line[key] for key in ("duration_given", "file_name_given", "day", "score")] == [
        9,
        "a.wav",
        "2020-01-02",
        None,
    ]
    command(*ENDS_SOON, *BATCH, "task.requests_file=a.jsonl")
    first, second = lines_of(tmp_path / "data" / "metadata.jsonl")
    assert [(each["tag"], each["more"]) for each in (first, second)] == [("1", None), ("b", [1])]
    assert (first["id"], second["id"], first["seed"] != second["seed"]) == (line["id"], f"{line['id']}-2", True)


def test_a_column_whose_type_shows_late_has_one_from_the_first_row(monkeypatch):
    monkeypatch.setattr(columns, "FIRST_CHARACTERS", 0)
    table = columns.ColumnTypes()
    rows = [{"a": 1, "b": [], "c": {"x": 1}}, {"a": 1.5, "b": [2], "c": {"y": 1}, "d": 3}]
    for row in rows:
        table.see(row)
    first, second = map(table.uniform, rows)
    assert json.dumps(first) == json.dumps({"a": 1.0, "b": "[]", "c": '{"x": 1}', "d": ""})
    assert second == {"a": 1.5, "b": "[2]", "c": '{"y": 1}', "d": "3"}


@given(
    st.lists(
        st.text("aA./\\ -_é:", min_size=1, max_size=5) | st.sampled_from(["con", "test_1", "a" * 300]), unique=True
    )
)
def test_ids_never_share_a_file_or_leave_the_folder(ids):
    stems = list(map(stem_of, ids))
    assert len({stem.lower() for stem in stems}) == len(ids)
    assert all(stem[0].isalnum() and not set(stem) & set("/\\: ") and len(stem) < 99 for stem in stems)
    assert not any(word in stem for stem in stems for word in ("con", "test"))


def test_a_row_is_the_same_wherever_it_stands_and_a_rerun_makes_only_what_changed(command, tmp_path):
    rows, line = {key: f"Boat {key}." for key in "abcde"}, [*TINY_TALKER, *BATCH, "min_frames=6", "max_frames=6"]
    write_rows(tmp_path, rows)
    command(*line)
    first = files_in(tmp_path / "data")
    write_rows(tmp_path, dict(reversed(rows.items())))
    command(*line, "task.output_dir=reversed", "batch.rows=2")
    assert (files_in(tmp_path / "reversed"), len(set(first.values()))) == (first, 5)
    write_rows(tmp_path, {"f": "New.", "a": "Changed.", "b": rows["b"], "c": rows["c"], "d": rows["d"]})
    (tmp_path / "data" / "files" / "b.wav").write_bytes(first["b"][:99])
    assert "3 made in" in command(*line)[1]
    later = files_in(tmp_path / "data")
    assert [(key, data == first.get(key)) for key, data in later.items()] == list(
        zip("efabcd", [1, 0, 0, 1, 1, 1], strict=True)
    )
    assert ("by an earlier run" in command(*line)[1], (tmp_path / "data" / "files" / "e.wav").exists()) == (True, True)
    assert "5 made in" in command(*line, "task.format=mp3", "output.speed=2", "output.sample_rate=16000")[1]
    assert soundfile.info(tmp_path / "data" / "files" / "a.mp3").frames == 3 * 1280


def test_every_bad_row_is_named_before_anything_is_made(command, tmp_path):
    table = 'id,text,speaker,seed\na,"Two\nlines.",,\nb,,,\nc,Hi.,nobody,\na,Hi.,,\nd,Hi.,,x\ne,Fine.,,'
    (tmp_path / "rows.csv").write_text(table)
    status, _, errors = command(
        *ENDS_SOON, *BATCH, "kernels._target_=tests.support.NeverLoads", "~kernels.pdl", "~kernels.persistent"
    )
    wanted = [
        "4 bad row",
        "line 4: It has no text",
        "line 5: input.speaker",
        "line 6: Its id, 'a'",
        "line 7: seed is 'x'",
    ]
    assert (status, [part for part in wanted if part not in errors], (tmp_path / "data").exists()) == (1, [], False)


def test_a_folder_of_another_s_or_of_a_later_release_is_left_alone(command, tmp_path):
    write_rows(tmp_path, {"a": "Hi."})
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "metadata.jsonl").write_text("mine")
    assert "has another's metadata.jsonl" in command(*ENDS_SOON, *BATCH)[2]
    with closing(sqlite3.connect(tmp_path / "data" / ".record.sqlite")) as record:
        record.execute("PRAGMA user_version = 3")
    assert "has format 3" in command(*ENDS_SOON, *BATCH)[2]
    assert (tmp_path / "data" / "metadata.jsonl").read_text() == "mine"


def test_rows_that_fail_are_reported_and_stop_no_other(command, tmp_path, monkeypatch):
    def closed(writer, sequence, text, close=PromptedPieces._close):
        close(writer, sequence, text)
        if text == "Fails.":
            raise GenerationError("It broke.")
        if text == "Cut.":
            sequence.stop_at(1, "budget", "It was cut.")

    write_rows(tmp_path, {"a": "Fails.", "b": "Cut.", "c": "Fine. " * 200})
    with monkeypatch.context() as patch:
        patch.setattr(PromptedPieces, "_close", closed)
        status, _, errors = command(*ENDS_SOON, *BATCH, "batch.rows=1")
    failures = [(row["line"], row["file_name"], row["fault"]) for row in lines_of(tmp_path / "data" / "failures.jsonl")]
    assert failures == [(2, None, "It broke."), (3, "files/b.wav", "It was cut.")]
    made = [(row["id"], row["duration"], row["fault"]) for row in lines_of(tmp_path / "data" / "metadata.jsonl")]
    assert (status, "1 row failed. Run the same command" in errors, made) == (1, True, [("c", 0.64, "")])
    status, output, _ = command(*ENDS_SOON, *BATCH, "task.attempts=4")
    assert (status, "2 made in" in output, (tmp_path / "data" / "failures.jsonl").exists()) == (0, True, False)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_an_interrupt_lists_the_rows_so_far_and_only_a_few_were_ever_in_memory(command, tmp_path, monkeypatch):
    write_rows(tmp_path, dict.fromkeys(range(300), "Hi."))
    note, add, started = DataSet.note, Completions.add, []
    monkeypatch.setattr(DataSet, "note", lambda *given: (note(*given), signal.raise_signal(signal.SIGINT)))
    monkeypatch.setattr(Completions, "add", lambda self, requests: started.extend(requests) or add(self, requests))
    assert (command(*ENDS_SOON, *BATCH)[0], len(files_in(tmp_path / "data"))) == (130, 1)
    assert 8 <= len(started) < 50


def test_the_rows_stay_full_and_a_recording_is_encoded_once(command, tmp_path, monkeypatch):
    from stepgraph.pipelines.engine.runner import ModelRunner

    sizes, embedded, decode, embed = [], [], ModelRunner.decode, Qwen3TTS.embed_speaker
    monkeypatch.setattr(ModelRunner, "decode", lambda self, slots: sizes.append(len(slots)) or decode(self, slots))
    monkeypatch.setattr(Qwen3TTS, "embed_speaker", lambda *given: embedded.append(1) or embed(*given))
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "ada.wav").write_bytes((DATA / "ref_short.wav").read_bytes())
    rows = (f"Hi.,ada.wav,{frames},{frames}" for frames in [3, 9, 5, 7] * 5)
    (tmp_path / "in" / "rows.csv").write_text("\n".join(["text,ref_audio,min_frames,max_frames", *rows]))
    base = [f"model.checkpoint={TINY_BASE}", f"codec.checkpoint={TINY_CODEC}", "input.xvector_only=true"]
    assert command(*TINY_TALKER, *BATCH, *base, "task.requests_file=in/rows.csv")[0] == 0
    assert (embedded, sum(sizes), sizes[:24]) == ([1], 120, [4] * 24)


def test_music_and_text_have_their_data_sets_too(command, tmp_path):
    (tmp_path / "rows.csv").write_text('id,text,notes,guidance.style\na,slow piano,"[60, 64]","1,5"')
    assert command(*music.QUICK, *BATCH, "max_frames=2", "graph=eager", "task.format=flac")[0] == 0
    (row,) = lines_of(tmp_path / "data" / "metadata.jsonl")
    assert (row["text"], row["notes"], row["guidance_style"]) == ("slow piano", [60, 64], 1.5)
    assert soundfile.info(tmp_path / "data" / "files" / "a.flac").channels == 2
    save_tiny_lm(tmp_path / "lm", "llama")
    write_rows(tmp_path, {"a": "The tide"})
    lm = ["pipeline=lm", "model.checkpoint=lm", "device=cpu", "logger=none", "min_frames=4", "max_frames=4"]
    assert command(*lm, *BATCH, "cache.capacity=64")[0] == 0
    assert (tmp_path / "data" / "files" / "a.txt").read_bytes() == files_in(tmp_path / "data")["a"] != b""


def test_the_small_voice_speaks_a_table_that_is_killed_midway_and_whisper_hears_each_row_s_own(command, tmp_path):
    import jiwer

    fetch_trained_models()
    who, did = ("The queen", "My sister", "The baker", "Her uncle"), ("sold", "found")
    what = ("a paper map", "a yellow boat", "the silver clock", "the wooden door", "seven candles")
    rows = {f"row{n}": f"{who[n % 4]} {did[n // 20]} {what[n % 5]}." for n in range(40)}
    write_rows(tmp_path, rows)
    line = [*SMALL_VOICE, *BATCH, "batch.rows=8"]
    killed(line, tmp_path, lambda: len(list(tmp_path.glob("data/files/*.wav"))) >= 20)
    status, output, _ = command(*line)
    made = lines_of(tmp_path / "data" / "metadata.jsonl")
    assert (status, "kept from an earlier run" in output, {row["id"]: row["text"] for row in made}) == (0, True, rows)
    assert (len(made), len(list(tmp_path.glob("data/files/*.*")))) == (40, 41)  # with the lock
    clips = [soundfile.read(tmp_path / "data" / row["file_name"], dtype="float32")[0] for row in made[::13]]
    for row, heard in zip(made[::13], heard_in(clips), strict=True):
        assert jiwer.wer(words_of(row["text"]), words_of(heard)) <= 0.4, heard


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="needs two cores; tried on Linux only")
def test_ray_actors_on_logical_gpus_lose_and_double_no_row_when_one_is_killed_and_ask_no_cloud(command, tmp_path):
    pytest.importorskip("ray.data")
    write_rows(tmp_path, {number: f"Boat {number}." for number in range(40)})
    stand_in = socket.create_server(("127.0.0.1", 0))  # as the proxy, it gets whatever is meant for another host
    stand_in.setblocking(False)
    proxies = dict.fromkeys(["http_proxy", "https_proxy"], f"http://127.0.0.1:{stand_in.getsockname()[1]}")
    proxies["no_proxy"] = "127.0.0.1,localhost"
    local = proxies | {name.upper(): value for name, value in proxies.items()}
    local |= {"HOME": str(tmp_path), "RAY_OVERRIDE_RESOURCES": '{"GPU": 2}', "CUDA_VISIBLE_DEVICES": "98,99"}
    line = [*TINY_TALKER, *BATCH, "min_frames=2", "max_frames=2"]
    on_ray = ["task.engine=ray", "task.ray_address=local", "device=auto", "model._target_=tests.books.DiesOnce"]
    with tempfile.TemporaryDirectory() as short:  # for Ray's sockets
        options = {"cwd": tmp_path, "env": ENVIRONMENT | local | {"RAY_TMPDIR": short}, "timeout": 300}
        run = subprocess.run(
            [sys.executable, ROOT / "run.py", *line, *on_ray], capture_output=True, text=True, **options
        )
    assert (run.returncode, (tmp_path / "died").exists()) == (0, True), run.stderr[-3000:]
    assert len(list(tmp_path.glob("actor-*"))) >= 3  # one for each GPU, and one in place of the dead one
    with stand_in, pytest.raises(BlockingIOError):
        stand_in.accept()
    assert [row["id"] for row in lines_of(tmp_path / "data" / "metadata.jsonl")] == list(map(str, range(40)))
    command(*line, "task.output_dir=local")
    assert files_in(tmp_path / "data") == files_in(tmp_path / "local")
