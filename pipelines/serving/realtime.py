"""The speaking part of OpenAI's Realtime API. There is no language model: a response says its items' text as it is."""

import asyncio
import base64
import secrets
from collections.abc import Mapping
from functools import partial
from itertools import count
from typing import Any

from starlette.websockets import WebSocket

from ...components.errors import InputError, brief
from ...components.text.sentences import has_words
from ...components.text.ssml import without_tags
from ...components.validation import Count, Text, validate
from ..contract.results import FinishReason
from .admission import Admission
from .errors import APIError
from .marks import WordMark
from .realtime_fields import NO_AUDIO_INPUT, options_from, output_of, text_of, unsupported
from .schemas import given
from .speech import Speech, SpeechParser
from .speech_session import SpeechSession, Turn
from .utterance import SocketUtterance
from .utterance_speaker import UtteranceListener

KEPT_ITEMS = 64  # the newest, which can be retrieved, truncated and deleted
NOTHING_TO_SAY = (
    "There is no text to say. This server has no language model: it says the items that conversation.item.create "
    "added since the last response, or those of response.input, word for word."
)


def _new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(10)}"


class RealtimeSocket(SpeechSession):
    def __init__(self, socket: WebSocket, admission: Admission, parser: SpeechParser) -> None:
        super().__init__(socket, admission)
        self._parser = parser
        self._id = _new_id("sess")
        self._events = count(1)
        self._options: dict[str, Any] = {"marks": True, **given(socket.query_params, "model")}  # as a speech request's
        self._items: dict[str, dict[str, Any]] = {}
        self._unspoken: dict[str, str] = {}  # the items' texts

    async def serve(self) -> None:
        handlers = {
            "session.update": self._update,
            "conversation.item.create": self._add_item,
            "conversation.item.retrieve": self._retrieve_item,
            "conversation.item.truncate": self._truncate_item,
            "conversation.item.delete": self._delete_item,
            "response.create": self._respond,
            "response.cancel": self._cancel,
        }
        await self.converse(handlers)

    async def greet(self) -> None:
        self._parser.asked_model(self._options)
        await self._tell_session("session.created")

    async def tell(self, kind: str, **fields: Any) -> None:
        await super().tell(kind, event_id=f"event_{next(self._events)}", **fields)

    async def refuse(self, message: dict[str, Any], error: Exception) -> None:
        if str(message.get("type")).startswith(("input_audio_buffer.", "transcription_session.")):
            error = unsupported("type", NO_AUDIO_INPUT)
        cause = name if isinstance(name := message.get("event_id"), str) else None
        await self.tell("error", error=self.counted(error).body["error"] | {"event_id": cause})

    async def keep(self, item: dict[str, Any]) -> None:
        previous, self._items[item["id"]] = next(reversed(self._items), None), item
        if len(self._items) > KEPT_ITEMS:
            del self._items[next(iter(self._items))]
        await self.tell("conversation.item.added", previous_item_id=previous, item=item)

    async def _update(self, message: dict[str, Any]) -> None:
        options = self._options | options_from("session", message.get("session"), self._parser.known_fields)
        await self._parser.read(options, "pcm")
        self._options = options
        await self._tell_session("session.updated")

    async def _tell_session(self, kind: str) -> None:
        options = self._options
        session: dict[str, Any] = {"type": "realtime", "object": "realtime.session", "id": self._id, "tools": []}
        session |= {
            "model": options.get("model") or "stepgraph",
            "output_modalities": ["audio"],
            "instructions": options.get("instructions") or "",
        }
        session["audio"] = {"output": output_of(options) | {"speed": options.get("speed") or 1.0}}
        await self.tell(kind, session=session | {"max_output_tokens": options.get("max_frames") or "inf"})

    async def _add_item(self, message: dict[str, Any]) -> None:
        text = text_of("item", item := message.get("item"))
        assert isinstance(item, dict)
        name = validate("item.id", item.get("id"), Text | None) or _new_id("item")
        if name in self._items or name in self._unspoken or len(name) > 128:
            raise InputError(f"item.id is {brief(name)}, which is taken or over 128 characters. Leave it out.")
        if message.get("previous_item_id") not in (None, next(reversed(self._items), "root")):
            raise unsupported("previous_item_id", "items are said in the order in which they come. Leave it out")
        self._parser.checked_text("item.content", text, sum(len(each) + 1 for each in self._unspoken.values()))
        content = [{"type": "input_text" if item["role"] == "user" else "output_text", "text": text}]
        item = {"id": name, "object": "realtime.item", "type": "message", "role": item["role"], "content": content}
        self._unspoken[name], item["status"] = text, "completed"
        await self.keep(item)
        await self.tell("conversation.item.done", item=item)

    async def _retrieve_item(self, message: dict[str, Any]) -> None:
        await self.tell("conversation.item.retrieved", item=self._item(message.get("item_id")))

    async def _delete_item(self, message: dict[str, Any]) -> None:
        name = self._item(message.get("item_id"))["id"]
        del self._items[name]
        self._unspoken.pop(name, None)
        await self.tell("conversation.item.deleted", item_id=name)

    async def _truncate_item(self, message: dict[str, Any]) -> None:
        """Clients send it at an interruption. No later response depends on the item, so there is nothing to cut."""
        name, end = (
            self._item(message.get("item_id"))["id"],
            validate("audio_end_ms", message.get("audio_end_ms"), Count),
        )
        await self.tell("conversation.item.truncated", item_id=name, content_index=0, audio_end_ms=end)

    def _item(self, name: Any) -> dict[str, Any]:
        if not isinstance(name, str) or name not in self._items:
            message = f"item_id is {brief(name)}, which is none of this session's newest {KEPT_ITEMS} items."
            raise APIError(400, "item_not_found", message, "item_id")
        return self._items[name]

    async def _respond(self, message: dict[str, Any]) -> None:
        asked = message.get("response") or {}
        options = self._options | options_from("response", asked, self._parser.known_fields)
        text, said = self._text_for(asked.get("input"))
        self._parser.check_silence("response.input", self._parser.checked_text("response.input", text))
        if not has_words(without_tags(text)):
            raise APIError(400, "no_text", NOTHING_TO_SAY)
        speech = await self._parser.read(options, "pcm")
        utterance = SocketUtterance(_new_id("resp"), whole_text=text)
        response = _Response(self, utterance, options, asked)
        self.queue(Turn(utterance, response, partial(response.begin, speech)))
        self._unspoken = {name: text for name, text in self._unspoken.items() if name not in said}
        await response.create()

    def _text_for(self, items: Any) -> tuple[str, list[str]]:
        """And the ids of the session's items that are in it."""
        if items is None:
            return " ".join(self._unspoken.values()), list(self._unspoken)
        if not isinstance(items, list):
            raise InputError(f"response.input is {brief(items)}. Give a list of items.")
        refers = [isinstance(item, dict) and item.get("type") == "item_reference" for item in items]
        found = [
            self._item(item.get("id")) if is_reference else item
            for item, is_reference in zip(items, refers, strict=True)
        ]
        text = " ".join(text_of("response.input", item) for item in found)
        return text, [item["id"] for item, is_reference in zip(found, refers, strict=True) if is_reference]

    async def _cancel(self, message: dict[str, Any]) -> None:
        name = validate("response_id", message.get("response_id"), Text | None) or next(iter(self.turns), "")

        async def confirm(turns: list[Turn]) -> None:
            if not turns:
                raise APIError(400, "response_cancel_not_active", "There is no such response in progress to cancel.")
            await turns[0].listener.done("cancelled", 0, 0)

        await self.cancel([name], confirm)


