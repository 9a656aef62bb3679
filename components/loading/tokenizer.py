"""Text to ids. These tokenizers know no special token, so a user's `<|im_end|>` stays plain text."""

import re
import unicodedata
import zlib
from pathlib import Path
from typing import Protocol

from ..errors import CheckpointError, first_line
from .config import read_json

QWEN2_FILES = ("vocab.json", "merges.txt")
QWEN2_PIECES = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Tokenizer(Protocol):
    def encode(self, text: str) -> list[int]: ...

    def stable_length(self, text: str) -> int:
        """The length of a prefix whose ids stay the same, whatever is added to `text`."""


class Qwen2Tokenizer:
    """Qwen2's byte-level BPE. Built on `tokenizers` directly, since importing `transformers` takes seconds."""

    def __init__(self, folder: Path, vocabulary: int) -> None:
        from tokenizers import Regex, models, normalizers, pre_tokenizers
        from tokenizers import Tokenizer as Backend

        ids = read_json(folder / "vocab.json")
        try:
            lines = (folder / "merges.txt").read_text(encoding="utf-8-sig").split("\n")
            pairs = (line.split(" ") for line in lines if line and not line.startswith("#version"))
            merges = [(left, right) for left, right in pairs]
            self._backend = Backend(models.BPE(ids, merges, cache_capacity=0))  # keep no caller's words
        except Exception as error:  # the library raises a bare Exception
            raise CheckpointError(
                f"vocab.json and merges.txt in {folder} make no tokenizer ({first_line(error)}). Download them again."
            ) from None
        if not ids or max(ids.values()) >= vocabulary:
            raise CheckpointError(
                f"{folder / 'vocab.json'} does not fit the model's text table of {vocabulary} ids. "
                "Take both from the same checkpoint."
            )
        if _merges_end_early(ids, merges):
            raise CheckpointError(f"{folder / 'merges.txt'} is truncated at {len(merges)} merges. Download it again.")
        self._backend.normalizer = normalizers.NFC()
        self._backend.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(QWEN2_PIECES), behavior="isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )

    def encode(self, text: str) -> list[int]:
        return self._backend.encode(text).ids

    def stable_length(self, text: str) -> int:
        """Merges stay inside the pattern's pieces, and these two places end a piece in any context."""
        for index in range(len(text) - 1, 0, -1):
            before, after = text[index - 1], text[index]
            if after == " " and not before.isspace():
                return index
            if before.isalpha() and (after in "\r\n" or unicodedata.category(after).startswith("P")):
                return index
        return 0


def _merges_end_early(ids: dict[str, int], merges: list[tuple[str, str]]) -> bool:
    """A cut text file still parses. But ids follow the merges' order, so the next id shows if one more was due."""
    following = 1 + max((ids["".join(merge)] for merge in merges[-2:]), default=255)
    token = next((token for token, number in ids.items() if number == following), "")
    halves = {(token[:cut], token[cut:]) for cut in range(1, len(token)) if token[:cut] in ids and token[cut:] in ids}
    return bool(halves) and halves.isdisjoint(merges)


class DummyTokenizer:
    """For random weights: a token for each word, line break and CJK character, so prompts have a real length."""

    PIECES = re.compile(r"[\n\u3000-\ud7ff]|[^\s\u3000-\ud7ff]+")

    def __init__(self, vocabulary: int) -> None:
        self._vocabulary = vocabulary

    def encode(self, text: str) -> list[int]:
        return [zlib.crc32(piece.encode()) % self._vocabulary for piece in self.PIECES.findall(text)]

    def stable_length(self, text: str) -> int:
        return max((piece.start() for piece in self.PIECES.finditer(text)), default=0)
