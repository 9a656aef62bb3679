"""The contract for a text-to-speech model. It writes one piece's prompt, and gets long text, live text and voices."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ...components.errors import InputError
from ...components.text.sentences import has_words, split
from ...components.validation import Text, validate
from ..engine.live_text import LiveText
from ..engine.sequence import UNBOUNDED, Prompt
from ..model import AudioModel, Plan, Setup
from ..request import Generation, refuse_beside_demo
from .narrator import Span, first_long_enough, spans_of_prose
from .planner import SpeechPlanner
from .reference import Reference, References
from .request import SpeechRequest
from .voice import Voice

Prompter = Callable[[str, bool], Prompt | None]  # from a piece's text, and whether that is complete; None is "not yet"


class SpeechModel(AudioModel):
    request_type = SpeechRequest
    takes_live_text = True
    demo_text: ClassVar[str] = "Hello from stepgraph. Each frame is one replay of one graph."
    longest_piece: ClassVar[int] = 400  # characters
    shortest_live_piece: ClassVar[int] = 160  # spoken before it is known where the piece ends: slack for a writer
    min_frames: ClassVar[int] = 2
    continues_voice: ClassVar[bool] = False  # with no voice given, later pieces have the first one as theirs

    speakers: Sequence[str] = ()
    languages: Sequence[str] = ("auto",)
    takes_instruction = False
    embedding_width: int | None = None  # if its voices have a speaker's embedding
    frame_budget = UNBOUNDED
    drift_warning: str | None = None  # for a text of several pieces, if its voice changes between them

    @abstractmethod
    def check(self, request: SpeechRequest) -> None:
        """Refuse the keys that this checkpoint can't use."""

    @abstractmethod
    def prompter(self, request: SpeechRequest, voice: Voice | None) -> Prompter: ...

    def split(self, text: str) -> list[str]:
        return split(text, self.longest_piece)

    def spans_of(self, text: str, chapters: Sequence[int], request: SpeechRequest, setup: Setup) -> list[Span]:
        return spans_of_prose(text, self.longest_piece, chapters)

    def opening_of(self, request: SpeechRequest, spans: Sequence[Span]) -> int | None:
        makes_up_voice = self.continues_voice and request.voice is None and request.ref_audio is None
        return first_long_enough(spans) if makes_up_voice or self.cloner() else None

    def cloner(self) -> str | None:
        return None

    def following(self, opening: SpeechRequest, speech: Generation, setup: Setup) -> SpeechRequest:
        return replace(opening, voice=Voice(None, speech.codes, str(opening.text)))

    def stable_length(self, text: str) -> int:
        """Of a prefix whose prompt may be written, whatever is added to `text`."""
        return 0

    def live_start(self, request: SpeechRequest) -> Callable[[str], bool]:
        """Whether a request would begin to speak, if its live text had come only so far."""
        write = self.prompter(replace(request, text=iter(())), self._saved_voice(request))

        def can_begin(text: str) -> bool:
            if len(text.rstrip()) > self.longest_piece:
                return has_words(text)
            stable = text[: self.stable_length(text)]
            return has_words(stable) and write(stable, False) is not None

        return can_begin

    def embed_speaker(self, reference: Reference, setup: Setup) -> np.ndarray | None:
        return None

    def check_voice(self, voice: Voice) -> None:
        if voice.codes is None:
            return
        if voice.codes.shape[1] != self.codebooks or voice.codes.max() >= self.codec.codebook_size:
            raise InputError(
                f"The voice's codes are not this model's {self.codebooks} codebooks of {self.codec.codebook_size}. "
                "Prepare it again with this checkpoint and its own codec."
            )

    @property
    def clones(self) -> bool:
        return self.codec.encodes

    @property
    def needs_voice(self) -> bool:
        """It has none of its own."""
        return self.clones and not self.speakers

    def demo(self, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("text") is not None:
            validate("input.text", fields["text"], Text)  # the command has no iterators
            return fields
        refuse_beside_demo(fields, ("instruct", "ref_audio", "ref_text", "voice"))
        return fields | {"text": self.demo_text}

    def plan(self, request: SpeechRequest, setup: Setup) -> Plan:
        self.check(request)
        setup.cache.check_could_fit("input.instruct", request.instruct or "")
        reference = None if request.ref_audio is None else self._read_reference(request, setup)
        voice = self._saved_voice(request) if reference is None else self._dummy_voice(reference)
        planner = SpeechPlanner(self, request, setup, voice)
        live = None if isinstance(request.text, str) else LiveText(request.text)

        def start() -> Iterator[Any]:
            if reference is not None:
                planner.use_voice(self._encode(reference, setup))
            return planner.sequences() if live is None else planner.live_sequences(live)

        tokens = planner.prefill_tokens if reference is None else None
        return Plan(start, planner.pieces, planner.typical_frames, live, prefill_tokens=tokens)

    def prepare_voice(self, setup: Setup, **fields: Any) -> Voice:
        """From a request's keys for a reference. It loads only the encoders."""
        if fields["ref_audio"] is None:
            raise InputError("input.ref_audio is not set. Give a recording.")
        request = self.request_type(self.warm_up_text, **fields)
        self.check(request)
        voice = self._encode(self._read_reference(request, setup), setup)
        return voice if request.speaker is None else replace(voice, speaker=str(request.speaker))

    def preload(self, defaults: SpeechRequest, setup: Setup) -> SpeechRequest:
        if defaults.ref_audio is None:
            return replace(defaults, voice=self._saved_voice(defaults))
        voice = self._encode(self._read_reference(defaults, setup), setup)
        return replace(defaults, voice=voice, ref_audio=None, ref_text=None, ref_pad_seconds=None, ref_trim=False)

    def warm_up_request(self, defaults: SpeechRequest) -> SpeechRequest:
        if self.needs_voice and defaults.voice is None and defaults.ref_audio is None:
            return replace(defaults, voice=Voice(np.zeros(self.embedding_width or 1, np.float32)))
        return defaults

    @cached_property
    def _references(self) -> References:
        return References()

    def _read_reference(self, request: SpeechRequest, setup: Setup) -> Reference:
        return self._references.read(request, setup.codec, self.embedding_width is not None)

    def _saved_voice(self, request: SpeechRequest) -> Voice | None:
        if request.voice is None:
            return None
        voice = request.voice if isinstance(request.voice, Voice) else Voice.load(request.voice)
        voice = Voice(voice.embedding) if request.xvector_only and voice.embedding is not None else voice
        self.check_voice(voice)
        return voice

    def _dummy_voice(self, reference: Reference) -> Voice:
        """As large as `_encode` would give, so that a prompt can be checked before the device is touched."""
        embedding = None if self.embedding_width is None else np.zeros(self.embedding_width, np.float32)
        if not reference.has_words:
            return Voice(embedding)
        return Voice(embedding, np.zeros((reference.frames, self.codebooks), np.int64), reference.text or "")

    def _encode(self, reference: Reference, setup: Setup) -> Voice:
        if reference.voice is None:
            embedding, codes, text = self.embed_speaker(reference, setup), None, reference.transcript(setup.device)
            if text is not None:
                with setup.encoders.use(setup.codec.load_encoder) as encoder:
                    codes = encoder.encode(reference.padded)
            reference.voice = Voice(embedding, codes, text)
        self.check_voice(reference.voice)
        return reference.voice