class _Response(UtteranceListener):
    """Tells the caller of one response, with the events that OpenAI's server sends and in its order."""

    def __init__(
        self, session: RealtimeSocket, utterance: SocketUtterance, options: Mapping[str, Any], asked: Mapping[str, Any]
    ) -> None:
        super().__init__(session.playback)
        self._session = session
        self._transcript = ""
        self._is_kept = asked.get("conversation") != "none"
        self._item: dict[str, Any] = {}
        self._place = {"response_id": utterance.id, "output_index": 0}
        self._created = asyncio.Event()
        self._body: dict[str, Any] = {"id": utterance.id, "object": "realtime.response", "status": "in_progress"}
        self._body |= {"output": [], "output_modalities": ["audio"], "audio": {"output": output_of(options)}}
        self._body |= {"metadata": asked.get("metadata"), "max_output_tokens": options.get("max_frames") or "inf"}

    async def create(self) -> None:
        await self._session.tell("response.created", response=self._body)
        self._created.set()

    async def begin(self, speech: Speech) -> Speech:
        await self._created.wait()
        return speech

    async def warned(self, message: str) -> None:
        warnings = self._body.setdefault("warnings", [])
        if message not in warnings:
            warnings.append(message)

    async def started(self) -> None:
        self._body |= {"seed": self.speech.request.seed, "warnings": list(self.speech.warnings)}
        self._item = {"id": _new_id("item"), "object": "realtime.item", "type": "message", "role": "assistant"}
        self._item |= {"status": "in_progress", "content": []}
        await self._session.tell("response.output_item.added", item=self._item, **self._place)
        if self._is_kept:
            await self._session.keep(self._item)
        await self._tell_part("response.content_part.added", part={"type": "audio", "transcript": ""})

    async def sound(self, data: bytes) -> None:
        await self._tell_part("response.output_audio.delta", delta=base64.b64encode(data).decode())

    async def mark(self, mark: WordMark) -> None:
        self._transcript += mark.text
        await self._tell_part("response.output_audio_transcript.delta", delta=mark.text)

    async def done(self, reason: FinishReason, frames: int, positions: int) -> None:
        if reason == "cancelled":
            await self._end({"type": "cancelled", "reason": "client_cancelled"})
            return
        usage = {"input_tokens": positions, "output_tokens": frames, "total_tokens": positions + frames}
        self._body |= {"usage": usage, "finish_reason": reason}
        await self._end(
            {"type": "completed"} if reason == "end" else {"type": "incomplete", "reason": "max_output_tokens"}
        )

    async def failed(self, error: Exception) -> None:
        api_error = await self._session.report(error)
        await self._end({"type": "failed", "error": api_error.body["error"]})

    async def _end(self, details: dict[str, Any]) -> None:
        status, transcript, tell = details["type"], self._transcript, self._session.tell
        if self._item:
            self._item["status"] = "completed" if status == "completed" else "incomplete"
            self._item["content"] = [{"type": "output_audio", "transcript": transcript}]
            await self._tell_part("response.output_audio.done")
            await self._tell_part("response.output_audio_transcript.done", transcript=transcript)
            await self._tell_part("response.content_part.done", part={"type": "audio", "transcript": transcript})
            await tell("response.output_item.done", item=self._item, **self._place)
            if self._is_kept:
                await tell("conversation.item.done", item=self._item)
        self._body |= {"status": status, "status_details": None if status == "completed" else details}
        await tell("response.done", response=self._body | {"output": [self._item] if self._item else []})

    async def _tell_part(self, kind: str, **fields: Any) -> None:
        await self._session.tell(kind, item_id=self._item["id"], content_index=0, **self._place, **fields)
