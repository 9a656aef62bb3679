"""All that stepgraph knows of what earlier releases stored. No other module has a rule for an old format.

A stored piece or row is adopted once: it is found by the key that its release gave it, and gets today's. A stored run
is never rewritten, so a new run also records the id that its input had then, and a report joins the two.
"""

import hashlib
import json
import re
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...components.audio.effects import Effects
from ...components.text.breaks import BREAK
from ...components.text.ssml import TAG
from ...components.tracking import run_folder as names
from ..contract.model import Model
from ..contract.request import Request, SpokenRequest
from ..pipeline import Pipeline
from ..speech.request import SpeechRequest
from .offline.keys import Keys, digest, request_contents
from .offline.piece_file import SUFFIX
from .offline.row_file import WantedRow
from .offline.store import Store, StoreEntry

RELEASED_PIECE = re.compile(r"[0-9a-f]{32}\.npz")
UNKEYED_SETTINGS = ("checkpoint", "revision", "dummy", "pool_gb")
ADDED_SETTINGS = ("adapter",)  # of the model, the codec, the sampler and the cache, since those keys were made
ADDED_FIELDS = ("cast", "voices_dir", "chapters", "normalize")  # of a request or of `input`, since then


class ReleasedKeys:
    """The keys of version 1 of a book's pieces and of a data set's record.

    They knew a model by samples of its weights, and digested whole groups of the config. `extras` are the texts that
    stood for a data set's effects and its format.
    """

    def __init__(self, pipeline: Pipeline, config: Mapping[str, Any], extras: Sequence[str | None] = ()) -> None:
        setup = pipeline.setup
        task = config["task"]
        weights = pipeline.model.fingerprint(), setup.opened_codec and setup.codec.source.fingerprint()
        groups = ["model", "codec", "sampler"] + (["cache"] if setup.cache.limit is None else [])
        left_out = (*UNKEYED_SETTINGS, *ADDED_SETTINGS)
        settings = [
            {key: value for key, value in config.get(group, {}).items() if key not in left_out} for group in groups
        ]
        if "cache" in groups:
            settings[-1].pop("dtype", None)  # the cache had no such key, though the codec had
        asr = task.get("asr") and (task["asr"], task.get("max_word_error_rate"))
        self._commons = [  # what was made with no Whisper will do too, since it can be listened to now
            digest(weights, pipeline.model.sampling, settings, config["dtype"], listener, extras)
            for listener in dict.fromkeys([asr, None])
        ]
        self._chances = digest(task.get("attempts"), setup.cache.limit)
        self._model = pipeline.model
        # What that release stored was made with no adapter, and with no int8 cache.
        self._is_stale = pipeline.model.adapter is not None or setup.cache.is_int8

    def of(self, request: Request, *extras: object) -> list[Keys]:
        """Return the keys that the request may have had: with this run's Whisper, and with none."""
        contents = request_contents(self._model, request)
        goods = (digest(common, contents, extras, *["stale"] * self._is_stale) for common in self._commons)
        return [Keys(good, digest(good, self._chances)) for good in goods]


def upgrade_pieces(folder: Path, record: sqlite3.Connection, version: int) -> None:
    """A book had no record, and named each piece's file by its key. Those files are ours, to adopt or to prune."""
    found = [[path.name] for path in folder.iterdir() if RELEASED_PIECE.fullmatch(path.name)]
    record.executemany("INSERT INTO files VALUES (?, NULL)", found)


class ReleasedPieces:
    """Adopts the pieces of a book that was stored with no record."""

    def __init__(self, store: Store, pipeline: Pipeline, config: Mapping[str, Any]) -> None:
        self._store = store
        self._keys = ReleasedKeys(pipeline, config)
        self._contexts: list[str | None] = [None]  # one for each of the keys that the opening piece may have had

    def follow(self, opening: Request, codes: np.ndarray, follower: Model) -> None:
        """Note that the later pieces take their voices from this opening one."""
        voice = codes.tolist(), follower.fingerprint()
        self._contexts = [digest(keys.good, *voice) for keys in self._keys_of(opening)]

    def adopt(self, request: Request, keys: Keys) -> StoreEntry | None:
        """Give the piece of this request today's `keys`, if it is there. Its file keeps its name."""
        for released, key in (pair for old in self._keys_of(request) for pair in zip(old, keys, strict=True)):
            path = self._store.folder / (released + SUFFIX)
            if path.is_file() and not self._store.has_entry_for(path.name):
                entry = StoreEntry(keys.good, key, path.name, path.stat().st_size, {})
                self._store.put(entry)
                return entry
        return None

    def _keys_of(self, request: Request) -> list[Keys]:
        return [keys for context in self._contexts for keys in self._keys.of(request, context)]


