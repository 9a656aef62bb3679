"""Qwen's original tokenizer file: byte strings by rank. It knows no special token, so `<abc>` stays plain text."""

import base64
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from ..errors import CheckpointError, first_line
from .tokenizer import QWEN2_PIECES


class RankTokenizer:
    """The tokenizer in a `qwen.tiktoken` file, which must have exactly `vocabulary` ids."""

    def __init__(self, path: Path, vocabulary: int) -> None:
        import tiktoken

        try:
            lines = (line.split() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip())
            ranks = {base64.b64decode(piece, validate=True): int(rank) for piece, rank in lines}
        except (OSError, ValueError) as error:
            raise CheckpointError(f"{path} makes no tokenizer ({first_line(error)}). Download it again.") from None
        if sorted(ranks.values()) != list(range(vocabulary)) or not all(bytes([n]) in ranks for n in range(256)):
            raise CheckpointError(
                f"{path} has {len(ranks)} tokens, and must have ids 0 to {vocabulary - 1}, every byte among them. "
                "Download it again."
            )
        self._backend = tiktoken.Encoding(path.name, pat_str=QWEN2_PIECES, mergeable_ranks=ranks, special_tokens={})

    def encode(self, text: str) -> list[int]:
        """Return a text's ids, none of which is a special token."""
        return self._backend.encode_ordinary(unicodedata.normalize("NFC", text))

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of these ids."""
        return self._backend.decode(ids, errors="replace")
