"""What to answer, or to continue."""

from dataclasses import KW_ONLY, dataclass

from ....components.errors import InputError, check_flag, check_text
from ...request import Request


@dataclass(frozen=True)
class TextRequest(Request):
    """With `chat` the text is a user's turn in the model's chat template. None does that if it has one."""

    text: str
    _: KW_ONLY
    chat: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("input.text", self.text)
        if not self.text.strip():
            raise InputError("The text is empty. Give at least one character to answer or to continue.")
        if self.chat is not None:
            check_flag("input.chat", self.chat)
