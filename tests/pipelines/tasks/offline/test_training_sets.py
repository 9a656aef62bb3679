"""A data set that could be trained on: skipped rows, listening after the making, and splits."""

import json
from pathlib import Path

import pytest

from stepgraph.pipelines.tasks.offline.store import Store
from tests.books import ENDS_SOON, lines_of, pretend_to_hear
from tests.support import TINY

BATCH = [*ENDS_SOON, "task=batch", "task.requests_file=rows.csv", "task.output_dir=data"]


def rows_in(tmp_path):
    return {row["id"]: row for row in lines_of(tmp_path / "data" / "metadata.jsonl")}


def files_in(tmp_path):
    return {path.stem: path.read_bytes() for path in (tmp_path / "data").rglob("*.mp3")}


def test_bad_rows_refuse_the_table_unless_they_are_to_be_skipped(command, tmp_path):
    voices = "<voice name='eric'>Hi.</voice> Go."
    (tmp_path / "rows.csv").write_text(f"id,text,speaker,split\na,{voices},,\nb,...,,\nc,Hi.,nobody,\nd,Hi.,,holdout")
    status, _, errors = command(*BATCH)
    assert (status, "task.bad_rows=skip" in errors, (tmp_path / "data").exists()) == (1, True, False)
    status, output, _ = command(*BATCH, "task.bad_rows=skip")
    (row,) = rows_in(tmp_path).values()
    assert (status, "1 of 4 rows" in output) == (0, True)
    assert (row["text"], row["speaker"], row["checkpoint"]) == ("Hi. Go.", "eric, ryan", TINY.name)
    failures = lines_of(tmp_path / "data" / "failures.jsonl")
    assert [(each["line"], each["id"], each["file_name"]) for each in failures] == [
        (3, "b", None),
        (4, "c", None),
        (5, "d", None),
    ]
    assert "train, validation, test" in failures[2]["fault"]

    (tmp_path / "rows.csv").write_text("id,text\na,...\nb,Mended.")
    assert command(*BATCH, "task.bad_rows=skip", "task.prune=true")[0] == 0
    assert list(rows_in(tmp_path)) == ["a", "b"]  # a slip in the table costs no file
    (tmp_path / "rows.csv").write_text("id,text\na,...")
    assert command(*BATCH, "task.bad_rows=skip")[0] == 1


def test_whisper_listens_to_a_finished_set_once_and_only_the_bad_rows_are_made_again(command, tmp_path, monkeypatch):
    (tmp_path / "rows.csv").write_text("id,text,split\na,Go on home.,train\nb,Go on home.,test\nc,Go on home.,test")
    line = [*BATCH, "task.format=mp3", "output.speed=2"]
    command(*line)
    before = files_in(tmp_path)
    by_hand = [row | {"transcript": "mine"} for row in rows_in(tmp_path).values()]
    (tmp_path / "data" / "metadata.jsonl").write_text("\n".join(map(json.dumps, by_hand)))

    transcripts = iter(["Go on Rome.", "What?", "No, no home.", "Go on home.", "What?", "What?"])
    clips = pretend_to_hear(monkeypatch, transcripts.__next__)
    line.append("task.asr=any")
    status, output, _ = command(*line)
    assert (status, "1 made in" in output, "2 of an earlier run listened to" in output) == (0, True, True)
    assert [name for name, data in files_in(tmp_path).items() if data != before[name]] == ["b"]
    assert len(clips[0]) == pytest.approx(len(clips[-1]), abs=16)  # the file was heard at its first speed
    keys = ("transcript", "word_error_rate", "transcript_given", "duration")
    assert [[row[key] for key in keys] for row in rows_in(tmp_path).values()] == [
        ["Go on Rome.", 0.3333, "mine", 0.08],
        ["Go on home.", 0, "mine", 0.08],
    ]
    assert [each["file_name"] for each in lines_of(tmp_path / "data" / "failures.jsonl")] == ["files/c.mp3"]

    assert "all were made by an earlier run" in command(*line)[1]
    command(*line, "task.max_word_error_rate=0.7")
    assert (len(clips), rows_in(tmp_path)["c"]["transcript"]) == (6, "No, no home.")
    assert len(list(tmp_path.glob("data/**/*.mp3"))) == 3

    seeds = [row["seed"] for row in rows_in(tmp_path).values()]
    command(*BATCH, "task.format=flac")
    assert [row["seed"] for row in rows_in(tmp_path).values()][:2] == seeds[:2]  # no rejected attempt comes back


