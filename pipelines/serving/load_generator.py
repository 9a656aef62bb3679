"""Callers of a running server, who play what they get with no buffer.

Poisson arrivals keep to their schedule however slow the server is, and each is timed from its place in that schedule.
A client that sends back to back starts its next request when the last one is whole.
"""

import asyncio
import gc
import json
import random
import textwrap
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp

from ...components.errors import StepgraphError, first_line

FRAME_SECONDS = 0.08  # of the models that speak
WORDS_PER_FRAME = 0.22  # 165 a minute
MOST_WORDS = 50  # so that a text is one piece
PATIENCE_SECONDS = 120
RAMP_SECONDS = 2.0  # before clients' sound counts; they start within its first half
RETRY_SECONDS = 0.2  # that a client waits after a refusal
LONGEST_REASON = 500  # characters of a refusal, in a message
START_SERVER = "Start task=serve, and wait for /ready."
CHANGE_REQUEST = "Change task.model, task.voice or task.format, or serve a model that can say any text."
REMEDIES = {400: CHANGE_REQUEST, 401: "Put its key in STEPGRAPH_API_KEY.", 404: "Check task.url and task.model."}
SAMPLE_BYTES = {"pcm": 2, "wav": 2, "mulaw": 1, "alaw": 1}
WORDS = (  # noqa: SIM905 (easier to read)
    "the harbour was quiet that morning and first ferry left a long silver line on water by noon wind had turned every "
    "boat in bay heading home while old keeper counted lamps along northern wall before evening rain came over hills"
).split()


class Player:
    """Starts to play once it has `first_bytes`, or else a whole frame, and notes whether it ever runs dry."""

    def __init__(self, scheduled: float, bytes_per_second: float, first_bytes: int | None = None) -> None:
        self.seconds = 0.0  # of sound
        self.ran_dry = False
        self._scheduled = scheduled
        self._bytes_per_second = bytes_per_second
        self._first_bytes = first_bytes or round(FRAME_SECONDS * bytes_per_second)
        self._started: float | None = None
        self._bytes = 0

    @property
    def first_audio(self) -> float | None:
        return None if self._started is None else self._started - self._scheduled

    def receive(self, size: int, now: float) -> None:
        self.ran_dry |= self._started is not None and now > self._started + self.seconds
        self._bytes += size
        self.seconds = self._bytes / self._bytes_per_second
        if self._started is None and self._bytes >= self._first_bytes:
            self._started = now


class Visit(NamedTuple):
    """What became of one request. One that got all its sound has a `first_audio`."""

    scheduled: float
    send_delay: float  # the generator's own lateness, which counts in the first audio too
    is_refused: bool = False
    first_audio: float | None = None  # seconds
    ran_dry: bool = False
    counted_seconds: float = 0.0  # of the sound that came within the timed span


@dataclass(frozen=True)
class Traffic:
    """What each request asks for, and of which server."""

    url: str
    api_key: str = field(repr=False)
    seconds: float
    frames: int
    voice: str
    model: str | None
    format: str


