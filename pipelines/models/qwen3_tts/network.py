"""Qwen3-TTS on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F

from ....components.kernels.base import Kernels, Linear, tensors_of
from ....components.layers.embedding import SummedEmbedding
from ....components.loading.file_table import FileTable
from ....components.loading.weights import WeightReader
from ....components.runtime.rows import Batch
from ...contract.network import Head, Network
from .config import PREDICTOR, Qwen3TTSConfig

TEXT_TABLE = "talker.model.text_embedding.weight"


@dataclass(eq=False, kw_only=True)
class TalkerNetwork(Network):
    """A position is the sum of a frame's embeddings and of a text token's, which is the feed."""

    codes: SummedEmbedding
    text_table: torch.Tensor | FileTable
    text_projection: Sequence[Linear]
    text_padding: int

    feed_streams = 1

    @property
    def embedding_weights(self) -> Sequence[torch.Tensor]:
        return tensors_of(self.text_projection)

    @property
    def feed_padding(self) -> int:
        return self.text_padding

    def embed(self, ops: Kernels, ids: torch.Tensor, batch: Batch) -> torch.Tensor:
        widen, narrow = self.text_projection
        codes = self.codes(ids[:, :, :-1], ops)
        if isinstance(self.text_table, FileTable):
            text = self.text_table.rows(ids[:, :, -1]).to(codes.dtype)
        else:
            text = ops.embed(ids[:, :, -1:], self.text_table, None, codes.dtype)
        inner = ops.project(text, widen, activation="silu")
        return ops.project(inner, narrow, out=codes, accumulate=True)


def read_network(config: Qwen3TTSConfig, reader: WeightReader) -> TalkerNetwork:
    compact = reader.compact()
    depths = range(config.codebooks - 1)
    names = ["talker.model.codec_embedding.weight", *(f"{PREDICTOR}.model.codec_embedding.{j}.weight" for j in depths)]
    codes = SummedEmbedding.read(compact, names)
    whole = replace(reader, int8=False)  # for what runs once a frame, and is small
    projection = None
    tables = codes.parts[:-1]
    if config.projects_to_predictor:  # projecting the tables once saves a pass over the projection for every code
        projection = whole.linear(f"{PREDICTOR}.small_to_mtp_projection")
        tables = [F.linear(table.to(reader.dtype), projection.weight, projection.bias) for table in tables]
    predictor = config.predictor.load(reader)
    eos = (config.control_ids["eos_token"],)
    heads = [Head(compact.linear("talker.codec_head"), allowed=config.first_codes, eos=eos, next_input=tables[0])]
    for j, table in zip(depths, [*tables[1:], None], strict=True):
        heads.append(Head(compact.linear(f"{PREDICTOR}.lm_head.{j}"), "depth", depth=predictor, next_input=table))
    text_dtype = torch.bfloat16 if reader.int8 else compact.table_dtype(TEXT_TABLE)
    text_table = compact.table_in_file(TEXT_TABLE) or reader.read(TEXT_TABLE, dtype=text_dtype)
    text_projection = [whole.compact().linear(f"talker.text_projection.linear_fc{n}") for n in (1, 2)]
    return TalkerNetwork(
        backbone=config.talker.load(reader, [codes, heads, projection, text_table, text_projection]),
        heads=heads,
        depth_projection=projection,
        codes=codes,
        text_table=text_table,
        text_projection=text_projection,
        text_padding=config.text_ids["tts_pad"],
    )
