"""A piece of speech in the store, with its codes: one `.npz` file that says all there is to know of it."""

import io
import json
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ....components.audio.samples import rounded
from ....components.errors import GenerationError
from ...contract.results import FinishedPiece, FinishReason, Generation, Timestamps
from .job_runner import Attempt, Work
from .standards import Check, Standards
from .store import Store, StoreEntry

PIECE_VERSION = 1
LATENT_PIECE_VERSION = 2  # its codes are float32
SUFFIX = ".npz"


@dataclass(frozen=True)
class PieceNotes:
    """How a stored piece came about."""

    seed: int
    finish_reason: FinishReason
    attempts: int
    fault: str | None
    prompt_positions: int
    sample_rate: int
    timestamps: Timestamps
    check: Check | None = None  # what Whisper heard, if it has listened


@dataclass(frozen=True, eq=False)
class StoredPiece:
    """No file is synced to the disk, which would take longer than speaking it. A damaged one fails its checksum."""

    audio: np.ndarray  # int16
    codes: np.ndarray
    notes: PieceNotes

    @classmethod
    def of(cls, work: Work[Any], check: Check | None = None) -> "StoredPiece":
        """Return the best attempt at some work, or raise its error."""
        best = work.best
        speech = best.output
        if speech is None:
            raise best.error or GenerationError(best.fault)
        notes = PieceNotes(
            seed=best.seed,
            finish_reason=speech.finish_reason,
            attempts=work.attempts,
            fault=best.fault,
            prompt_positions=sum(piece.prompt_positions for piece in speech.pieces),
            sample_rate=speech.sample_rate,
            timestamps=speech.timestamps,
            check=check,
        )
        return cls(rounded(speech.audio), speech.codes, notes)

    @classmethod
    def read(cls, path: Path) -> "StoredPiece | None":
        """Return None for a file that is missing or damaged."""
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                notes = json.loads(arrays["notes"].item())
                version = notes.pop("format_version")
                if version in (PIECE_VERSION, LATENT_PIECE_VERSION):
                    codes = arrays["codes"].astype(np.int64 if version == PIECE_VERSION else np.float32)
                    return cls(arrays["audio"], codes, PieceNotes(**notes))
        except (FileNotFoundError, zipfile.BadZipFile, EOFError, KeyError, ValueError):
            pass
        return None

    def save(self, store: Store, name: str, key: str) -> StoreEntry:
        """Write it as a claimed file of the store, and return the entry to put there."""
        file = io.BytesIO()
        has_latents = self.codes.dtype == np.float32
        version = LATENT_PIECE_VERSION if has_latents else PIECE_VERSION
        notes = json.dumps({"format_version": version, **asdict(self.notes)})
        codes = self.codes if has_latents else self.codes.astype(np.int32)
        np.savez(file, audio=self.audio, codes=codes, notes=np.bytes_(notes))
        store.write(name + SUFFIX, file.getbuffer())
        return StoreEntry(name, key, name + SUFFIX, file.tell(), {})

    def speech(self) -> Generation:
        audio = self.audio.astype(np.float32) / 32768
        notes = self.notes
        piece = FinishedPiece(notes.seed, len(self.codes), notes.finish_reason, prompt_positions=notes.prompt_positions)
        return Generation(
            audio, self.codes, notes.sample_rate, notes.finish_reason, timestamps=notes.timestamps, pieces=(piece,)
        )

    def attempt(self, standards: Standards) -> Attempt:
        """Return it as an attempt that is yet to be judged by these standards."""
        return Attempt(self.notes.seed, self.speech(), hearing=standards.hearing_in(self.notes.check), is_stored=True)


def recovered_entry(path: Path) -> StoreEntry | None:
    """Return the entry of a good piece that a killed run wrote. Such a file is named after its key."""
    piece = StoredPiece.read(path)
    if piece is None or piece.notes.fault is not None:
        return None
    return StoreEntry(path.stem, path.stem, path.name, path.stat().st_size, {})
