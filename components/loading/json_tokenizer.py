"""A checkpoint's `tokenizer.json`, on `tokenizers` alone, since `transformers` is slow to import."""

import json
from pathlib import Path

from ..errors import CheckpointError, first_line
from .config import read_json

JSON_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


class JsonTokenizer:
    """It finds added tokens such as `(laughs)`. Special ones such as `<|...|>` stay plain text."""

    def __init__(self, folder: Path, vocabulary: int) -> None:
        from tokenizers import Tokenizer as Backend

        self.path = folder / JSON_TOKENIZER_FILES[0]
        layout, self.settings = read_json(self.path), read_json(folder / JSON_TOKENIZER_FILES[1])
        try:
            for token in layout["added_tokens"]:
                token["special"] = token["special"] and token["content"].startswith("<")
            self.backend = Backend.from_str(json.dumps(layout | {"truncation": None, "padding": None}))
        except Exception as error:  # the library raises a bare Exception
            raise CheckpointError(f"{self.path} makes no tokenizer ({first_line(error)}). Download it again.") from None
        self.backend.encode_special_tokens = True
        self.backend.model._resize_cache(0)  # keep no caller's words
        if max(self.backend.get_vocab().values(), default=vocabulary) >= vocabulary:
            raise CheckpointError(
                f"{self.path} does not fit the model's text table of {vocabulary} ids. "
                "Take both from the same checkpoint."
            )

    def encode(self, text: str) -> list[int]:
        return self.backend.encode(text, add_special_tokens=False).ids

    def id_of(self, token: str) -> int:
        if (found := self.backend.token_to_id(token)) is None:
            raise CheckpointError(f"{self.path} lacks {token}. Take it from the same checkpoint as the model.")
        return found

    def special_token(self, role: str, default: str) -> str:
        """The spelling of `bos_token` or the like."""
        token = self.settings.get(role) or default
        return str(token.get("content") if isinstance(token, dict) else token)
