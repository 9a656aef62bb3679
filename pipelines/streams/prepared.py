"""A request that the engine has planned, and that has not started."""

from dataclasses import replace

from ...components.errors import InputError
from ..contract.live_text import LiveSource, LiveText
from ..contract.request import Request, SpokenRequest
from ..engine.client import EngineClient, Mailbox
from ..engine.demand import Outline
from ..engine.messages import Prepare


class PreparedRequest:
    """Stands for a plan that the engine keeps. It can be started once, and dropping it unstarted frees the plan."""

    def __init__(self, client: EngineClient, request: Request) -> None:
        self.request = request
        self.id = client.new_id()
        self._client = client
        self._is_started = False
        self.source: LiveSource | None = None  # of its live text, which stays on this side of the boundary
        if isinstance(request, SpokenRequest) and not isinstance(request.text, str | LiveText):
            self.source = request.text
            request = replace(request, text=LiveText())
        self.outline: Outline = client.call(Prepare(self.id, request))

    def open_mailbox(self) -> Mailbox:
        """Hand the request over to a stream, which from now on forgets it when it is done."""
        if self._is_started:
            raise InputError("This prepared request has been started already. Prepare it again.")
        self._is_started = True
        mailbox = Mailbox(self.id, self.outline.phases)
        self._client.mailroom.mailboxes[self.id] = mailbox
        return mailbox

    def __del__(self) -> None:
        if not self._is_started:
            self._client.forget(self.id)
