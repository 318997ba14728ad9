"""A job as a table of states: a pure function from a state and an event to the next state and what to do.

A run is what one `reconfigure` begins: an attempt, and the restarts that follow it. driver.py carries the actions out.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple


class Phase(Enum):
    IDLE = auto()  # no rank has ever been started
    STARTING = auto()
    AWAITING_READY = auto()
    RUNNING = auto()
    STOPPING = auto()  # the ranks have exited or been told to, and have not all ended
    RESTARTING = auto()  # one attempt is being put away to make room for the next
    FINISHED = auto()


class Trouble(Enum):
    """Why the present attempt is not simply running to its end."""

    NONE = auto()
    RANK_FAILED = auto()
    NOT_READY = auto()
    START_FAILED = auto()
    HALTED = auto()  # by the user, the timeout or the close; it outranks the others and ends the run


class Event(Enum):
    RECONFIGURE = auto()
    RUN = auto()  # like RECONFIGURE, for a job that has only this one run
    STARTED = auto()
    START_FAILED = auto()
    READY = auto()
    NOT_READY = auto()
    RANK_FAILED = auto()
    ALL_EXITED = auto()
    ALL_ENDED = auto()
    RETIRED = auto()
    HALT = auto()
    CLOSE = auto()


class Action(Enum):
    """Those with a comment are answered later by one of the events that it names."""

    START = auto()  # STARTED or START_FAILED
    AWAIT_READY = auto()  # READY, NOT_READY or START_FAILED
    AWAIT_END = auto()  # ALL_ENDED
    AWAIT_STOP = auto()  # ALL_ENDED, in a limited time, even if a stuck sink keeps a rank from ending
    RETIRE = auto()  # RETIRED
    STOP_RANKS = auto()
    NEXT_ATTEMPT = auto()
    REPORT_READY = auto()
    REPORT_RESTART = auto()
    REPORT_END = auto()


class State(NamedTuple):
    keep_going: bool
    max_restarts: int
    phase: Phase = Phase.IDLE
    trouble: Trouble = Trouble.NONE
    restarts: int = 0
    is_initialized: bool = False  # the present attempt has been ready
    is_only_run: bool = False

    @property
    def will_restart(self) -> bool:
        # A `reconfigure` tells its caller that the first attempt was not ready. Otherwise that uses up a restart.
        retries = self.trouble is Trouble.NOT_READY and (self.is_only_run or self.restarts > 0)
        is_due = retries or (self.trouble is Trouble.RANK_FAILED and self.is_initialized)
        return is_due and self.restarts < self.max_restarts

    @property
    def expects_ranks(self) -> bool:
        """Ranks are on their way, so a loop over the job's lines must not end."""
        is_changing = self.phase in (Phase.STARTING, Phase.AWAITING_READY, Phase.RESTARTING)
        return is_changing or (self.phase is Phase.STOPPING and self.will_restart)

    @property
    def may_reconfigure(self) -> bool:
        """No earlier start is still waiting for its outcome."""
        return self.is_initialized or self.phase in (Phase.IDLE, Phase.FINISHED)


Step = tuple[State, list[Action]]


def _go(state: State, phase: Phase, *actions: Action) -> Step:
    return state._replace(phase=phase), list(actions)


def _note(state: State, trouble: Trouble) -> State:
    return state if state.trouble is Trouble.HALTED else state._replace(trouble=trouble)


def _fresh(state: State) -> State:
    return State(state.keep_going, state.max_restarts)


def _start_first(state: State) -> Step:
    return _go(_fresh(state), Phase.STARTING, Action.START)


def _start_only_run(state: State) -> Step:
    """A halt that came first counts: the command may get a signal just before it starts its ranks."""
    if state.trouble is Trouble.HALTED:
        return _go(state._replace(is_only_run=True), Phase.FINISHED, Action.REPORT_END)
    return _go(state._replace(is_only_run=True), Phase.STARTING, Action.START)


def _replace_ranks(state: State) -> Step:
    return _go(_fresh(state), Phase.RESTARTING, Action.RETIRE)


def _stop_unless_keep_going(state: State) -> list[Action]:
    return [Action.STOP_RANKS] if state.trouble is Trouble.RANK_FAILED and not state.keep_going else []


def _fail_while_starting(state: State) -> Step:
    """The other ranks still start, so that a result always has them all."""
    return _note(state, Trouble.RANK_FAILED), []


