"""How a team of threads runs a list of operations.

The leader goes through the list, and offers each operation's tasks to whoever is there. It waits only for tasks that
a helper has taken, and never for a helper to arrive. So on busy cores a team slows to about the pace of one thread,
where a barrier for all of them would wait for the system's scheduler at every operation.
"""

from numpy import int64

from ..operations import (
    FINISHED_WORD,
    HEADER_BYTES,
    OPERATION_WORD,
    OPERATIONS,
    RUNNING_WORD,
    UNCLAIMED_WORD,
    YIELD_WORD,
    Activate,
    Attend,
    DrawCode,
    Normalize,
    OperationHeader,
    Product,
    RoundInputs,
    StoreKeys,
    SwapHistory,
)
from .attention import attend, store_keys
from .language import add_shared, call_address, compiled, load_shared, longs_at, pause, reader_of, store_shared
from .products import multiply
from .sampling import draw_code
from .tokenwise import activate, normalize, round_inputs, swap_history

# A wait is counted in rounds, which take about 30 ns each.
ROUNDS_PER_YIELD = 1024  # after so many, a thread offers its core to any other that is ready
IDLE_ROUNDS = 64 * 1024  # after so many between two launches, a helper goes to sleep

NORMALIZE = OPERATIONS.index(Normalize)
ACTIVATE = OPERATIONS.index(Activate)
ROUND_INPUTS = OPERATIONS.index(RoundInputs)
PRODUCT = OPERATIONS.index(Product)
SWAP_HISTORY = OPERATIONS.index(SwapHistory)
STORE_KEYS = OPERATIONS.index(StoreKeys)
ATTEND = OPERATIONS.index(Attend)
DRAW_CODE = OPERATIONS.index(DrawCode)

read_header = reader_of(OperationHeader)


@compiled
def _run_task(operation, task, scratch):
    kind, _, tasks = read_header(operation)
    record = operation + HEADER_BYTES
    if kind == PRODUCT:
        multiply(record, task, scratch)
    elif kind == NORMALIZE:
        normalize(record, task, tasks)
    elif kind == ACTIVATE:
        activate(record, task, tasks)
    elif kind == ROUND_INPUTS:
        round_inputs(record, task, tasks)
    elif kind == SWAP_HISTORY:
        swap_history(record, task)
    elif kind == STORE_KEYS:
        store_keys(record, task, tasks, scratch)
    elif kind == ATTEND:
        attend(record, task, tasks, scratch)
    elif kind == DRAW_CODE:
        draw_code(record, task)


@compiled
def _run_offered_tasks(team, scratch):
    """Take tasks until none is left, and return whether there were any."""
    has_worked = False
    while load_shared(team + UNCLAIMED_WORD) > 0:
        unclaimed = add_shared(team + UNCLAIMED_WORD, -1)
        if unclaimed > 0:  # then the leader stays at this operation until the task is done
            operation = team[OPERATION_WORD]
            _run_task(operation, read_header(operation).tasks - unclaimed, scratch)
            add_shared(team + FINISHED_WORD, 1)
            has_worked = True
    return has_worked


@compiled
def _wait_a_round(team, rounds):
    if rounds % ROUNDS_PER_YIELD == 0:
        call_address(team[YIELD_WORD])
    else:
        pause()


def lead(team_address, scratch, first, end):
    """Run the operations between two addresses, in order."""
    team = longs_at(team_address)
    store_shared(team + RUNNING_WORD, 1)
    operation = first
    while operation < end:
        header = read_header(operation)
        if header.tasks == 1:
            _run_task(operation, int64(0), scratch)  # for a bare 0, numba would compile it all again
        else:
            team[OPERATION_WORD] = operation
            store_shared(team + FINISHED_WORD, 0)
            store_shared(team + UNCLAIMED_WORD, header.tasks)
            _run_offered_tasks(team, scratch)
            rounds = 0
            while load_shared(team + FINISHED_WORD) < header.tasks:
                rounds += 1
                _wait_a_round(team, rounds)
        operation += header.size
    store_shared(team + RUNNING_WORD, 0)


def help_out(team_address, scratch):
    """Take tasks as they are offered, and return once there has been no launch for a while."""
    team = longs_at(team_address)
    rounds = 0
    while rounds < IDLE_ROUNDS or load_shared(team + RUNNING_WORD):
        if _run_offered_tasks(team, scratch):
            rounds = 0
        rounds += 1
        _wait_a_round(team, rounds)
