"""How far a running server's marks are from the times at which Whisper hears the words end.

python -m benchmarks.mark_errors http://127.0.0.1:8000/v1

Each utterance is two of the small voice's sentences. Marks that come before a piece's end is known are the worse kind,
and a device that is barely faster than real time gives only those.
"""

import asyncio
import json
import sys
from difflib import SequenceMatcher

import numpy as np
import torch

from stepgraph.components.audio.whisper import Whisper, clip_of, find_whisper
from stepgraph.integrations.connection import Endpoint, send
from tests.listening import RATE, SENTENCES, WHISPER, words_of


async def speak(base_url, texts, **options):
    """Each text's sound and marks, from one socket."""
    spoken = []
    async with await Endpoint(base_url, None).open(options) as socket:
        for text in texts:
            await send(socket, "text", text=text)
            await send(socket, "end")
            sound, events = b"", []
            while not (events and events[-1]["type"] in ("done", "error")):
                message = await socket.recv()
                sound += message if isinstance(message, bytes) else b""
                events += [json.loads(message)] if isinstance(message, str) else []
            spoken.append((np.frombuffer(sound, "<i2").astype(np.float32) / 32768, events[1:-1]))
    return spoken


if __name__ == "__main__":
    texts = [" ".join(SENTENCES[first : first + 2]) for first in range(0, len(SENTENCES), 2)]
    spoken = [each for n in (0, 1) for each in asyncio.run(speak(sys.argv[1], texts[n::2], seed=n, voice=str(n)))]
    whisper = Whisper(find_whisper("whisper", WHISPER), torch.device("cpu"))
    errors = []
    for audio, marks in spoken:
        words = whisper.time_words(clip_of(audio, RATE), "en")
        matches = SequenceMatcher(
            None, [words_of(mark["text"]) for mark in marks], [words_of(word[0]) for word in words]
        )
        pairs = [(marks[a + n], words[b + n]) for a, b, size in matches.get_matching_blocks() for n in range(size)]
        errors += [mark["end"] / RATE - word.end for mark, word in pairs if not mark["exact"]]
    median, most = np.percentile(np.abs(errors), [50, 95])
    print(
        f"{len(errors)} estimated marks of words that Whisper heard as they were written, in {len(texts)} utterances:"
    )
    print(f"median error {median:.2f} s, 95th percentile {most:.2f} s, worst {np.abs(errors).max():.2f} s")