def _started(state: State) -> Step:
    if state.trouble is Trouble.HALTED:
        return _go(state, Phase.STOPPING, Action.STOP_RANKS, Action.AWAIT_STOP)
    return _go(state, Phase.AWAITING_READY, *_stop_unless_keep_going(state), Action.AWAIT_READY)


def _fail_before_ready(state: State) -> Step:
    state = _note(state, Trouble.RANK_FAILED)
    return state, _stop_unless_keep_going(state)


def _give_up_start(trouble: Trouble) -> Callable[[State], Step]:
    return lambda state: _go(_note(state, trouble), Phase.STOPPING, Action.STOP_RANKS, Action.AWAIT_STOP)


def _ready(state: State) -> Step:
    state = state._replace(is_initialized=True)
    if _stop_unless_keep_going(state):
        return _go(state, Phase.STOPPING, Action.REPORT_READY, Action.AWAIT_END)
    return _go(state, Phase.RUNNING, Action.REPORT_READY)


def _fail_while_running(state: State) -> Step:
    state = _note(state, Trouble.RANK_FAILED)
    return (state, []) if state.keep_going else _go(state, Phase.STOPPING, Action.STOP_RANKS, Action.AWAIT_END)


def _all_exited(state: State) -> Step:
    return _go(state, Phase.STOPPING, Action.AWAIT_END)


def _halt_running(state: State) -> Step:
    return _go(_note(state, Trouble.HALTED), Phase.STOPPING, Action.STOP_RANKS, Action.AWAIT_END)


def _halt_in_place(state: State) -> Step:
    return _note(state, Trouble.HALTED), [Action.STOP_RANKS]


def _all_ended(state: State) -> Step:
    if not state.will_restart:
        return _go(state, Phase.FINISHED, Action.REPORT_END)
    state = state._replace(restarts=state.restarts + 1, trouble=Trouble.NONE, is_initialized=False)
    return _go(state, Phase.RESTARTING, Action.REPORT_RESTART, Action.RETIRE)


def _retired(state: State) -> Step:
    if state.trouble is Trouble.HALTED:
        return _go(state, Phase.FINISHED, Action.REPORT_END)
    return _go(state, Phase.STARTING, Action.NEXT_ATTEMPT, Action.START)


def _close(state: State) -> Step:
    return _go(_note(state, Trouble.HALTED), Phase.FINISHED, Action.REPORT_END)


TABLE: dict[Phase, dict[Event, Callable[[State], Step]]] = {
    Phase.IDLE: {
        Event.RECONFIGURE: _start_first,
        Event.RUN: _start_only_run,
        Event.HALT: _halt_in_place,
        Event.CLOSE: _close,
    },
    Phase.STARTING: {
        Event.STARTED: _started,
        Event.START_FAILED: _give_up_start(Trouble.START_FAILED),
        Event.RANK_FAILED: _fail_while_starting,
        Event.HALT: _halt_in_place,
        Event.CLOSE: _close,
    },
    Phase.AWAITING_READY: {
        Event.READY: _ready,
        Event.NOT_READY: _give_up_start(Trouble.NOT_READY),
        Event.START_FAILED: _give_up_start(Trouble.START_FAILED),
        Event.RANK_FAILED: _fail_before_ready,
        Event.HALT: _give_up_start(Trouble.HALTED),
        Event.CLOSE: _close,
    },
    Phase.RUNNING: {
        Event.RECONFIGURE: _replace_ranks,
        Event.RANK_FAILED: _fail_while_running,
        Event.ALL_EXITED: _all_exited,
        Event.HALT: _halt_running,
        Event.CLOSE: _close,
    },
    Phase.STOPPING: {
        Event.RECONFIGURE: _replace_ranks,
        Event.ALL_ENDED: _all_ended,
        Event.HALT: _halt_in_place,
        Event.CLOSE: _close,
    },
    Phase.RESTARTING: {
        Event.RETIRED: _retired,
        Event.HALT: _halt_in_place,
        Event.CLOSE: _close,
    },
    Phase.FINISHED: {
        Event.RECONFIGURE: _replace_ranks,
        Event.HALT: _halt_in_place,  # descendants of the ranks may still run
    },
}
"""An event that a phase does not list changes nothing there."""


def step(state: State, event: Event) -> Step:
    transition = TABLE[state.phase].get(event)
    return transition(state) if transition else (state, [])
