"""stepgraph replaces or deletes only the files that it wrote, or that the user named as the output."""

import json
import signal
import sys

import pytest

from stepgraph import StepgraphError
from stepgraph.components.files import claimed
from stepgraph.pipelines.tasks.offline.data_set import DataSet
from stepgraph.pipelines.tasks.offline.store import Store
from stepgraph.pipelines.tasks.outputs import Copy
from tests.books import ENDS_SOON, lines_of
from tests.support import DATA, ROOT, TINY_BASE, TINY_CODEC

HERE = "hydra.run.dir=."
BATCH = [*ENDS_SOON, "task=batch", "task.requests_file=rows.csv", "task.output_dir=."]
BENCHMARK = [*ENDS_SOON, "task=benchmark", "task.warmup=0", "task.repeats=1"]
CLONE = [f"model.checkpoint={TINY_BASE}", f"codec.checkpoint={TINY_CODEC}", "input.xvector_only=true"]
VOICE = [*ENDS_SOON, *CLONE, "task=voice", f"input.ref_audio={DATA / 'ref_short.wav'}"]
REPORT = ["task=report", f"task.runs={ROOT / 'tests' / 'data' / 'released' / 'run'}"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, [*ENDS_SOON, HERE]) for name in ("audio.wav", "codes.npy", "result.json", "prose.txt", "speech.srt")),
        ("audio.wav", [*BENCHMARK, HERE]),
        ("voice.safetensors", [*VOICE, HERE]),
        ("load.json", ["task=load", "task.url=http://127.0.0.1:9", HERE]),
        *((name, BATCH) for name in ("files/ada.wav", "failures.jsonl", "metadata.jsonl")),
        *((name, [*REPORT, HERE]) for name in ("report.html", "results.csv", "winner.yaml")),
        ("results.csv", ["-m", *BENCHMARK, "seed=1,2", "hydra.sweep.dir=."]),
    ],
)
def test_a_file_that_is_in_the_way_is_kept_and_nothing_is_made(command, tmp_path, name, arguments):
    (tmp_path / "rows.csv").write_text("id,text\nada,Hi.")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    status, _, errors = command(*arguments)
    assert (status, errors.count("error:"), name.split("/")[-1] in errors) == (1, 1, True), errors
    assert ((tmp_path / name).read_text(), list(tmp_path.rglob("frame_ms.npy"))) == ('{"mine": 1}', [])


def test_a_run_in_the_users_folder_keeps_its_input_and_unrelated_files_and_replaces_its_own(command, tmp_path):
    mine = {"text.txt": "Hello.", "score.abc": "X:1", "words.srt": "1", "schedule.json": "[]"}
    for name, text in mine.items():
        (tmp_path / name).write_text(text)
    for seed in (1, 2):
        assert command(*ENDS_SOON, "input.text_file=text.txt", HERE, f"seed={seed}")[0] == 0
        assert command(*REPORT, HERE)[0] == 0
    assert {name: (tmp_path / name).read_text() for name in mine} == mine
    assert json.loads((tmp_path / "result.json").read_text())["seed"] == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_the_metadata_keeps_hand_made_keys_and_other_tables_rows_also_after_an_interrupt(
    command, tmp_path, monkeypatch
):
    (tmp_path / "rows.csv").write_text("id,text\na,One.\nb,Two.")
    (tmp_path / "more.csv").write_text("id,text\nc,Three.")
    command(*BATCH)
    rows = [row | {"rating": number} for number, row in enumerate(lines_of(tmp_path / "metadata.jsonl"), 4)]
    (tmp_path / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command(*BATCH, "task.requests_file=more.csv")
    with monkeypatch.context() as patch:
        patch.setattr(
            DataSet, "write", lambda *given: signal.raise_signal(signal.SIGINT) or given[1]._replace(data=None)
        )
        assert command(*BATCH, "seed=99")[0] == 130
    kept = {row["id"]: row["rating"] for row in lines_of(tmp_path / "metadata.jsonl")}
    assert kept == {"a": 4, "b": 5, "c": None}
    command(*BATCH, "task.prune=true")
    assert sorted(path.name for path in tmp_path.glob("files/*.wav")) == ["a.wav", "b.wav"]


def test_a_column_that_names_a_setting_is_applied_or_refused(command, tmp_path):
    (tmp_path / "rows.csv").write_text("id,text,speed,seed,temperature\na,Hi.,,1,\nb,Hi.,2,1,\nc,Hi.,,1,50")
    assert command(*BATCH)[0] == 0
    rows = lines_of(tmp_path / "metadata.jsonl")
    assert ([row["duration"] for row in rows], len({row["speaker"] for row in rows} - {None})) == (
        [0.16, 0.08, 0.16],
        1,
    )
    assert (tmp_path / "files" / "a.wav").read_bytes() != (tmp_path / "files" / "c.wav").read_bytes()
    (tmp_path / "rows.csv").write_text("id,text,cache.capacity\na,Hi.,64")
    status, _, errors = command(*BATCH)
    assert (status, "cache.capacity" in errors) == (1, True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_book_holds_its_folder_while_it_saves_and_an_interrupted_one_takes_no_final_name(
    command, tmp_path, monkeypatch
):
    (tmp_path / "book.md").write_text("# One\n\nYes.\n\n# Two\n\nNo.")
    book = [*ENDS_SOON, "input.text_file=book.md", "hydra.run.dir=run", "output.path=book.m4b", "batch.rows=1"]
    write = Copy.write

    def locked_out(*arguments):
        with pytest.raises(StepgraphError, match="Another run"), claimed(tmp_path / "run", tmp_path / "run" / "pieces"):
            pass
        return write(*arguments)

    monkeypatch.setattr(Copy, "write", locked_out)
    with monkeypatch.context() as patch:
        put = Store.put
        patch.setattr(Store, "put", lambda *given: (put(*given), patch.undo(), signal.raise_signal(signal.SIGINT)))
        assert command(*book)[0] == 130
    assert [path.name for path in tmp_path.glob("*.m4b")] == ["book.partial.m4b"]
    assert (command(*book)[0], (tmp_path / "book.m4b").exists()) == (0, True)
