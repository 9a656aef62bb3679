"""What to answer, or to continue."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from ....components.errors import InputError
from ....components.loading.text_file import read_text_file
from ....components.validation import Text
from ...contract.request import FromFile, Mark, Request


@dataclass(frozen=True)
class TextRequest(Request):
    """A request to an `LM`, in which a frame is one token."""

    example = "'Hello.'"

    text: Annotated[Text, Mark.TEXT, FromFile(read_text_file)]
    """The text is the user's turn, or else the text to continue."""

    _: KW_ONLY

    chat: bool | None = None
    """If this is true, the text is a user's turn in the model's chat template.

    None does that if there is a template.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.text.strip():
            raise InputError("The text is empty. Give at least one character to answer or to continue.")
