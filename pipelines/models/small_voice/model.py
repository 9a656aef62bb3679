"""The small voice as an option of the `model` group. Anything but its own sentences would be babble, and is refused."""

import json
import os
import re
from pathlib import Path

from ....components.errors import InputError, brief
from ...contract.model import Quantization, Weights
from ...speech.prompted_pieces import Prompter
from ...speech.request import SpeechRequest
from ...speech.voice import Voice
from ..csm import CSM

FOLDER = Path(__file__).with_name("checkpoint")
PHRASES = json.loads((FOLDER / "phrases.json").read_bytes())  # of each kind, with commas between
SENTENCE = re.compile(
    r"({WHO}) ({DID}) ({WHAT})( ({WHEN})){{0,2}}|the number is( ({DIGIT})){{2,6}}".format_map(
        {name: phrases.replace(", ", "|") for name, phrases in PHRASES.items()}
    )
)
MARKS = r"\s,;:\"“”„«»'‘’‚‹›"  # that are not spoken
WORD = re.compile(rf"[^{MARKS}]+(?:['’][^{MARKS}]+)*")  # an apostrophe inside a word is part of it
SPELLINGS = {word.lower(): word for word in re.findall(r"\w+", " ".join([*PHRASES.values(), "number is"]))}
WHAT_IT_SAYS = (
    "It says only 'WHO DID WHAT.' with up to two WHENs, and 'The number is' with two to six DIGITs. "
    + " ".join(f"{name}: {phrases}." for name, phrases in PHRASES.items())
    + " For other text, use another model."
)


class SmallVoice(CSM):
    """A 10 MB `CSM` that comes with the package, and says only simple sentences of 89 words in two voices.

    It speaks through `kyutai/mimi`. Its arguments mean what those of `Pretrained` do.
    """

    demo_text = "The queen opened the wooden door before breakfast."
    warm_up_text = "The number is one two."
    longest_piece = 105  # characters: two long sentences, or three short ones
    continues_voice = False  # its speakers keep theirs
    follows_recordings = False  # it was trained on two voices, and goes by its speaker's number alone
    text_limits = WHAT_IT_SAYS
    last_speaker = 1
    prompt_set = "small_voice"  # for task=evaluate

    def __init__(
        self,
        *,
        adapter: str | os.PathLike | None = None,
        weights: Weights = "checkpoint",
        quantize: Quantization = None,
    ) -> None:
        super().__init__(FOLDER, adapter=adapter, weights=weights, quantize=quantize)

    def record_name(self) -> str:
        return "small_voice"

    def prompter(self, request: SpeechRequest, voice: Voice | None) -> Prompter:
        write = super().prompter(request, voice)
        return lambda text, complete: write(_as_taught(text), complete)


def _as_taught(text: str) -> str:
    """Each sentence with a capital and a full stop, and no other mark."""
    sentences = []
    for sentence in re.split(r"[.!?…]", text):
        words = WORD.findall(sentence)
        if unknown := next((word for word in words if word.lower() not in SPELLINGS), None):
            raise InputError(f"input.text has {brief(unknown)}, a word that the small voice lacks. {WHAT_IT_SAYS}")
        if spelled := " ".join(SPELLINGS[word.lower()] for word in words):
            if not SENTENCE.fullmatch(spelled):
                raise InputError(f"input.text has {brief(spelled)}, which the small voice can't say. {WHAT_IT_SAYS}")
            sentences.append(f"{spelled[0].upper()}{spelled[1:]}.")
    if not sentences:
        raise InputError(f"input.text has no word. {WHAT_IT_SAYS}")
    return " ".join(sentences)