def upgrade_data_set(record: sqlite3.Connection, version: int) -> None:
    """Version 1 did not record a row's columns, so those of its metadata are kept as if they were added by hand."""
    if version != 1:
        return
    for row_id, key, file_name, size, duration, seed, reason, fault in record.execute("SELECT * FROM made").fetchall():
        notes = {"line": None, "columns": {}, "duration": duration, "seed": int(seed), "finish_reason": reason}
        notes |= {"fault": fault, "is_released": True}
        record.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", [row_id, key, file_name, size, json.dumps(notes)])
        record.execute("INSERT OR IGNORE INTO files VALUES (?, NULL)", [file_name])
    record.execute("DROP TABLE made")


class ReleasedRows:
    """Adopts the rows of a data set of version 1. `request_of` makes a row's request from its fields and effects."""

    def __init__(
        self,
        pipeline: Pipeline,
        config: Mapping[str, Any],
        request_of: Callable[[Mapping[str, Any], Effects], Request],
    ) -> None:
        self._pipeline = pipeline
        self._config = config
        self._request_of = request_of
        self._keys: dict[tuple[float, float | None], ReleasedKeys] = {}  # by the effects

    def adopt(self, entry: StoreEntry, row: WantedRow, fields: Mapping[str, Any]) -> StoreEntry | None:
        """Return the entry with the row's keys, if it is what that release would have made of the row."""
        if not entry.notes.get("is_released"):
            return None
        request = self._request_of(fields, row.effects)
        lacks_pauses = isinstance(request, SpeechRequest) and BREAK.search(request.whole_text)
        has_spoken_tags = isinstance(request, SpokenRequest) and TAG.search(request.whole_text)
        has_new_effects = row.effects != Effects(speed=row.effects.speed, loudness=row.effects.loudness)
        choices = self._keys_with(row.effects.speed, row.effects.loudness).of(request)
        released = next((keys for keys in choices if entry.key in keys), None)
        if lacks_pauses or has_spoken_tags or has_new_effects or released is None:
            return None
        notes = {key: value for key, value in entry.notes.items() if key != "is_released"}
        return entry._replace(key=row.keys[released.index(entry.key)], notes=notes)

    def _keys_with(self, speed: float, loudness: float | None) -> ReleasedKeys:
        if (speed, loudness) not in self._keys:
            bitrate = self._config.get("output", {}).get("bitrate")
            encoding = f"Encoding(suffix='.{self._config['task']['format']}', bitrate={bitrate!r})"
            extras = (
                f"Effects(speed={speed!r}, loudness={loudness!r})",
                encoding if self._pipeline.sample_rate else None,
            )
            self._keys[speed, loudness] = ReleasedKeys(self._pipeline, self._config, extras)
        return self._keys[speed, loudness]


def released_input_id(task: str, inputs: Iterable[Mapping[str, Any]]) -> str:
    """Return the `input_id` that a run had while it digested every field of its requests, given as `inputs`."""
    released = []
    for given in inputs:
        values = {}
        for name, value in given.items():
            if name not in (*ADDED_FIELDS, "lexicon"):
                values[name] = value
            if name == "whisper" and given.get("lexicon") is not None:  # the first release had no lexicon
                values["lexicon"] = given["lexicon"]
        if "ref_pad_seconds" in values and values["ref_audio"] is None:
            values["ref_pad_seconds"] = 0.0  # its first default
        if "ref_audio" in values and (values["ref_audio"] is None or values["ref_text"] is not None):
            values.pop("whisper", None)  # nor a Whisper
        released.append(values)
    return hashlib.sha256(json.dumps([task, released], default=str).encode()).hexdigest()[:12]


def released_evaluation_id(prompts: Iterable[object], inputs: Mapping[str, Any], *judges: str | None) -> str:
    """Return the `input_id` that an evaluation had while it digested every key of `input`."""
    released = {key: value for key, value in inputs.items() if key not in ADDED_FIELDS}
    return hashlib.sha256(repr([list(prompts), released, *judges]).encode(errors="replace")).hexdigest()[:12]


def files_of_run(result: Mapping[str, Any]) -> Mapping[str, int | None]:
    """Return the files that a run wrote, with their sizes. A `result.json` with no such list shows them by its keys."""
    if isinstance(result.get("files"), dict):
        return result["files"]
    is_book = "pieces_made" in result or any("text_start" in piece for piece in result.get("pieces") or ())
    written = {
        names.AUDIO: result.get("sample_rate"),
        names.TEXT: not result.get("sample_rate"),
        names.CODES: True,
        names.FRAME_TIMES: True,
        names.SUBTITLES: result.get("timestamps"),
        names.SCHEDULE: result.get("pipeline") == "music",
        names.SCORE: result.get("abc_tokens"),
        names.TRACE: "stage_ms" in result,
        names.UTTERANCES: result.get("task") == "evaluate",
        names.PROSE: is_book,
        names.CUES: is_book,
    }
    return {name: None for name, is_written in written.items() if is_written}