@pytest.mark.parametrize(
    ("name", "table"),
    [("rows.csv", "id,text\na,Go, now.\nb,Stay."), ("rows.jsonl", '\n{"text": "Go\n{"text": "Stay."}')],
)
def test_a_row_that_cannot_be_read_is_skipped_too(command, tmp_path, name, table):
    (tmp_path / name).write_text(table)
    assert command(*BATCH, f"task.requests_file={name}", "task.bad_rows=skip")[0] == 0
    assert [row["text"] for row in rows_in(tmp_path).values()] == ["Stay."]
    assert [row["line"] for row in lines_of(tmp_path / "data" / "failures.jsonl")] == [2]


def test_splits_load_when_only_one_has_dates_in_a_column(command, tmp_path):
    datasets = pytest.importorskip("datasets")
    rows = [
        {"split": "train", "absent": "2024-01-01", "blank": "2024-01-01T10:00:00Z", "both": "2024-01-01"},
        {"split": "test", "blank": "", "both": "2024-01-02"},
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(json.dumps(row | {"text": "Go."}) for row in rows))
    command(*BATCH, "task.requests_file=rows.jsonl")
    loaded = datasets.load_dataset("audiofolder", data_dir=tmp_path / "data", cache_dir=tmp_path / "cache")
    kinds = [loaded["train"].features[name].dtype for name in ("absent", "blank", "both")]
    assert kinds == ["string", "string", "timestamp[s]"]


def test_a_split_column_makes_splits_and_moving_a_row_makes_nothing_again(command, tmp_path):
    datasets = pytest.importorskip("datasets")

    def splits(table):
        (tmp_path / "rows.csv").write_text(table)
        status, output, _ = command(*BATCH)
        cache = tmp_path / f"cache-{len(table)}"
        loaded = datasets.load_dataset("audiofolder", data_dir=tmp_path / "data", cache_dir=cache)
        rows = {
            name: each.cast_column("audio", datasets.Audio(decode=False)).to_list() for name, each in loaded.items()
        }
        assert (status, all(Path(row["audio"]["path"]).is_file() for each in rows.values() for row in each)) == (
            0,
            True,
        )
        return {name: [row["id"] for row in each] for name, each in rows.items()}, "by an earlier run" in output

    first = "id,text,Split,max_frames\na,One.,train,2\nb,Two.,DEV,\nc,Six.,,\nd,Ten.,test,"
    assert splits(first) == ({"train": ["a", "c"], "validation": ["b"], "test": ["d"]}, False)
    listing = tmp_path / "data" / "files" / "test" / "metadata.jsonl"
    listing.write_text(json.dumps(lines_of(listing)[0] | {"rating": 5}))
    assert splits("id,text,split\nb,Two.,test\nd,Ten.,train") == ({"train": ["a", "c", "d"], "test": ["b"]}, True)
    assert splits("id,text,max_frames\na,One.,2\nb,Two.,\nd,Ten.,") == ({"train": ["c", "a", "b", "d"]}, True)
    assert (rows_in(tmp_path)["d"]["rating"], list(tmp_path.glob("data/files/*/"))) == (5, [])


def test_the_next_run_finishes_a_move_into_splits_that_was_cut_short(command, tmp_path, monkeypatch):
    (tmp_path / "rows.csv").write_text("id,text,split\na,One.,train\nb,Two.,test")
    finish = Store._finish_moves

    def cut_short(store):
        if not (store.folder / "files" / "a.wav").exists():
            return finish(store)
        (store.folder / "files" / "train").mkdir()
        (store.folder / "files" / "a.wav").rename(store.folder / "files" / "train" / "a.wav")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Store, "_finish_moves", cut_short)
        assert command(*BATCH)[0] == 130
    assert "all were made by an earlier run" in command(*BATCH)[1]
    assert [row["file_name"] for row in rows_in(tmp_path).values()] == ["files/train/a.wav", "files/test/b.wav"]
