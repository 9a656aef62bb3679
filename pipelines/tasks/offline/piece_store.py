"""A book's finished pieces, a file each in the run's folder, from which a later run goes on."""

import io
import json
import re
import zipfile
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from ....components.audio.encoding import rounded
from ....components.files import discard, write_whole
from ...request import FinishReason, Generation, Timestamps
from .fingerprints import Keys
from .remaking import Work

FORMAT_VERSION = 1
NAME = re.compile(r"[0-9a-f]{32}\.npz")


@dataclass(frozen=True)
class Notes:
    seed: int
    finish_reason: FinishReason
    attempts: int
    fault: str | None
    prompt_positions: int
    sample_rate: int
    timestamps: Timestamps


@dataclass(frozen=True, eq=False)
class StoredPiece:
    audio: np.ndarray  # int16, at the codec's rate
    codes: np.ndarray
    notes: Notes

    @classmethod
    def of(cls, work: Work) -> "StoredPiece":
        best, speech = work.best, work.best.output
        assert speech is not None
        assert best.stream is not None
        ending = speech.finish_reason, work.attempts, best.fault
        notes = Notes(best.seed, *ending, best.stream.prompt_positions, speech.sample_rate, speech.timestamps)
        return cls(rounded(speech.audio), speech.codes, notes)

    def speech(self) -> Generation:
        audio, notes = self.audio.astype(np.float32) / 32768, self.notes
        return Generation(audio, self.codes, notes.sample_rate, notes.finish_reason, timestamps=notes.timestamps)


class PieceStore:
    """No file is synced to the disk, which would take longer than speaking it. A damaged one fails its checksum."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, keys: Keys, piece: StoredPiece) -> None:
        file, notes = io.BytesIO(), json.dumps({"format_version": FORMAT_VERSION, **asdict(piece.notes)})
        np.savez(file, audio=piece.audio, codes=piece.codes.astype(np.int32), notes=np.bytes_(notes))
        write_whole(self._path(keys.good if piece.notes.fault is None else keys.bad), file.getbuffer())

    def get(self, keys: Keys) -> StoredPiece | None:
        for path in filter(Path.exists, map(self._path, keys)):
            try:
                with path.open("rb") as file, np.load(file) as arrays:
                    notes = json.loads(arrays["notes"].item())
                    if notes.pop("format_version") == FORMAT_VERSION:
                        return StoredPiece(arrays["audio"], arrays["codes"].astype(np.int64), Notes(**notes))
            except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
                continue
        return None

    def keep_only(self, keys: Collection[Keys]) -> None:
        kept = {self._path(key).name for pair in keys for key in pair}
        for path in list(self._folder.iterdir()):
            if NAME.fullmatch(path.name) and path.name not in kept:
                discard(path)

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.npz"
