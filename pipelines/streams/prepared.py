"""A request that the engine has planned, and that has not started."""

from dataclasses import replace
from typing import cast

from ...components.errors import InputError
from ..contract.live_text import LiveSource, LiveText
from ..contract.request import Request, SpokenRequest
from ..engine.client import EngineClient, Mailbox
from ..engine.demand import Outline
from ..engine.messages import Prepare


class PreparedRequest:
    """Stands for a plan that the engine keeps. It can be started once, and dropping it unstarted frees the plan."""

    def __init__(self, client: EngineClient, request_id: int, request: Request, outline: Outline) -> None:
        self.id = request_id
        self.request = request
        self.outline = outline
        self.source = _source_of(request)  # of its live text, which stays on this side of the boundary
        self._client = client
        self._is_started = False

    @classmethod
    def by(cls, client: EngineClient, request: Request) -> "PreparedRequest":
        """Have the engine check and plan a request."""
        request_id = client.new_id()
        sent = request if _source_of(request) is None else replace(cast(SpokenRequest, request), text=LiveText())
        return cls(client, request_id, request, client.call(Prepare(request_id, sent)))

    def open_mailbox(self) -> Mailbox:
        """Hand the request over to a stream, which from now on forgets it when it is done."""
        if self._is_started:
            raise InputError("This prepared request has been started already. Prepare it again.")
        self._is_started = True
        return self._client.mailroom.mailbox_of(self.id, self.outline.phases)

    def __del__(self) -> None:
        if not self._is_started:
            self._client.forget(self.id)


def _source_of(request: Request) -> LiveSource | None:
    if isinstance(request, SpokenRequest) and not isinstance(request.text, str | LiveText):
        return request.text
    return None
