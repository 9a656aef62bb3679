"""What to say, and how."""

from dataclasses import KW_ONLY, dataclass

from stepgraph.components.errors import InputError, check_flag, check_text
from stepgraph.pipelines.request import Request


@dataclass(frozen=True)
class SpeechRequest(Request):
    """`stream_text` feeds the model one text token a frame instead of all text first. Sound streams either way."""

    text: str
    _: KW_ONLY
    speaker: str | None = None  # `ryan`, or else the checkpoint's first
    language: str | None = "auto"
    instruct: str | None = None
    stream_text: bool | None = None  # the checkpoint's own way

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("input.text", self.text)
        if not any(character.isprintable() and not character.isspace() for character in self.text):
            raise InputError("The text is empty. Give at least one character to say.")
        for key in ("speaker", "language", "instruct"):
            if getattr(self, key) is not None:
                check_text(f"input.{key}", getattr(self, key))
        if self.stream_text is not None:
            check_flag("input.stream_text", self.stream_text)
