"""A LiveKit agent that answers, is interrupted, and answers again. It needs no account, room or microphone.

    stepgraph task=serve model=small_voice
    python examples/livekit_agent.py [BASE_URL]

A script stands in for the language model, and a recorder for the room. Put your own in their places.
"""

import asyncio
import re
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
import soundfile
from livekit import rtc
from livekit.agents import Agent, AgentSession, tts
from livekit.agents.voice import io
from livekit.agents.voice.transcription import TranscriptSynchronizer

from stepgraph.integrations.livekit import TTS

WORDS_A_SECOND = 10


class Recorder(io.AudioOutput):
    """It takes sound at the pace at which a caller hears it."""

    def __init__(self) -> None:
        super().__init__(label="recorder", capabilities=io.AudioOutputCapabilities(pause=False))
        self.sound, self.hears, self.first_sound = b"", asyncio.Event(), 0.0
        self._played: float | None = None  # seconds of the answer that is playing
        self._interrupted = False

    async def capture_frame(self, frame: rtc.AudioFrame) -> None:
        await super().capture_frame(frame)
        if self._played is None:
            self.first_sound = time.perf_counter()
            self.hears.set()
            self.on_playback_started(created_at=time.time())
        self.sound, self._played = self.sound + bytes(frame.data), (self._played or 0) + frame.duration
        await asyncio.sleep(frame.duration)

    def flush(self) -> None:
        super().flush()
        asyncio.get_running_loop().call_later(0.05, self._finish)

    def clear_buffer(self) -> None:
        self._interrupted = True

    def _finish(self) -> None:
        if self._played is not None:
            self.on_playback_finished(playback_position=self._played, interrupted=self._interrupted)
        self._played, self._interrupted = None, False


class Call:
    def __init__(self, speech: tts.TTS, **options: Any) -> None:
        # LiveKit's own filter of Markdown would hold each word back until the next one comes.
        options = {"tts_text_transforms": ["filter_emoji"]} | options
        turns: Any = {"turn_detection": "manual", "interruption": {"resume_false_interruption": False}}
        self.session: AgentSession = AgentSession(
            tts=speech, vad=None, turn_handling=turns, use_tts_aligned_transcript=True, **options
        )
        self.caller = Recorder()
        self.outputs = TranscriptSynchronizer(next_in_chain_audio=self.caller, next_in_chain_text=None)  # as a room has
        self.session.output.audio = self.outputs.audio_output
        self.session.output.transcription = self.outputs.text_output

    async def answer(self, text: str) -> str:
        """Returns what the caller heard of it, as LiveKit keeps that in the conversation."""
        self.caller.hears.clear()
        speech = await self.session.say(self._write(text))
        return "".join(item.text_content or "" for item in speech.chat_items)

    async def interrupt(self) -> None:
        await self.session.interrupt()

    async def _write(self, text: str) -> AsyncIterator[str]:
        self.first_word = time.perf_counter()
        for number, token in enumerate(re.findall(r"\s*\S+", text)):
            await asyncio.sleep(self.first_word + number / WORDS_A_SECOND - time.perf_counter())
            yield token


@asynccontextmanager
async def call_with(speech: tts.TTS, **options: Any) -> AsyncIterator[Call]:
    call = Call(speech, **options)
    async with speech, call.session:
        await call.session.start(Agent(instructions="Read the script."), record=False)
        yield call
    await call.outputs.aclose()


async def main(base_url: str = "http://127.0.0.1:8000/v1") -> None:
    async with call_with(TTS(base_url=base_url)) as call:
        long = "The captain painted a yellow boat on Monday. The queen opened the wooden door before breakfast."
        answering = asyncio.create_task(call.answer(long))
        await asyncio.wait_for(call.caller.hears.wait(), 30)
        await asyncio.sleep(1.5)
        await call.interrupt()
        print("Interrupted after:", await answering)
        print("Then:", await call.answer("The number is four two."))
    soundfile.write("livekit.wav", np.frombuffer(call.caller.sound, "<i2"), 24000)
    print("The call is in livekit.wav.")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
