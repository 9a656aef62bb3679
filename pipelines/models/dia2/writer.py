"""The sequences of one request for a dialogue."""

from collections.abc import Iterable
from functools import lru_cache

from ....components.errors import InputError
from ...contract.sequence import UNBOUNDED, Sequence
from ...contract.setup import Setup
from ...speech.narrator import PieceWriter, Take
from ...text.cutters import Cutter
from ...text.planner import Piece
from .config import Dia2Config
from .cutter import ScriptCutter
from .opening import CONTEXT_SHARE
from .piece import DialogueHooks, closing_steps, first_free_step
from .prefix import Clip, ClipEncoder, prefix_of, read_clips, voiced_speakers
from .request import DialogueRequest
from .script import SPEAKER_TAGS, AnyTokenizer, parse_script, speakers_in, with_opening_tag

KEPT_WORDS = 4096


def script_room(config: Dia2Config, clips: Iterable[Clip]) -> int:
    """Return the steps that the model's context has for a script, beside these voice prefixes."""
    frames = sum(clip.frames for clip in clips)
    room = config.context - first_free_step(frames) - closing_steps(config)
    if room < 1:
        raise InputError(
            f"The voice prefixes take {frames} frames, which leaves the script none of the model's context "
            f"of {config.context}. Shorten them."
        )
    return room


class DialogueWriter(PieceWriter):
    """Making it reads and checks the request's voice prefixes."""

    def __init__(
        self, config: Dia2Config, tokenizer: AnyTokenizer, encoder: ClipEncoder, request: DialogueRequest, setup: Setup
    ) -> None:
        self._config = config
        self._tokenizer = tokenizer
        self._encode_word = lru_cache(KEPT_WORDS)(tokenizer.encode)  # a word is parsed when it is cut, and when spoken
        self._encoder = encoder
        self._request = request
        self._setup = setup
        self._frames_per_second = setup.codec.frames_per_second
        self._sampling = setup.sampling_for(request)
        self._clips = read_clips(request, setup.codec)
        self._room = script_room(config, self._clips)
        prefix_frames = sum(clip.frames for clip in self._clips)
        setup.cache.check_fits(prefix_frames + 1, max(config.delays) - 1)
        self.kept_frames = first_free_step(prefix_frames) if request.include_prefix else 0

    def cutter(self, for_book: bool = False) -> Cutter:
        text = self._request.text
        is_live = not isinstance(text, str)
        speakers = speakers_in(text) if isinstance(text, str) else set(SPEAKER_TAGS)
        piece_room = self._room
        if speakers - voiced_speakers(self._clips):
            piece_room -= int(CONTEXT_SHARE * self._room)
        stops_sooner = not for_book and (self._request.max_frames or UNBOUNDED) <= self._room
        room = None if stops_sooner else self._room
        return ScriptCutter(self._encode_word, self._frames_per_second, room, piece_room, is_live)

    def check(self, text: str) -> None:
        """The cutter has made each piece fit."""

    def made_up_voices(self, text: str) -> frozenset[str]:
        return frozenset(speakers_in(text) - voiced_speakers(self._clips))

    def encode_recordings(self) -> None:
        clips = self._encoder(self._clips, self._setup)
        self._prefix = prefix_of(clips, self._tokenizer, self._config.codebooks, self._frames_per_second)

    def begin(self, piece: Piece, take: Take) -> Sequence:
        script = with_opening_tag(parse_script(piece.text, self._encode_word, self._frames_per_second), self._tokenizer)
        keeps_prefix = self._request.include_prefix and take.is_first
        hooks = DialogueHooks(self._config, self._tokenizer.bos, self._prefix, script, piece.word_spans, keeps_prefix)
        sequence = hooks.sequence(self._request, self._sampling, take.seed, take.min_frames, take.max_frames)
        sequence.stop_within_cache(self._setup.cache, "speech")
        return sequence
