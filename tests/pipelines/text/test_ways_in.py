"""Every feature of text, alone and with the others, through every way in."""

import base64
import io
from contextlib import ExitStack
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
import soundfile
from websockets.sync.client import connect

from stepgraph import Qwen3TTS, SpeechRequest
from stepgraph.components.text.ssml import is_ssml, without_tags
from stepgraph.components.text.subtitles import words_of_subtitles
from stepgraph.pipelines.speech.prompted_pieces import PromptedPieces
from tests.books import ENDS_SOON, lines_of
from tests.serving import ON_CPU, hear, say, serving, tell
from tests.support import DATA, TINY_BASE, TINY_CODEC

RATE, PIECE_SECONDS, PAUSE_SECONDS = 24000, 0.16, 0.5
BREAK = '<break time="500ms"/>'
LATER_SENTENCES = ["The boat came back at noon with the tide.", "Then everybody went home to their tea."]
CLONE = [f"model.checkpoint={TINY_BASE}", f"input.ref_audio={DATA / 'ref_short.wav'}", "input.ref_text=Good morning."]
NORMALIZE = "input.normalize=true"
SAVED_VOICE = DATA / "voice-format-1.safetensors"
SSML = (
    '<speak>The <sub alias="Queen Mary">QM2</sub> left. <voice name="mary  ann">Siobhan waved &amp; wept.'
    f'</voice> {BREAK} <prosody rate="slow">It ca<emphasis>me</emphasis> back.</prosody><!-- no --></speak>'
)
pytestmark = pytest.mark.usefixtures("early_ends")


class Case(NamedTuple):
    has_break: bool
    has_listed_word: bool
    has_more_pieces: bool
    clones: bool

    def __str__(self):
        return "-".join(name for name, value in self._asdict().items() if value) or "plain"

    @property
    def text(self):
        name = "Siobhan" if self.has_listed_word else "Mary"
        middle = f" {BREAK} " if self.has_break else " "
        return " ".join([f"The ferry left.{middle}{name} waved.", *LATER_SENTENCES * self.has_more_pieces])

    @property
    def words(self):
        """As the caller spelled them."""
        return self.text.replace(BREAK, "").split()


class Heard(NamedTuple):
    audio: np.ndarray
    transcript: str | None = None  # if this way in gives one


class Ways:
    """Each method says a text in one way."""

    def __init__(self, overrides, server, command, folder):
        self.overrides, self.server, self.command, self.folder = overrides, server, command, folder

    def the_command(self, text):
        assert self.command(*self.overrides, f"input.text={text}", "hydra.run.dir=run")[0] == 0
        cues = self.folder / "run" / "speech.srt"
        audio, _ = soundfile.read(self.folder / "run" / "audio.wav")
        return Heard(audio, words_of_subtitles(cues.read_text()) if cues.exists() else None)

    def a_data_set(self, text):
        (self.folder / "rows.tsv").write_text(f"id\ttext\na\t{text}")
        task = ["task=batch", "task.requests_file=rows.tsv", "task.output_dir=data"]
        assert self.command(*self.overrides, *task)[0] == 0
        (row,) = lines_of(self.folder / "data" / "metadata.jsonl")
        return Heard(soundfile.read(self.folder / "data" / row["file_name"])[0], row["text"])

    def python(self, text, is_live=False):
        normalize = NORMALIZE in self.overrides
        clone = {"ref_audio": DATA / "ref_short.wav", "ref_text": "Good morning."} if CLONE[0] in self.overrides else {}
        cast = {"Mary Ann": SAVED_VOICE if clone else "vivian"}
        spelling = {"lexicon": {"Siobhan": "Shivawn"}, "normalize": normalize}
        request = SpeechRequest(iter(text) if is_live else text, cast=cast, **spelling, **clone)
        speech = self.server.pipeline.generate(request)
        return Heard(
            speech.audio,
            " ".join(without_tags(text[piece.text_start : piece.text_end], is_ssml(text)) for piece in speech.pieces),
        )

    def python_live(self, text):
        return self.python(text, is_live=True)

    def http(self, text):
        response = self.server.http.post("/v1/audio/speech", json={"input": text, "response_format": "pcm"})
        return Heard(np.frombuffer(response.raise_for_status().content, "<i2"))

    def http_whole(self, text):
        body = {"input": text, "response_format": "wav", "stream": False}
        response = self.server.http.post("/v1/audio/speech", json=body)
        return Heard(soundfile.read(io.BytesIO(response.raise_for_status().content))[0])

    def the_socket(self, text, is_live=False):
        with self.server.socket() as line:
            tell(line, "start", marks=True)
            say(line, *([text[start : start + 3] for start in range(0, len(text), 3)] if is_live else [text]))
            sound, messages = hear(line, "done", "error")
        assert messages[-1].get("finish_reason") == "end", messages[-1]
        marks = [message for message in messages if message["type"] == "mark"]
        assert marks[-1]["end"] == len(sound) // 2
        return Heard(np.frombuffer(sound, "<i2"), "".join(mark["text"] for mark in marks))

    def the_socket_live(self, text):
        return self.the_socket(text, is_live=True)

    def realtime(self, text):
        item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
        with connect(f"ws://127.0.0.1:{self.server.port}/v1/realtime", proxy=None) as line:
            tell(line, "response.create", response={"input": [item]})
            _, events = hear(line, "response.done", "error")
        deltas = [event["delta"] for event in events if event["type"] == "response.output_audio.delta"]
        sound = b"".join(map(base64.b64decode, deltas))
        return Heard(np.frombuffer(sound, "<i2"), events[-1]["response"]["output"][0]["content"][0]["transcript"])


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """The overrides and the server, without a clone and with one, which also spells out numbers.

    A piece has at most 60 characters.
    """
    lexicon = tmp_path_factory.mktemp("lexicon") / "names.txt"
    lexicon.write_text("Siobhan: Shivawn")
    plain = [*ENDS_SOON, f"codec.checkpoint={TINY_CODEC}", f"input.lexicon={lexicon}"]
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(Qwen3TTS, "longest_piece", 60)
        patch.setattr(Qwen3TTS, "shortest_live_piece", 30)
        both = (
            [*plain, "input.cast={Mary Ann: vivian}"],
            [*plain, *CLONE, NORMALIZE, f"input.cast={{Mary Ann: {SAVED_VOICE}}}"],
        )
        yield [(each, stack.enter_context(serving(*each, *ON_CPU))) for each in both]


