"""Text to ids, on `tokenizers` alone, since `transformers` is slow to import. A user's `<|im_end|>` stays text."""

import json
import re
import unicodedata
import zlib
from collections.abc import Sequence
from pathlib import Path

from ..errors import CheckpointError, first_line
from .checkpoint import read_json

QWEN2_FILES = ("vocab.json", "merges.txt")
"""A `Qwen2Tokenizer` reads these files."""

QWEN2_PIECES = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

JSON_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
"""A `JsonTokenizer` reads these files, so give them as a model's `files`."""


class Qwen2Tokenizer:
    """Qwen2's byte-level BPE, from the `QWEN2_FILES` in a folder. Its ids must be below `vocabulary`."""

    def __init__(self, folder: Path, vocabulary: int) -> None:
        from tokenizers import Regex, Tokenizer as Backend, models, normalizers, pre_tokenizers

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
        words = pre_tokenizers.Split(Regex(QWEN2_PIECES), behavior="isolated")
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        self._backend.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])

    def encode(self, text: str) -> list[int]:
        """Return a text's ids, none of which is a special token."""
        return self._backend.encode(text).ids

    def stable_length(self, text: str) -> int:
        """Return the length of an opening of `text` whose ids stay the same, whatever is added to the text.

        Merges stay inside the pieces that the tokenizer's pattern finds, so such an opening ends where a piece does in
        any context.
        """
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
    """A tokenizer that needs no files, for use beside random weights.

    It gives a token for each word, line break and CJK character, so that prompts have a realistic length.
    """

    PIECES = re.compile(r"[\n\u3000-\ud7ff]|[^\s\u3000-\ud7ff]+")

    def __init__(self, vocabulary: int) -> None:
        self._vocabulary = vocabulary

    def decode(self, ids: Sequence[int]) -> str:
        """Return the ids as text, each in angle brackets."""
        return "".join(f"<{token}>" for token in ids)

    def encode(self, text: str, chat: bool | None = None) -> list[int]:
        """Return a text's ids. `chat` has no effect."""
        return list(map(self.id_of, self.PIECES.findall(text)))

    def id_of(self, token: str) -> int:
        """Return an id for any token, which is a hash of its spelling."""
        return zlib.crc32(token.encode()) % self._vocabulary

    def stable_length(self, text: str) -> int:
        """Return the length of an opening of `text` whose ids stay the same, whatever is added to the text."""
        if text.endswith(" "):
            return len(text.rstrip(" "))
        return max((piece.start() for piece in self.PIECES.finditer(text)), default=0)


class JsonTokenizer:
    """The tokenizer in a folder's `JSON_TOKENIZER_FILES`. Its ids must be below `vocabulary`.

    It finds added tokens such as `(laughs)` in a text. Special tokens in angle brackets, and added ones that match the
    regular expression `reserved`, stay plain text. `lone_file` names a tokenizer that is published as one file.
    """

    def __init__(self, folder: Path, vocabulary: int, reserved: str = "(?!)", lone_file: str | None = None) -> None:
        """A tokenizer that is published as one `lone_file` has no settings."""
        from tokenizers import Tokenizer as Backend

        self.path = folder / (lone_file or JSON_TOKENIZER_FILES[0])
        layout = read_json(self.path)
        self.settings = {} if lone_file else read_json(folder / JSON_TOKENIZER_FILES[1])
        try:
            for token in layout["added_tokens"]:
                token["special"] = token["special"] and token["content"].startswith("<")
                token["special"] |= bool(re.fullmatch(reserved, token["content"]))
            self.backend = Backend.from_str(json.dumps(layout | {"truncation": None, "padding": None}))
        except Exception as error:  # the library raises a bare Exception
            raise CheckpointError(f"{self.path} makes no tokenizer ({first_line(error)}). Download it again.") from None
        self.backend.encode_special_tokens = True
        self.backend.model._resize_cache(0)  # keep no caller's words
        # No text encodes to a special token, so one may lie past the table. Orpheus's pretrained checkpoint has such.
        special = {token["content"] for token in layout["added_tokens"] if token["special"]}
        ids = [number for token, number in self.backend.get_vocab().items() if token not in special]
        self._vocabulary = vocabulary
        if max(ids, default=vocabulary) >= vocabulary:
            raise CheckpointError(
                f"{self.path} does not fit the model's text table of {vocabulary} ids. "
                "Take both from the same checkpoint."
            )

    def encode(self, text: str) -> list[int]:
        """Return a text's ids, none of which is a special token."""
        return self.backend.encode(text, add_special_tokens=False).ids

    def id_of(self, token: str) -> int:
        """Return the id of a token, special or not, or raise a `CheckpointError` if the tokenizer lacks it."""
        found = self.backend.token_to_id(token)
        if found is None or found >= self._vocabulary:
            raise CheckpointError(f"{self.path} lacks {token}. Take it from the same checkpoint as the model.")
        return found

    def special_token(self, role: str, default: str) -> str:
        """Return the spelling of the token for a role such as `"bos_token"`, or `default` if the settings name none."""
        token = self.settings.get(role) or default
        return str(token.get("content") if isinstance(token, dict) else token)
