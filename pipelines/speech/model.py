"""The contract for a text-to-speech model. It writes one piece's prompt, and gets long text, live text and voices."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from ...components.errors import InputError, brief
from ..contract.plan import Plan
from ..contract.results import Generation
from ..contract.sequence import UNBOUNDED
from ..contract.setup import Setup
from .cast import Role, find_role, open_cast
from .narrator import Narrator, PieceWriter
from .planner import plan_speech
from .prompted_pieces import PieceRules, PromptedPieces, Prompter
from .reference import Reference, References
from .request import SpeechRequest
from .voice import Voice

SLOW_CHARACTER_SECONDS = 0.1  # half as long again as ordinary speech takes


class SpeechModel(Narrator):
    """The base class of a text-to-speech model with one speaker at a time, which a `Talker` runs.

    A subclass writes `check` and `prompter`, beside `load` and the other members of an `AudioModel`. It gets long text,
    live text, voices, books and the server.
    """

    request_type = SpeechRequest
    voice_fields = ("instruct", "ref_audio", "ref_text", "voice")

    longest_piece: ClassVar[int] = 400
    """The model can say this many characters in one go. A cache with no `capacity` given grows to hold such a piece."""

    shortest_live_piece: ClassVar[int] = 160
    """A piece of live text has at least this many characters, which are spoken before its end is known.

    Set it to 1 if the model reads a piece whole before it speaks.
    """

    min_frames: ClassVar[int] = 2

    continues_voice: ClassVar[bool] = False
    """Set this if the model makes up a voice, so that later pieces are given the first one as their `voice`."""

    follows_recordings: ClassVar[bool] = True
    """This says whether the model takes on the voice of a recording that it reads."""

    needs_transcript: ClassVar[bool] = True
    """This says whether a recording needs its words. If not, a voice has words only where the user gives them."""

    text_limits: ClassVar[str | None] = None
    """If the model can say only some texts, these sentences tell a user which."""

    speakers: Sequence[str] = ()
    """These are the names of the built-in speakers, of which the first is the default."""

    languages: Sequence[str] = ("auto",)
    """These are the languages that a request can name."""

    takes_instruction = False
    """This says whether the model uses a request's `instruct`."""

    embedding_width: int | None = None
    """If the model's voices have a speaker's embedding, this is its length."""

    frame_budget = UNBOUNDED
    """A piece is cut after this many frames, unless the request sets `max_frames`."""

    @abstractmethod
    def check(self, request: SpeechRequest) -> None:
        """Raise an `InputError` for any field of the request that this checkpoint can't use."""

    @abstractmethod
    def prompter(self, request: SpeechRequest, voice: Voice | None) -> Prompter:
        """Return the `Prompter` that writes the prompt of each piece of the request, in this voice if there is one."""

    def speaker_of(self, request: SpeechRequest) -> str | None:
        """Return the name of the built-in speaker who speaks a request, if one does."""
        return next(iter(self.speakers), None) if request.speaker is None else str(request.speaker)

    def role_named(self, request: SpeechRequest, name: str) -> Role | None:
        role = find_role(request, name, self.speakers, takes_saved=self.codec.encodes)
        if role is None:
            return None
        try:
            in_role = role.opened(name).applied_to(request)
            self.check(in_role)
            self._saved_voice(in_role)
        except InputError as error:
            key = "input.voice" if role.speaker is None else "input.speaker"
            raise InputError(f"The text's voice {brief(name)} can't be used in place of {key}. {error}") from None
        has_recording = request.is_set("voice") or request.is_set("ref_audio")
        is_own = role.speaker is not None and not has_recording and role.speaker == self.speaker_of(request)
        return None if is_own else role

    def following(self, request: SpeechRequest, text: str, speech: Generation, setup: Setup) -> SpeechRequest:
        return replace(request, voice=Voice(None, speech.codes, text.strip()))

    def usual_positions(self, frames_per_second: float) -> int:
        """Return what a full piece takes when it is spoken slowly, after a voice that is as long if it can have one."""
        frames = self.longest_piece * SLOW_CHARACTER_SECONDS * frames_per_second
        piece = self.longest_piece + math.ceil(frames) * self.pattern.passes  # a character is seldom over one token
        positions = 2 * piece if self.codec.encodes or self.continues_voice else piece
        return min(positions, self.max_positions or positions)

    def stable_length(self, text: str) -> int:
        """Return the length of an opening of `text` whose tokens stay the same, whatever is added to the text.

        A model that speaks before a piece is complete overrides this.
        """
        return 0

    def embed_speaker(self, reference: Reference, setup: Setup) -> np.ndarray | None:
        """Return the embedding of a recording's speaker, or None if the model's voices have none."""
        return None

    def encode_recording(self, reference: Reference, setup: Setup) -> np.ndarray:
        """Return a recording's codes or latents, `[frames, codebooks]`.

        Override it if the codec's `encode` is not enough.
        """
        with setup.encoders.use(setup.codec.load_encoder) as encoder:
            return encoder.encode(reference.padded)

    def check_voice(self, voice: Voice) -> None:
        """Raise an `InputError` for a voice that another model has made."""
        if voice.embedding is not None and self.embedding_width is None:
            raise InputError("The voice has a speaker's embedding, so it is another model's. Prepare it again.")
        if voice.codes is None:
            return
        fits = voice.codes.shape[1] == self.codebooks and voice.codes.dtype == self.code_dtype
        if not fits or (not self.makes_latents and voice.codes.max() >= self.codec.codebook_size):
            own = "latent values" if self.makes_latents else f"codebooks of {self.codec.codebook_size}"
            raise InputError(
                f"The voice's codes are not this model's {self.codebooks} {own}. "
                "Prepare it again with this checkpoint and its own codec."
            )

    @property
    def clones(self) -> bool:
        """This says whether the model can speak in the voice of a recording."""
        return self.codec.encodes and self.follows_recordings

    @property
    def needs_voice(self) -> bool:
        """This says whether each request must bring a voice.

        By default a model that clones and has no speakers does.
        """
        return self.clones and not self.speakers

    def plan(self, request: SpeechRequest, setup: Setup) -> Plan:
        return plan_speech(self, request, setup)

    def piece_writer(self, request: SpeechRequest, setup: Setup) -> PieceWriter:
        self.check(request)
        open_cast(request.cast)
        setup.cache.check_could_fit("input.instruct", request.instruct or "")
        rules = PieceRules(*(getattr(self, name) for name in PieceRules._fields))
        if request.ref_audio is None:
            voice = self._saved_voice(request)
            makes_up_voice = self.needs_cloner or (self.continues_voice and voice is None)
            return PromptedPieces(request, setup, rules, self.prompter(request, voice), None, makes_up_voice)

        reference = self._read_reference(request, setup)

        def encode() -> Prompter:
            return self.prompter(request, self._encode(reference, setup))

        return PromptedPieces(
            request, setup, rules, self.prompter(request, self._dummy_voice(reference)), encode, False
        )

    def prepare_voice(self, request: SpeechRequest, setup: Setup) -> Voice:
        """Encode the recording of a request, whose text does not matter. It loads only the encoders."""
        if request.ref_audio is None:
            raise InputError("input.ref_audio is not set. Give a recording.")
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
            if self.embedding_width is not None:
                return replace(defaults, voice=Voice(np.zeros(self.embedding_width, np.float32)))
            return replace(defaults, voice=Voice(None, np.zeros((1, self.codebooks), self.code_dtype), "Ready."))
        return defaults

    @cached_property
    def _references(self) -> References:
        return References()

    def _read_reference(self, request: SpeechRequest, setup: Setup) -> Reference:
        return self._references.read(request, setup.codec, self.embedding_width is not None, self.needs_transcript)

    def _saved_voice(self, request: SpeechRequest) -> Voice | None:
        if request.voice is None:
            return None
        voice = request.voice if isinstance(request.voice, Voice) else Voice.load(request.voice)
        voice = Voice(voice.embedding) if request.xvector_only and voice.embedding is not None else voice
        self.check_voice(voice)
        return voice

    def _dummy_voice(self, reference: Reference) -> Voice:
        """Return a voice as large as `_encode` would, so that a prompt can be checked before the device is touched."""
        embedding = None if self.embedding_width is None else np.zeros(self.embedding_width, np.float32)
        if not reference.has_codes:
            return Voice(embedding)
        codes = np.zeros((reference.frames, self.codebooks), self.code_dtype)
        return Voice(embedding, codes, (reference.text or "") if reference.has_words else None)

    def _encode(self, reference: Reference, setup: Setup) -> Voice:
        if reference.voice is None:
            embedding = self.embed_speaker(reference, setup)
            text = reference.transcript(setup.device)
            codes = self.encode_recording(reference, setup) if reference.has_codes else None
            reference.voice = Voice(embedding, codes, text)
        self.check_voice(reference.voice)
        return reference.voice