class LoadGenerator:
    """One process's share of the callers. Their requests count from `begin`, by `time.perf_counter`."""

    def __init__(self, traffic: Traffic, seed: str, begin: float) -> None:
        self._traffic = traffic
        self._random = random.Random(seed)
        self._begin = begin
        self._end = begin + traffic.seconds
        self._texts = self._random.randrange(10**4)

    def check_server(self) -> None:
        asyncio.run(self._check_server())

    def arrive(self, rate: float) -> list[Visit]:
        """Send so many requests a second, at random times."""
        return asyncio.run(self._arrive(rate))

    def send_back_to_back(self, clients: int) -> list[Visit]:
        return asyncio.run(self._send_back_to_back(clients))

    def _session(self) -> aiohttp.ClientSession:
        gc.freeze()  # a full collection here would pass for the server's delay
        key = self._traffic.api_key
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_read=PATIENCE_SECONDS),
            headers={"Authorization": f"Bearer {key}"} if key else {},
        )

    async def _arrive(self, rate: float) -> list[Visit]:
        async with self._session() as session:
            visits = []
            due = self._begin
            while (due := due + self._random.expovariate(rate)) < self._end:
                await asyncio.sleep(due - time.perf_counter())
                visits.append(asyncio.create_task(self._visit(session, due, self._traffic.frames)))
            return await asyncio.gather(*visits)

    async def _send_back_to_back(self, clients: int) -> list[Visit]:
        visits: list[Visit] = []

        async def client(session: aiohttp.ClientSession) -> None:
            await asyncio.sleep(self._begin - RAMP_SECONDS * self._random.uniform(0.5, 1) - time.perf_counter())
            while (now := time.perf_counter()) < self._end:
                frames = round(self._traffic.frames * self._random.uniform(2 / 3, 4 / 3))  # or all would end together
                visit = await self._visit(session, now, frames)
                visits.append(visit)
                if visit.first_audio is None:
                    await asyncio.sleep(RETRY_SECONDS)

        async with self._session() as session:
            await asyncio.gather(*(client(session) for _ in range(clients)))
        return visits

    def _post(self, session: aiohttp.ClientSession, frames: int) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """Each text opens with a number of its own, so that no prompt is found in the cache."""
        traffic = self._traffic
        self._texts += 1
        words = self._random.choices(WORDS, k=min(max(round(frames * WORDS_PER_FRAME), 1), MOST_WORDS))
        body = {
            "input": f"{self._texts}, {' '.join(words)}.",
            "model": traffic.model,
            "voice": traffic.voice,
            "response_format": traffic.format,
            "min_frames": frames,
            "max_frames": frames,
        }
        return session.post(f"{traffic.url}/v1/audio/speech", json=body)

    async def _check_server(self) -> None:
        url = self._traffic.url
        try:
            async with self._session() as session, self._post(session, frames=1) as response:
                answer = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise StepgraphError(f"{url} does not speak ({first_line(error)}). {START_SERVER}") from None
        if not response.ok:
            remedy = REMEDIES.get(response.status, START_SERVER)
            raise StepgraphError(f"{url} does not speak ({response.status}: {_reason_in(answer)}). {remedy}")

    async def _visit(self, session: aiohttp.ClientSession, scheduled: float, frames: int) -> Visit:
        visit = Visit(scheduled, send_delay=time.perf_counter() - scheduled)
        try:
            async with self._post(session, frames) as response:
                if not response.ok:
                    return visit._replace(is_refused=response.status == 429)
                rate = int(response.headers.get("X-Sample-Rate", 24000))
                reads = [(len(data), time.perf_counter()) async for data in response.content.iter_any()]
        except (aiohttp.ClientError, TimeoutError):
            return visit
        return self._played(visit, reads, rate, frames * FRAME_SECONDS) if reads else visit

    def _played(self, visit: Visit, reads: Sequence[tuple[int, float]], rate: int, seconds: float) -> Visit:
        """A compressed stream is taken to spread its sound evenly over its bytes, and starts with the first of them."""
        sample_bytes = SAMPLE_BYTES.get(self._traffic.format)
        bytes_per_second = sample_bytes * rate if sample_bytes else sum(size for size, _ in reads) / seconds
        player = Player(visit.scheduled, bytes_per_second, first_bytes=None if sample_bytes else 1)
        for size, moment in reads:
            player.receive(size, moment)
        if player.seconds < seconds - FRAME_SECONDS / 2:
            return visit
        counted = sum(size for size, moment in reads if self._begin <= moment < self._end) / bytes_per_second
        return visit._replace(first_audio=player.first_audio, ran_dry=player.ran_dry, counted_seconds=counted)


def _reason_in(refusal: bytes) -> str:
    """Return the message of an error in OpenAI's form. A proxy's refusal has another form, and is quoted as it is."""
    reason = refusal.decode(errors="replace")
    with suppress(ValueError, LookupError, TypeError):
        reason = str(json.loads(reason)["error"]["message"])
    return textwrap.shorten(reason, LONGEST_REASON, placeholder=" ...")
