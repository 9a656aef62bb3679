"""The caller's side of the engine. Tasks, the server and the Python API see nothing of the engine but this."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from itertools import count

from ...components.kernels.steps import KernelChoice
from ..contract.model import Model
from ..contract.results import Chunk, Phase
from ..contract.setup import Setup
from .core import EngineCore
from .messages import Call, Cancel, Command, Counters, Event, ReplyT, RequestOutput, TurnOutput

KEPT_FRAME_TIMES = 2**16  # only the newest frames' times are kept, so that a stream of any length stays flat


class Mailbox:
    """What the engine has sent of one request, and its reader has not yet taken."""

    def __init__(self, request_id: int, phases: tuple[Phase, ...]) -> None:
        self.events: deque[Event] = deque()
        self.latest = RequestOutput(request_id)  # for its status and its times
        self.phases = phases  # are kept up to date in place
        self.frame_times: deque[float] = deque(maxlen=KEPT_FRAME_TIMES)
        self.wake_reader: Callable[[], object] = lambda: None  # is called from another thread
        self.wakes_for_chunks = True  # or only for other events, such as a piece's end

    def receive(self, output: RequestOutput) -> None:
        self.frame_times.extend(output.frame_times)
        for own, newer in zip(self.phases, output.phases, strict=False):
            vars(own).update(vars(newer))
        self.latest = output
        self.events.extend(output.events)
        if output.events and (self.wakes_for_chunks or not all(isinstance(event, Chunk) for event in output.events)):
            self.wake_reader()


class Mailroom:
    """Sorts the engine's output into the mailboxes of the open requests."""

    def __init__(self) -> None:
        self.mailboxes: dict[int, Mailbox] = {}
        self.counters = Counters()
        self.forward: Callable[[TurnOutput], None] | None = None  # also gets each turn, for requests with no mailbox

    def mailbox_of(self, request_id: int, phases: tuple[Phase, ...] = ()) -> Mailbox:
        """Return a request's mailbox, which gets its output from the first call on."""
        if request_id not in self.mailboxes:
            self.mailboxes[request_id] = Mailbox(request_id, phases)
        return self.mailboxes[request_id]

    def receive(self, turn: TurnOutput) -> None:
        if self.forward is not None:
            self.forward(turn)
        self.counters = turn.counters
        for output in turn.requests:
            mailbox = self.mailboxes.get(output.id)
            if mailbox is not None:
                mailbox.receive(output)


class EngineClient(ABC):
    """Sends messages to an engine, and receives its output. A subclass is a transport. Any thread may use one."""

    def __init__(self, first_id: int = 0) -> None:
        self.mailroom = Mailroom()
        self._ids = count(first_id)

    @abstractmethod
    def call(self, message: Call[ReplyT]) -> ReplyT:
        """Wait for the engine's reply, or raise its error. The loop goes on with other requests meanwhile."""

    @abstractmethod
    def send(self, command: Command) -> None:
        """Queue a command. It takes no lock, so it is safe from a signal handler and from the garbage collector."""

    @abstractmethod
    def stop(self) -> None:
        """End the loop, and with it every request. It is safe to repeat, and from the garbage collector."""

    @abstractmethod
    def close(self) -> None:
        """Stop, and free the device's memory. It is safe to repeat."""

    def new_id(self) -> int:
        return next(self._ids)

    def forget(self, request_id: int) -> None:
        """Stop a request if it runs, and drop its plan and its mailbox. It is as safe as `send`."""
        self.mailroom.mailboxes.pop(request_id, None)
        self.send(Cancel(request_id))


class ThreadClient(EngineClient):
    """Runs the engine in a thread of this process, so that a notebook's own samplers and models work."""

    def __init__(self, model: Model, setup: Setup, kernels: KernelChoice) -> None:
        super().__init__()
        self.core = EngineCore(model, setup, kernels, self.mailroom.receive)

    def call(self, message: Call[ReplyT]) -> ReplyT:
        return self.core.answer(message)

    def send(self, command: Command) -> None:
        self.core.obey(command)

    def stop(self) -> None:
        self.core.stop()

    def close(self) -> None:
        self.core.close()