WAYS = [name for name in vars(Ways) if not name.startswith("_")]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", [Case(*flags) for flags in product([False, True], repeat=4)], ids=str)
def test_a_text_is_spoken_paused_respelled_and_written_down_alike(settings, command, tmp_path, monkeypatch, case, way):
    pieces = []

    def closed(writer, sequence, text, close=PromptedPieces._close):
        pieces.append((text, sequence.prompt.codec_context is not None))
        close(writer, sequence, text)

    monkeypatch.setattr(PromptedPieces, "_close", closed)
    heard = getattr(Ways(*settings[case.clones], command, tmp_path), way)(case.text)

    texts, follow_recording = zip(*pieces, strict=True)
    assert " ".join(texts).split() == [word.replace("Siobhan", "Shivawn") for word in case.words]
    assert set(follow_recording) == {case.clones}
    assert len(pieces) >= 1 + case.has_break + case.has_more_pieces
    assert heard.transcript is None or heard.transcript.split() == case.words

    pause = round(RATE * PAUSE_SECONDS * case.has_break)
    piece = round(RATE * PIECE_SECONDS)
    assert len(heard.audio) == len(pieces) * piece + pause
    assert heard.audio[:piece].any()
    assert not heard.audio[piece : piece + pause].any()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("clones", [False, True], ids=["speaker", "saved_voice"])
def test_voices_aliases_and_other_ssml_are_read_alike(settings, command, tmp_path, monkeypatch, clones, way):
    pieces = []

    def closed(writer, sequence, text, close=PromptedPieces._close):
        request = writer._request
        pieces.append((text, request.speaker == "vivian" or request.voice == str(SAVED_VOICE)))
        close(writer, sequence, text)

    monkeypatch.setattr(PromptedPieces, "_close", closed)
    heard = getattr(Ways(*settings[clones], command, tmp_path), way)(SSML)

    assert pieces == [("The Queen Mary left.", False), ("Shivawn waved & wept.", True), ("It came back.", False)]
    written = "The QM2 left. Siobhan waved & wept. It came back."
    assert heard.transcript is None or heard.transcript.split() == written.split()
    assert len(heard.audio) == round(RATE * (3 * PIECE_SECONDS + PAUSE_SECONDS))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("normalizes", [False, True], ids=["as_written", "normalized"])
def test_numbers_are_spelled_out_and_written_down_alike(settings, command, tmp_path, monkeypatch, normalizes, way):
    pieces = []

    def closed(writer, sequence, text, close=PromptedPieces._close):
        pieces.append(text.strip())
        close(writer, sequence, text)

    monkeypatch.setattr(PromptedPieces, "_close", closed)
    text = f"Siobhan paid $25 for it. {BREAK} That was on March 3, 2024."
    heard = getattr(Ways(*settings[normalizes], command, tmp_path), way)(text)

    as_written = ["Shivawn paid $25 for it.", "That was on March 3, 2024."]
    in_words = ["Shivawn paid twenty five dollars for it.", "That was on the third of march, twenty twenty four."]
    assert pieces == (in_words if normalizes else as_written)
    assert heard.transcript is None or heard.transcript.split() == text.replace(BREAK, "").split()
