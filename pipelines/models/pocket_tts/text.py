"""A piece's text in the form that the model was trained on, and its tokens."""

import re
from collections.abc import Callable
from pathlib import Path

from ....components.errors import CheckpointError, InputError, first_line
from ....components.loading.checkpoint import RawConfig
from ....components.loading.tokenizer import JsonTokenizer

SHORT_WORDS = 4  # a text of up to so many words is short
SHORT_CLOSING_FRAMES, CLOSING_FRAMES = 5, 3
SHORT_PADDING = " " * 8
MARK_AFTER_END = re.compile(r"(?<=[.!?…])\s*[,;:]")  # as removing the quotes of `"Who?", she said` leaves
ENDING = re.compile(r"(?P<weak>[,;:\u2013\u2014 -]*)(?P<closers>[\"'”\u2019)\]» ]*)$")


class TextRules:
    """What a config says of its texts."""

    def __init__(self, raw: RawConfig) -> None:
        replacements = raw.get("replace_characters", {})
        try:
            self._replacements = str.maketrans(replacements)
        except (TypeError, ValueError):
            raise raw.fault("replace_characters", "a mapping from single characters to text") from None
        self._removes_semicolons = raw.get("remove_semicolons", False)
        self._capitalizes = raw.get("capitalize_first_letter", True)
        self._ends_sentence = raw.get("append_terminal_punctuation", True)
        self._pads = raw.get("pad_with_spaces_for_short_inputs", False)
        key = "model_recommended_frames_after_eos"
        self._closing_frames = raw.size(key) if key in raw else None

    def prepare(self, text: str) -> str:
        text = " ".join(text.translate(self._replacements).split())
        if self._replacements:
            text = MARK_AFTER_END.sub("", text)
        if self._removes_semicolons:
            text = text.replace(";", ",")
        if self._capitalizes:
            text = text[:1].upper() + text[1:]
        if self._ends_sentence:
            text = _as_sentence(text)
        return SHORT_PADDING + text if self._pads and _is_short(text) else text

    def closing_frames(self, prepared: str) -> int:
        """Return how many frames the speech of a prepared text has, from the one at which the model stops."""
        return self._closing_frames or (SHORT_CLOSING_FRAMES if _is_short(prepared) else CLOSING_FRAMES)


def open_tokenizer(path: Path, vocabulary: int) -> Callable[[str], list[int]]:
    """Return what turns a text into ids, by a `tokenizer.json` or by a SentencePiece model."""
    if path.suffix == ".json":
        backend = JsonTokenizer(path.parent, vocabulary, lone_file=path.name).backend
        return lambda text: backend.encode(text).ids  # with any ids that its own template adds, as the makers do
    try:
        from sentencepiece import SentencePieceProcessor
    except ImportError:
        raise InputError("This variant's tokenizer needs SentencePiece. Run `pip install sentencepiece`.") from None
    try:
        pieces = SentencePieceProcessor(model_proto=path.read_bytes())
    except (OSError, RuntimeError) as error:
        raise CheckpointError(f"{path} makes no tokenizer ({first_line(error)}). Download it again.") from None
    if pieces.vocab_size() != vocabulary:
        raise CheckpointError(
            f"{path} has {pieces.vocab_size()} ids, and the model's text table has {vocabulary}. "
            "Take both from the same checkpoint."
        )
    return pieces.encode


def _is_short(text: str) -> bool:
    return len(text.split()) <= SHORT_WORDS


def _as_sentence(text: str) -> str:
    """Without a full stop or its like, the model often garbles the last word. One replaces a last comma or dash."""
    ending = ENDING.search(text)
    assert ending is not None
    words = text[: ending.start()]
    if ending["weak"].strip():
        return f"{words}.{ending['closers'].strip()}"
    return text if words.endswith((".", "!", "?", "…")) else f"{text}."
