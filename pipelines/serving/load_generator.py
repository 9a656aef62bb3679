"""Callers who arrive at random, and who play what they get with no buffer.

Arrivals keep to their schedule however slow the server is, and each is timed from its place in that schedule.
"""

import asyncio
import gc
import random
import time
from dataclasses import dataclass
from typing import Any

import aiohttp
import numpy as np

from ...components.errors import StepgraphError, first_line

FRAME_SECONDS = 0.08  # of both models that speak
WORDS_PER_FRAME = 0.22  # 165 a minute
PATIENCE_SECONDS = 120
WORDS = (  # noqa: SIM905 (easier to read)
    "the harbour was quiet that morning and first ferry left a long silver line on water by noon wind had turned every "
    "boat in bay heading home while old keeper counted lamps along northern wall before evening rain came over hills"
).split()


class Player:
    """Starts to play with the first whole frame, and notes whether it ever runs dry."""

    def __init__(self, scheduled: float, bytes_per_second: int) -> None:
        self._scheduled, self._bytes_per_second = scheduled, bytes_per_second
        self._started: float | None = None
        self.seconds, self.ran_dry = 0.0, False  # of sound
        self._bytes = 0

    @property
    def first_audio(self) -> float | None:
        return None if self._started is None else self._started - self._scheduled

    def receive(self, size: int, now: float) -> None:
        self.ran_dry |= self._started is not None and now > self._started + self.seconds
        self._bytes += size
        self.seconds = self._bytes / self._bytes_per_second
        if self._started is None and self._bytes >= round(FRAME_SECONDS * self._bytes_per_second):
            self._started = now


@dataclass(frozen=True)
class Visit:
    send_delay: float  # the generator's own lateness, which counts in the first audio too
    refused: bool = False
    listener: Player | None = None  # of one that got all its sound


class LoadGenerator:
    def __init__(self, url: str, api_key: str, seconds: float, frames: int, voice: str, seed: int) -> None:
        self._url, self._seconds, self._frames, self._voice = url, seconds, frames, voice
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._random, self._texts = random.Random(seed), 0

    async def run(self, rate: float) -> dict[str, Any]:
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(sock_read=PATIENCE_SECONDS)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout, headers=self._headers) as session:
            await self._check_server(session)
            gc.freeze()  # a full collection here would pass for the server's delay
            start, visits = time.perf_counter(), []
            for offset in self._arrivals(rate):
                await asyncio.sleep(start + offset - time.perf_counter())
                visits.append(asyncio.create_task(self._visit(session, start + offset)))
            figures = _figures(rate, await asyncio.gather(*visits))
            gc.unfreeze()
            return figures

    def _arrivals(self, rate: float) -> list[float]:
        offsets = [self._random.expovariate(rate)]
        while offsets[-1] < self._seconds:
            offsets.append(offsets[-1] + self._random.expovariate(rate))
        return offsets[:-1]

    def _body(self, frames: int) -> dict[str, Any]:
        self._texts += 1
        words = " ".join(self._random.choices(WORDS, k=min(max(round(frames * WORDS_PER_FRAME), 1), 50)))
        bounds = {"min_frames": frames, "max_frames": frames}
        return {"input": f"{self._texts}, {words}.", "voice": self._voice, "response_format": "pcm", **bounds}

    async def _check_server(self, session: aiohttp.ClientSession) -> None:
        try:
            async with session.post(f"{self._url}/v1/audio/speech", json=self._body(1)) as response:
                answer = await response.read()
                problem = None if response.ok else f"{response.status}: {answer[:300].decode(errors='replace')}"
        except (aiohttp.ClientError, TimeoutError) as error:
            problem = first_line(error)
        if problem is not None:
            raise StepgraphError(f"{self._url} does not speak ({problem}). Start task=serve, and wait for /ready.")

    async def _visit(self, session: aiohttp.ClientSession, scheduled: float) -> Visit:
        delay = time.perf_counter() - scheduled
        try:
            async with session.post(f"{self._url}/v1/audio/speech", json=self._body(self._frames)) as response:
                if not response.ok:
                    return Visit(delay, refused=response.status == 429)
                listener = Player(scheduled, 2 * int(response.headers.get("X-Sample-Rate", 24000)))
                async for data in response.content.iter_any():
                    listener.receive(len(data), time.perf_counter())
        except (aiohttp.ClientError, TimeoutError):
            return Visit(delay)
        return Visit(delay, listener=listener if listener.seconds > (self._frames - 0.5) * FRAME_SECONDS else None)


def _figures(rate: float, visits: list[Visit]) -> dict[str, Any]:
    heard, refused = [visit.listener for visit in visits if visit.listener], sum(visit.refused for visit in visits)

    def ms(seconds: list, share: int) -> float | None:
        return round(1e3 * float(np.percentile(seconds, share)), 1) if seconds else None

    firsts, shares = [listener.first_audio for listener in heard], {"p50": 50, "p95": 95, "p99": 99, "max": 100}
    return {
        "rate": rate,
        "sent": len(visits),
        "refused": refused,
        "failed": len(visits) - refused - len(heard),
        "underruns": sum(listener.ran_dry for listener in heard),
        **{f"first_audio_ms_{name}": ms(firsts, share) for name, share in shares.items()},
        "send_delay_ms_p95": ms([visit.send_delay for visit in visits], 95),
    }
