"""A GPT-2 style tokenizer for single words. It finds added tokens such as `(laughs)`; `<|...|>` stays plain text."""

import json
from collections.abc import Sequence
from pathlib import Path

from ..errors import CheckpointError, first_line
from .config import read_json
from .tokenizer import DummyTokenizer

WORD_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
FALLBACK_BOS = 1  # the original's, where the tokenizer's is 0 or missing


class WordTokenizer:
    """Each of `tags` must be one token. It uses `tokenizers` alone, since `transformers` is slow to import."""

    def __init__(self, folder: Path, vocabulary: int, tags: Sequence[str]) -> None:
        from tokenizers import Tokenizer as Backend
        from tokenizers import pre_tokenizers

        path = folder / WORD_TOKENIZER_FILES[0]
        layout, settings = read_json(path), read_json(folder / WORD_TOKENIZER_FILES[1])
        try:
            for token in layout["added_tokens"]:
                token["special"] = token["special"] and token["content"].startswith("<")
            self._backend = Backend.from_str(json.dumps(layout | {"truncation": None, "padding": None}))
        except Exception as error:  # the library raises a bare Exception
            raise CheckpointError(f"{path} makes no tokenizer ({first_line(error)}). Download it again.") from None
        self._backend.encode_special_tokens = True
        self._backend.model._resize_cache(0)  # keep no caller's words
        # The original loads it as a GPT2Tokenizer, which splits in this way whatever the file says.
        self._backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(settings.get("add_prefix_space")))
        ids = self._backend.get_vocab()
        if not all(tag in ids for tag in tags) or max(ids.values()) >= vocabulary:
            raise CheckpointError(
                f"{path} lacks {' or '.join(tags)}, or does not fit the model's text table of {vocabulary} ids. "
                "Take both from the same checkpoint."
            )
        bos = settings.get("bos_token")
        self.bos: int = ids.get(str(bos.get("content") if isinstance(bos, dict) else bos)) or FALLBACK_BOS
        self.tag_ids: dict[str, int] = {tag: ids[tag] for tag in tags}

    def encode(self, text: str) -> list[int]:
        return self._backend.encode(text, add_special_tokens=False).ids


class DummyWordTokenizer(DummyTokenizer):
    bos = FALLBACK_BOS

    def __init__(self, vocabulary: int, tags: Sequence[str]) -> None:
        super().__init__(vocabulary)
        self.tag_ids = {tag: self.encode(tag)[0] for tag in tags}
