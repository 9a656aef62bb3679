"""From a language model's first word to an agent's first sound, with a running server and 10 words a second.

python -m benchmarks.agents http://127.0.0.1:8000/v1 [--paths socket pipecat ...] [--turns 20]

`socket` is the server's own latency: a bare client that sends the same tokens at the same times. The frameworks run as
in examples/, and the time is taken where their output gets the sound. The `-http` paths are their OpenAI services, and
`livekit-http` needs livekit-plugins-openai. The paths take turns, and each turn is interrupted at its first sound;
`freed` is the time from then until the server has no row in use.
"""

import argparse
import asyncio
import json
import re
import time
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import aiohttp
import numpy as np

from stepgraph.integrations.connection import Endpoint, send

TEXT = "The captain painted a yellow boat before breakfast on Monday. The queen opened the wooden door in the garden."
PATHS = ("socket", "pipecat", "livekit", "livekit-markdown", "pipecat-http", "livekit-http")
WORDS_A_SECOND = 10


class BareCall:
    def __init__(self, socket):
        self._socket, self.caller = socket, SimpleNamespace(hears=asyncio.Event(), first_sound=0.0)

    async def answer(self, text):
        self.caller.hears.clear()
        self._writing = asyncio.create_task(self._write(text))
        while isinstance(message := await self._socket.recv(), bytes) or json.loads(message)["type"] != "cancelled":
            if isinstance(message, bytes) and not self.caller.hears.is_set():
                self.caller.first_sound = time.perf_counter()
                self.caller.hears.set()

    async def interrupt(self):
        self._writing.cancel()
        await send(self._socket, "cancel")

    async def _write(self, text):
        self.first_word = time.perf_counter()
        for number, token in enumerate(re.findall(r"\s*\S+", text)):
            await asyncio.sleep(self.first_word + number / WORDS_A_SECOND - time.perf_counter())
            await send(self._socket, "text", text=token)
        await send(self._socket, "end")


@asynccontextmanager
async def bare_call(base_url):
    async with await Endpoint(base_url, None).open({}) as socket:
        yield BareCall(socket)


def call_on(path, base_url):
    if path == "socket":
        return bare_call(base_url)
    if path.startswith("pipecat"):
        from loguru import logger
        from pipecat.services.openai.tts import OpenAITTSService

        from examples.pipecat_agent import StepgraphTTSService, call_with

        logger.remove()
        return call_with(
            (OpenAITTSService if path == "pipecat-http" else StepgraphTTSService)(base_url=base_url, api_key="x")
        )
    from examples.livekit_agent import TTS, call_with

    if path == "livekit-http":
        from livekit.plugins import openai

        return call_with(
            openai.TTS(base_url=base_url, api_key="x", model="tts-1", voice="alloy", response_format="pcm")
        )
    filters = {"tts_text_transforms": ["filter_markdown", "filter_emoji"]} if path == "livekit-markdown" else {}
    return call_with(TTS(base_url=base_url), **filters)


async def turn(call, http, metrics_url):
    """Milliseconds to the first sound, and from the interruption to a free row."""
    call.caller.hears.clear()
    answering = asyncio.create_task(call.answer(TEXT))
    await asyncio.wait_for(call.caller.hears.wait(), 60)
    interrupted, interrupting = time.perf_counter(), asyncio.create_task(call.interrupt())
    while "stepgraph_rows_in_use 0.0" not in await (await http.get(metrics_url)).text():
        await asyncio.sleep(0.002)
    freed = time.perf_counter() - interrupted
    await asyncio.gather(answering, interrupting)
    return 1000 * (call.caller.first_sound - call.first_word), 1000 * freed


async def measure(base_url, paths, turns):
    """Each path's medians. Its first turn is a warm-up."""
    times, metrics_url = {path: [] for path in paths}, base_url.rstrip("/").removesuffix("/v1") + "/metrics"
    async with AsyncExitStack() as stack, aiohttp.ClientSession() as http:
        calls = {path: await stack.enter_async_context(call_on(path, base_url)) for path in paths}
        for _ in range(turns + 1):
            for path, call in calls.items():
                times[path].append(await turn(call, http, metrics_url))
                await asyncio.sleep(0.1)
    return {path: np.median(each[1:], 0) for path, each in times.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("base_url")
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=PATHS)
    parser.add_argument("--turns", type=int, default=20)
    medians = asyncio.run(measure(**vars(parser.parse_args())))
    print(f"{'path':18}{'first sound ms':>16}{'over socket':>14}{'freed ms':>10}")
    for path, (first, freed) in medians.items():
        print(f"{path:18}{first:16.1f}{first - medians.get('socket', [np.nan])[0]:14.1f}{freed:10.1f}")
