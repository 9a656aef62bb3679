"""YuE2's token path on the device. Each phase has a head with only its own rows."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

from ....components.kernels.base import Kernels
from ....components.layers.config import HEAD, TABLE
from ....components.loading.weights import WeightReader
from ....components.runtime.rows import Batch
from ...contract.network import Head, Network
from .config import ABC_END, CODES, FIRST_CODE, MUSIC_END, TEXT_IDS, YuE2Config


@dataclass(eq=False, kw_only=True)
class SongNetwork(Network):
    sizes_its_cache = True

    table: torch.Tensor

    def embed(self, ops: Kernels, ids: torch.Tensor, batch: Batch) -> torch.Tensor:
        """An idle slot may hold the other head's draw, which is not an id here."""
        return F.embedding(ids[:, :, 0].clamp(0, len(self.table) - 1), self.table)


def read_network(config: YuE2Config, reader: WeightReader) -> SongNetwork:
    reader = reader.compact()
    table, rows = reader.read(TABLE), reader.read(HEAD if HEAD in reader.source.shapes else TABLE)
    rows[TEXT_IDS] = rows[ABC_END]  # over a row that no phase draws, so that the score's are side by side
    score = Head(reader.packed(rows[: TEXT_IDS + 1]), "score", eos=(TEXT_IDS,), penalty_history=config.context)
    codes = reader.packed(rows[MUSIC_END : FIRST_CODE + CODES])  # the song's end, then the codes
    semantic = Head(codes, eos=(0,), first_id=MUSIC_END, penalty_history=config.context)
    del rows
    backbone = config.tokens.load(reader, [table, score, semantic])
    return SongNetwork(backbone=backbone, heads=[semantic], first_stage=[score], table=table)
