"""A language model's own tokenizer and chat template, exactly as `transformers` applies them."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import CheckpointError, InputError, first_line

VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")

TOKENIZER_FILES = (
    *VOCABULARIES,
    *("merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"),
)
"""A `ChatTokenizer` may need any of these files, so give them as a model's `optional_files`."""


class ChatTokenizer:
    """Any tokenizer of `transformers` in a folder, with its chat template."""

    def __init__(self, folder: Path) -> None:
        if not any((folder / name).is_file() for name in VOCABULARIES):  # transformers would make an empty one
            raise CheckpointError(f"{folder} has none of {', '.join(VOCABULARIES)}. Download all of it again.")
        from transformers import AutoTokenizer

        try:
            self._backend: Any = AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
        except Exception as error:  # the libraries raise many types
            raise CheckpointError(
                f"The tokenizer in {folder} can't be loaded ({first_line(error)}). Download its files again."
            ) from None
        self._folder, self._lock = folder, threading.Lock()  # encoding sets options on the shared backend

    def encode(self, text: str, chat: bool | None) -> list[int]:
        """Return a text's ids. With `chat` it is a user's turn in the template, and None does that if there is one."""
        has_template = bool(self._backend.chat_template)
        if chat and not has_template:
            raise InputError(f"input.chat is true, but {self._folder} has no chat template. Use input.chat=false.")
        as_turn = has_template if chat is None else chat
        with self._lock:
            prompt = self._turn(text) if as_turn else text
            return self._backend.encode(prompt, add_special_tokens=not as_turn, verbose=False)

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of these ids, without any special tokens."""
        with self._lock:
            return self._backend.decode(list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def _turn(self, text: str) -> str:
        try:
            turn = [{"role": "user", "content": text}]
            return self._backend.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
        except Exception as error:  # a template can raise anything
            raise CheckpointError(
                f"The chat template in {self._folder} failed ({first_line(error)}). Mend it, or use input.chat=false."
            ) from None
