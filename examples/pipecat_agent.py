"""A Pipecat agent that answers, is interrupted, and answers again. It needs no account, microphone or speaker.

    stepgraph task=serve model=small_voice
    python examples/pipecat_agent.py [BASE_URL]

A script stands in for the language model, and a recorder for the transport. Put your own in their places.
"""

import asyncio
import re
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import numpy as np
import soundfile
from loguru import logger
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
from pipecat.services.tts_service import TTSService
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

from stepgraph.integrations.pipecat import StepgraphTTSService

WORDS_A_SECOND = 10


class Recorder(BaseOutputTransport):
    """It takes sound at the pace at which a caller hears it."""

    def __init__(self) -> None:
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self.sound, self.hears, self.first_sound = b"", asyncio.Event(), 0.0

    async def start(self, frame: frames.StartFrame) -> None:
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame: frames.OutputAudioRawFrame) -> bool:
        if not self.hears.is_set():
            self.first_sound = time.perf_counter()
            self.hears.set()
        self.sound += frame.audio
        await asyncio.sleep(frame.num_frames / frame.sample_rate)
        return True


class Call:
    def __init__(self, tts: TTSService, sample_rate: int) -> None:
        self.caller, assistant = Recorder(), LLMAssistantAggregator(LLMContext())
        params = PipelineParams(audio_out_sample_rate=sample_rate, enable_metrics=True, enable_usage_metrics=True)
        self.worker = PipelineWorker(Pipeline([tts, self.caller, assistant]), params=params, enable_rtvi=False)
        self._turns: asyncio.Queue[str] = asyncio.Queue()
        assistant.add_event_handler("on_assistant_turn_stopped", lambda _, turn: self._turns.put_nowait(turn.content))

    async def answer(self, text: str) -> str:
        """Returns what the caller heard of it, as Pipecat keeps that in the conversation."""
        self.caller.hears.clear()
        self._writing = asyncio.create_task(self._write(text))
        return await self._turns.get()

    async def interrupt(self) -> None:
        self._writing.cancel()
        await self.worker.queue_frame(frames.InterruptionFrame())

    async def _write(self, text: str) -> None:
        await self.worker.queue_frame(frames.LLMFullResponseStartFrame())
        self.first_word = time.perf_counter()
        for number, token in enumerate(re.findall(r"\s*\S+", text)):
            await asyncio.sleep(self.first_word + number / WORDS_A_SECOND - time.perf_counter())
            await self.worker.queue_frame(frames.LLMTextFrame(token))
        await self.worker.queue_frame(frames.LLMFullResponseEndFrame())


@asynccontextmanager
async def call_with(tts: TTSService, sample_rate: int = 24000) -> AsyncIterator[Call]:
    call, runner, started = Call(tts, sample_rate), WorkerRunner(handle_sigint=False), asyncio.Event()
    call.worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    await runner.add_workers(call.worker)
    running = asyncio.create_task(runner.run())
    await started.wait()
    try:
        yield call
    finally:
        await call.worker.cancel()
        await running


async def main(base_url: str = "http://127.0.0.1:8000/v1") -> None:
    async with call_with(StepgraphTTSService(base_url=base_url)) as call:
        long = "The captain painted a yellow boat on Monday. The queen opened the wooden door before breakfast."
        answering = asyncio.create_task(call.answer(long))
        await asyncio.wait_for(call.caller.hears.wait(), 30)
        await asyncio.sleep(1.5)
        await call.interrupt()
        print("Interrupted after:", await answering)
        print("Then:", await call.answer("The number is four two."))
    soundfile.write("pipecat.wav", np.frombuffer(call.caller.sound, "<i2"), 24000)
    print("The call is in pipecat.wav.")


if __name__ == "__main__":
    logger.remove()
    logger.add(sys.stderr, level="WARNING")
    asyncio.run(main(*sys.argv[1:]))
