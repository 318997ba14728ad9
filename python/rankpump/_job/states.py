"""A job as a table of states: a pure function from a state and an event to the next state and what to do.

A run is what one `reconfigure` begins: an attempt, and the restarts that follow it. driver.py carries the actions out.
A halt is a request to stop the run for good, as by `Job.stop`; the timeout is one too. A halt in silence comes
when no rank has printed for a long time. To retire an attempt is to wait until its ranks and their descendants are
gone, and to store its result, so that the next attempt can start.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

Phase = Literal["idle", "starting", "awaiting ready", "running", "stopping", "restarting", "finished"]

Request = Literal["reconfigure", "run once", "halt", "halt in silence", "close"]
Trouble = Literal["rank failed", "hung", "not ready", "start failed", "halt"]
Event = Request | Trouble | Literal["timed out", "started", "ready", "all exited", "all ended", "retired"]

Activity = Literal["start", "await ready", "await end", "await end with limit", "retire"]
"""An action that takes time, and ends with an event. Each replaces the one before."""
Inquiry = Literal["stop once the cause is known", "take stacks and stop"]
"""A stop that begins a little later. "stop ranks" cuts it short, and "await end" also waits for it."""
Action = Activity | Inquiry | Literal["stop ranks", "next attempt", "report ready", "report restart", "report end"]


Occasion = Literal["going on", "stopping", "hung"]
"""What the job is doing. Only a hung one's ranks may be aborted, and a stop that is due must not wait long."""


class State(NamedTuple):
    keep_going: bool
    max_restarts: int
    phase: Phase = "idle"
    trouble: Trouble | None = None  # what last went wrong in this attempt; a halt is never replaced
    restarts: int = 0
    is_initialized: bool = False  # the present attempt has been ready
    is_only_run: bool = False

    def is_halted(self) -> bool:
        return self.trouble == "halt"

    def has_failed(self) -> bool:
        return self.trouble == "rank failed"

    def stops_others(self) -> bool:
        return self.has_failed() and not self.keep_going

    def will_restart(self) -> bool:
        # An attempt that is not ready is restarted, except the first after `reconfigure`, which raises instead.
        retries = self.trouble in ("not ready", "hung") and (self.is_only_run or self.restarts > 0)
        has_broken = self.trouble in ("rank failed", "hung") and self.is_initialized
        return (retries or has_broken) and self.restarts < self.max_restarts

    def expects_ranks(self) -> bool:
        """Says whether ranks are on their way, so that a loop over the job's lines must not end."""
        is_changing = self.phase in ("starting", "awaiting ready", "restarting")
        return is_changing or (self.phase == "stopping" and self.will_restart())

    def may_reconfigure(self) -> bool:
        """Says whether no earlier start is still waiting for its outcome."""
        return self.is_initialized or self.phase in ("idle", "finished")


class Rule(NamedTuple):
    phases: list[Phase]
    events: list[Event]
    next_phase: Phase | None  # None keeps the phase
    actions: list[Action]
    only_if: Callable[[State], bool] | None = None  # it sees the state with the event's trouble noted


_UNFINISHED: list[Phase] = ["idle", "starting", "awaiting ready", "running", "stopping", "restarting"]

_FIND_CAUSE: Action = "stop once the cause is known"
_WITH_STACKS: list[Event] = ["hung", "timed out", "halt in silence"]

RULES = [
    # The command may get a signal just before it starts its ranks.
    Rule(["idle"], ["run once"], "finished", ["report end"], only_if=State.is_halted),
    Rule(["idle"], ["reconfigure", "run once"], "starting", ["start"]),
    # After a failure the other ranks still start, so that a result always has them all.
    Rule(["starting"], ["rank failed"], None, []),
    Rule(["starting"], ["started"], "stopping", ["stop ranks", "await end with limit"], only_if=State.is_halted),
    Rule(["starting"], ["started"], "awaiting ready", [_FIND_CAUSE, "await ready"], only_if=State.stops_others),
    Rule(["starting"], ["started"], "awaiting ready", ["await ready"]),
    Rule(["starting"], ["start failed"], "stopping", ["stop ranks", "await end with limit"]),
    Rule(["awaiting ready"], ["start failed", "halt"], "stopping", ["stop ranks", "await end with limit"]),
    Rule(["awaiting ready"], ["not ready"], "stopping", [_FIND_CAUSE, "await end with limit"]),
    Rule(["awaiting ready"], _WITH_STACKS, "stopping", ["take stacks and stop", "await end with limit"]),
    Rule(["awaiting ready"], ["rank failed"], None, [_FIND_CAUSE], only_if=State.stops_others),
    Rule(["awaiting ready"], ["ready"], "stopping", ["report ready", "await end"], only_if=State.stops_others),
    Rule(["awaiting ready"], ["ready"], "running", ["report ready"]),
    Rule(["running"], ["rank failed"], "stopping", [_FIND_CAUSE, "await end"], only_if=State.stops_others),
    Rule(["awaiting ready", "running"], ["rank failed"], None, []),
    Rule(["running"], ["halt"], "stopping", ["stop ranks", "await end"]),
    Rule(["running"], _WITH_STACKS, "stopping", ["take stacks and stop", "await end"]),
    # What the ranks have left running ends with a job that has failed, even one that kept going.
    Rule(["running"], ["all exited"], "stopping", ["stop ranks", "await end"], only_if=State.has_failed),
    Rule(["running"], ["all exited"], "stopping", ["await end"]),
    Rule(["stopping"], ["all ended"], "restarting", ["report restart", "retire"], only_if=State.will_restart),
    Rule(["stopping"], ["all ended"], "finished", ["report end"]),
    Rule(["running", "stopping", "finished"], ["reconfigure"], "restarting", ["retire"]),
    Rule(["restarting"], ["retired"], "finished", ["report end"], only_if=State.is_halted),
    Rule(["restarting"], ["retired"], "starting", ["next attempt", "start"]),
    # Even a finished job's ranks may have left descendants.
    Rule(["idle", "starting", "stopping", "restarting", "finished"], ["halt", "timed out"], None, ["stop ranks"]),
    Rule(_UNFINISHED, ["close"], "finished", ["report end"]),
]
"""The first rule that fits applies. If none does, the event changes nothing."""


def step(state: State, event: Event) -> tuple[State, list[Action]]:
    noted = _note(state, event)
    for rule in RULES:
        if state.phase in rule.phases and event in rule.events and (not rule.only_if or rule.only_if(noted)):
            if "report restart" in rule.actions:
                noted = noted._replace(restarts=state.restarts + 1, trouble=None, is_initialized=False)
            return noted._replace(phase=rule.next_phase or state.phase), rule.actions
    return state, []


def _note(state: State, event: Event) -> State:
    """What the event changes apart from the phase."""
    match event:
        case "reconfigure":
            return State(state.keep_going, state.max_restarts, state.phase)
        case "run once":
            return state._replace(is_only_run=True)
        case "ready":
            return state._replace(is_initialized=True)
        case "halt" | "halt in silence" | "timed out" | "close":
            return state._replace(trouble="halt")
        case "rank failed" | "hung" | "not ready" | "start failed" if not state.is_halted():
            return state._replace(trouble=event)
    return state
