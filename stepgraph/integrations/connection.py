"""The client's end of `/v1/audio/speech/stream`."""

import json
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus

from ..components.errors import InputError, StepgraphError, brief

BASE_URL = "http://127.0.0.1:8000/v1"
CUT_SHORT = "The stepgraph server cut an utterance short (%s)."


class Refused(StepgraphError):
    """By the server."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Endpoint:
    """`base_url` is the one that OpenAI's client takes, or the server's own address."""

    def __init__(self, base_url: str, api_key: str | None) -> None:
        found = re.fullmatch(r"(?:http|ws)(s?://.+?)(?:/v1(?:/audio/speech/stream)?)?/*", base_url.strip())
        if found is None:
            raise InputError(f"base_url is {brief(base_url)}. Give an address such as {BASE_URL}.")
        self.url = f"ws{found[1]}/v1/audio/speech/stream"
        key = (api_key or os.environ.get("STEPGRAPH_API_KEY", "")).strip()
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    async def open(
        self, options: Mapping[str, Any], dial: Callable[..., Awaitable[ClientConnection]] = connect
    ) -> ClientConnection:
        """Returns once the server has taken the options. It keeps reading while nobody does, to answer pings."""
        try:
            socket = await dial(self.url, additional_headers=self._headers, compression=None, max_queue=None)
        except InvalidStatus as error:
            status = error.response.status_code
            remedy = "Check api_key or STEPGRAPH_API_KEY, and that base_url is a stepgraph server that speaks."
            raise Refused(status, f"{self.url} answered {status}. {remedy}") from None
        try:
            await start(socket, options)
            await send(socket, "cancel")  # it is answered, and a good start is not
            if (event := json.loads(await socket.recv()))["type"] == "error":
                raise refusal(event)
        except BaseException:
            await socket.close()
            raise
        return socket


async def start(socket: ClientConnection, options: Mapping[str, Any]) -> None:
    await send(socket, "start", **{**options, "response_format": "pcm", "marks": True})


async def send(socket: ClientConnection, kind: str, **fields: Any) -> None:
    await socket.send(json.dumps({"type": kind, **fields}))


def refusal(event: Mapping[str, Any]) -> Refused:
    return Refused(event["status"], event["error"]["message"])
