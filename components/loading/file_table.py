"""A large table of embeddings that stays in its file, for a CPU. A request reads only a few of its rows."""

import json
import os
import weakref
from pathlib import Path

import torch

from ..errors import CheckpointError
from ..graph.recording import launch

LENGTH_BYTES = 8  # a safetensors file begins with the length of its header


class FileTable:
    """A large bfloat16 table that stays in its safetensors file, as `WeightReader.table_in_file` returns it.

    Its rows are read as they are needed. The file stays open, so it may be deleted or replaced meanwhile. It is read
    and not mapped, since a mapped file that is written over would crash the process, where this gives an error.
    """

    def __init__(self, path: Path, stored_name: str, shape: tuple[int, ...]) -> None:
        self._path = path
        self._rows, self._width = shape
        self._file = path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._stamp = self._current_stamp()
        header_bytes = int.from_bytes(self._file.read(LENGTH_BYTES), "little")
        try:
            entry = json.loads(self._file.read(min(header_bytes, self._stamp[0])))[stored_name]
        except (ValueError, KeyError):
            raise self._changed() from None
        if entry["dtype"] != "BF16" or tuple(entry["shape"]) != shape:
            raise self._changed()
        self._first_byte = LENGTH_BYTES + header_bytes + entry["data_offsets"][0]

    def rows(self, ids: torch.Tensor) -> torch.Tensor:
        """Return the row of each id, on one more axis.

        A step may call this, since a capture on a CPU records the read.
        """
        out = ids.new_empty(*ids.shape, self._width, dtype=torch.bfloat16)
        launch(self._read, ids, out)
        return out

    def _read(self, ids: torch.Tensor, out: torch.Tensor) -> None:
        targets = out.view(-1, self._width).view(torch.uint8).numpy()
        for row, target in zip(ids.flatten().tolist(), targets, strict=True):
            if not 0 <= row < self._rows:
                raise IndexError(f"The table has {self._rows} rows, and row {row} was asked for.")
            self._file.seek(self._first_byte + row * len(target))
            self._file.readinto(target.data)
        if self._current_stamp() != self._stamp:
            raise self._changed()

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def _changed(self) -> CheckpointError:
        return CheckpointError(
            f"{self._path} was written over while the model was reading from it. Load the model again, and save new "
            "weights under another name or move them into place."
        )
