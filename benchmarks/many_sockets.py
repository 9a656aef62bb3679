"""Many open sockets on a running server, of which some speak and the others wait for text.

python -m benchmarks.many_sockets http://127.0.0.1:8000/v1 [--open 500] [--speaking 50] [--frames 75]

Half of the waiting ones have sent nothing, and half the start of a word. The speakers start within one second, and
write 10 words a second. The time to first sound is from a speaker's second token, which completes its first word.
"""

import argparse
import asyncio
import json
import re
import time
from collections import Counter

import numpy as np

from benchmarks.agents import TEXT, WORDS_A_SECOND
from stepgraph.integrations.connection import Endpoint, send


async def speak(socket, delay):
    """Returns how it ended, and the milliseconds to its first sound."""

    async def write():
        for token in re.findall(r"\s*\S+", TEXT):
            written.append(time.perf_counter())
            await send(socket, "text", text=token)
            await asyncio.sleep(1 / WORDS_A_SECOND)
        await send(socket, "end")

    await asyncio.sleep(delay)
    written, first, writing = [], None, asyncio.create_task(write())
    while isinstance(message := await socket.recv(), bytes) or (event := json.loads(message))["type"] in (
        "started",
        "mark",
    ):
        first = first or time.perf_counter()
    await writing
    return event.get("finish_reason") or event["error"]["code"], 1000 * ((first or np.nan) - written[1])


async def measure(base_url, sockets, speaking, frames):
    endpoint = Endpoint(base_url, None)
    lines = [await endpoint.open({"min_frames": frames, "max_frames": frames}) for _ in range(sockets)]
    for socket in lines[speaking::2]:
        await send(socket, "text", text="Th")
    results = await asyncio.gather(*(speak(socket, n / speaking) for n, socket in enumerate(lines[:speaking])))
    await asyncio.gather(*(socket.close() for socket in lines))
    return Counter(ending for ending, _ in results), [first for _, first in results]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("base_url")
    parser.add_argument("--open", type=int, default=500, dest="sockets")
    parser.add_argument("--speaking", type=int, default=50)
    parser.add_argument("--frames", type=int, default=75)
    endings, firsts = asyncio.run(measure(**vars(parser.parse_args())))
    print(dict(endings), "first sound ms p50 {:.1f} p95 {:.1f}".format(*np.nanpercentile(firsts, [50, 95])))
