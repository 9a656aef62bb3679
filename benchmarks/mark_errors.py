"""How far a running server's marks are from the times at which Whisper hears the words end.

python -m benchmarks.mark_errors http://127.0.0.1:8000/v1

Each utterance is two of the small voice's sentences. Marks that come before a piece's end is known are the worse kind,
and a device that is barely faster than real time gives only those.
"""

import asyncio
import json
import sys

import numpy as np
import torch

from stepgraph.components.audio.transcribing import Transcriber, find_whisper
from stepgraph.integrations.connection import Endpoint, send
from tests.listening import RATE, SENTENCES, WHISPER


async def speak(base_url, text, **options):
    sound, marks = b"", []
    async with await Endpoint(base_url, None).open(options) as socket:
        await send(socket, "text", text=text)
        await send(socket, "end")
        while isinstance(message := await socket.recv(), bytes) or json.loads(message)["type"] in ("started", "mark"):
            sound += message if isinstance(message, bytes) else b""
            marks += [json.loads(message)] if isinstance(message, str) and '"mark"' in message else []
    return np.frombuffer(sound, "<i2").astype(np.float32) / 32768, marks


if __name__ == "__main__":
    transcribe, errors, used = Transcriber(find_whisper("whisper", WHISPER), torch.device("cpu")), [], 0
    texts = [" ".join(SENTENCES[first : first + 2]) for first in range(0, len(SENTENCES), 2)]
    for seed, text in enumerate(texts):
        audio, marks = asyncio.run(speak(sys.argv[1], text, seed=seed, voice=str(seed % 2)))
        if len(words := transcribe(audio, RATE)) == len(marks):  # it may write several digits as one word
            used += 1
            errors += [
                mark["end"] / RATE - word.end for mark, word in zip(marks, words, strict=True) if not mark["exact"]
            ]
    median, most = np.percentile(np.abs(errors), [50, 95])
    print(f"{len(errors)} estimated marks in {used} of {len(texts)} utterances, against Whisper's words:")
    print(f"median error {median:.2f} s, 95th percentile {most:.2f} s, worst {np.abs(errors).max():.2f} s")
    print(f"mean {np.mean(errors):+.2f} s")
