"""What every model that speaks text offers, whether it has one speaker or a dialogue.

The planner, the books and the server are written against this alone.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from ...components.errors import InputError, brief
from ...components.validation import Text, validate
from ..contract.model import AudioModel, Model
from ..contract.request import Request, SpokenRequest
from ..contract.results import Generation
from ..contract.sequence import Sequence
from ..contract.setup import Setup
from ..text.cutters import Cutter
from ..text.markup import summarize_markup
from ..text.planner import Piece
from .cast import Role
from .request import grammar_of


class Take(NamedTuple):
    """The settings of one attempt at a piece, which `PieceWriter.begin` puts into its `Sequence`."""

    seed: int
    """The piece is drawn from this seed."""

    min_frames: int
    """The piece has at least this many frames."""

    max_frames: int
    """The piece has at most this many frames."""

    is_first: bool
    """This says whether the piece opens its request's output."""


class PieceWriter(ABC):
    """The object that turns the pieces of one request into sequences, as `Narrator.piece_writer` returns it.

    Making one checks the request, and touches no device.
    """

    kept_frames = 0
    """The output opens with this many frames of a recording."""

    @abstractmethod
    def cutter(self, for_book: bool = False) -> Cutter:
        """Return a new `Cutter` for the request's text.

        With `for_book`, an edit should leave the pieces elsewhere alone.
        """

    @abstractmethod
    def check(self, text: str) -> int | None:
        """Raise an `InputError` for a piece that can't be said or does not fit.

        Return its prefill's tokens, if known.
        """

    @abstractmethod
    def made_up_voices(self, text: str) -> frozenset[str]:
        """Return the speakers of a piece to whom the request gives no voice, and for whom the model makes one up.

        If there are any, `Narrator.following` is called with the piece's speech.
        """

    @abstractmethod
    def encode_recordings(self) -> None:
        """Do the request's work on the device, such as encoding a recording, before its first piece begins."""

    @abstractmethod
    def begin(self, piece: Piece, take: Take) -> Sequence | None:
        """Return a piece's `Sequence`, or None if the piece is incomplete and the model can't begin on so little."""

    def extend(self, sequence: Sequence, piece: Piece) -> None:
        """Give an `open` sequence its piece's longer text, and close the sequence if the piece is complete."""

    def has_read(self, text: str, frames: int) -> bool:
        """Return whether a sequence that opens with this text has read all of it after so many frames."""
        return True

    def check_uncut(self, text: str) -> None:
        """Raise an `InputError` for a text that is too long for one sequence, in a model that `needs_cloner`."""


class Narrator(AudioModel):
    """The base class of a model that speaks text and cuts that into pieces itself, as `Dia2` does with a script.

    It gets long text, live text, lexicons, books and the server, as a `SpeechModel` does. Its `request_type` is a
    subclass of `SpokenRequest`, and its `plan` returns `plan_speech(self, request, setup)`.
    """

    demo_text: ClassVar[str] = "Hello from stepgraph. Each frame is one replay of one graph."
    """The command says this when it is given no text."""

    voice_fields: ClassVar[tuple[str, ...]] = ()
    """These fields of a request give a voice, so the command refuses them without a text."""

    min_frames: ClassVar[int] = 0
    """A piece has at least this many frames, unless a request of one piece sets its own minimum."""

    needs_cloner = False
    """Set this if the model makes up a voice that only another checkpoint can go on in, as VoiceDesign does."""

    normalizes: ClassVar[bool] = False
    """If this is true, numbers, dates and money are spelled out unless a request sets `normalize`."""

    @abstractmethod
    def piece_writer(self, request: Any, setup: Setup) -> PieceWriter:
        """Check all of a request but its text, and return its `PieceWriter`."""

    @abstractmethod
    def following(self, request: Any, text: str, speech: Generation, setup: Setup) -> Any:
        """Return the request with the voices that the model made up in `speech`, so that later pieces keep them.

        `speech` is what the model made of this `text` under that request.
        """

    def demo(self, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("text") is not None:
            validate("input.text", fields["text"], Text)  # the command has no iterators
            return fields
        for name in self.voice_fields:
            if fields.get(name) is not None:
                raise InputError(
                    f"input.{name} is set, but there is nothing to say. Give input.text or input.text_file."
                )
        return fields | {"text": self.demo_text}

    def role_named(self, request: Any, name: str) -> Role | None:
        """Return the voice that a `<voice>` tag in the request's text names, or None if that is the request's own."""
        raise InputError(
            f"The text has the voice {brief(name)}, and this model has no voices by name. "
            "Remove the <voice> tags, or use pipeline=talker."
        )

    def for_later_piece(self, request: Any) -> Any:
        """Return the request without whatever is only for the opening of its output."""
        return request

    def cloner(self) -> str:
        """Return the hub id or folder of the checkpoint that goes on in the voices of a model that `needs_cloner`."""
        raise NotImplementedError


def wants_normalizing(model: Model, request: SpokenRequest) -> bool:
    """Return whether the request, or else its model, asks for numbers to be spelled out."""
    if request.normalize is None:
        return isinstance(model, Narrator) and model.normalizes
    return request.normalize


def chosen_grammar(model: Model, request: SpokenRequest) -> str | None:
    """Return the grammar that spells out a request's numbers, or None if they stay as they are written."""
    return grammar_of(request) if wants_normalizing(model, request) else None


def roles_in(model: Model, request: Request) -> dict[str | None, Role | None]:
    """Return the voices of a request whose whole text has tags, by their names. None is the request's own."""
    if not isinstance(model, Narrator) or not isinstance(request, SpokenRequest) or "<" not in request.whole_text:
        return {}
    names = summarize_markup(request.whole_text).voices
    return {name: None if name is None else model.role_named(request, name) for name in names}
