"""A job's table of states on its own, with no process or thread."""

import itertools
import re
from typing import get_args

import pytest

from rankpump._job.states import RULES, Activity, Event, Phase, State, step
from support import ROOT

FIND_CAUSE = "stop once the cause is known"
EVENTS = sorted({name for group in get_args(Event) for name in get_args(group)})
ANSWERS = {
    "start": ["started", "start failed"],
    "await ready": ["ready", "not ready", "start failed"],
    "await end": ["all ended"],
    "await end with limit": ["all ended"],
    "retire": ["retired"],
}


def play(events, keep_going=False, max_restarts=0):
    """The last state, and the actions that the last event called for."""
    state, actions = State(keep_going, max_restarts), []
    for event in events.split(", "):
        state, actions = step(state, event)
    return state, actions


UP = "reconfigure, started, ready"


@pytest.mark.parametrize(
    ("events", "options", "phase", "actions"),
    [
        (UP, {}, "running", ["report ready"]),
        (f"{UP}, all exited, all ended", {"max_restarts": 1}, "finished", ["report end"]),
        (f"{UP}, rank failed", {}, "stopping", [FIND_CAUSE, "await end"]),
        (f"{UP}, hung", {"keep_going": True}, "stopping", ["take stacks and stop", "await end"]),
        (f"{UP}, hung, all ended", {"max_restarts": 1}, "restarting", ["report restart", "retire"]),
        (f"{UP}, timed out, all ended", {"max_restarts": 1}, "finished", ["report end"]),
        (f"{UP}, rank failed, timed out", {}, "stopping", ["stop ranks"]),
        (f"{UP}, rank failed", {"keep_going": True}, "running", []),
        (f"{UP}, rank failed, all ended", {"max_restarts": 1}, "restarting", ["report restart", "retire"]),
        (f"{UP}, rank failed, halt, all ended", {"max_restarts": 1}, "finished", ["report end"]),
        (f"{UP}, rank failed, all ended, halt, retired", {"max_restarts": 1}, "finished", ["report end"]),
        (f"{UP}, reconfigure, retired", {}, "starting", ["next attempt", "start"]),
        ("reconfigure, rank failed", {}, "starting", []),
        ("reconfigure, rank failed, started", {}, "awaiting ready", [FIND_CAUSE, "await ready"]),
        ("reconfigure, halt, started", {}, "stopping", ["stop ranks", "await end with limit"]),
        ("reconfigure, started, not ready, all ended", {"max_restarts": 1}, "finished", ["report end"]),
        ("run once, started, not ready, all ended", {"max_restarts": 1}, "restarting", ["report restart", "retire"]),
        ("run once, start failed, all ended", {"max_restarts": 1}, "finished", ["report end"]),
        ("halt, reconfigure", {}, "starting", ["start"]),
        ("halt, run once", {}, "finished", ["report end"]),
    ],
)
def test_what_follows_from_a_history(events, options, phase, actions):
    state, called_for = play(events, **options)
    assert state.phase == phase
    assert called_for == actions


def test_restarts_run_out_and_begin_afresh_with_a_reconfigure():
    failure = "rank failed, all ended"
    used_up = f"{UP}, {failure}, retired, started, ready, {failure}"
    assert play(used_up, max_restarts=1)[0].phase == "finished"
    assert play(f"{used_up}, reconfigure, retired, started, ready, {failure}", max_restarts=1)[0].phase == "restarting"


def every_step():
    """Each step that a driver can take: it answers the activity that is under way, or something else happens."""
    seen, waiting = set(), [(State(*rules), None) for rules in itertools.product([False, True], range(3))]
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        state, activity = node
        requests = ["reconfigure"] * state.may_reconfigure() + ["run once"] * (state.phase == "idle")
        at_any_time = ["halt", "close", "rank failed", "all exited", "hung", "timed out"]
        for event in [*ANSWERS.get(activity, []), *requests, *at_any_time]:
            after, actions = step(state, event)
            goes_on = None if event in ANSWERS.get(activity, []) or "report end" in actions else activity
            next_activity = next((action for action in actions if action in get_args(Activity)), goes_on)
            yield state, event, after, actions, next_activity
            waiting.append((after, next_activity))


def test_what_holds_in_every_state_that_can_be_reached():
    for before, event, after, actions, activity in every_step():
        where = f"{before} on {event!r}"
        assert (activity is None) == (after.phase in ("idle", "running", "finished")), f"stuck after {where}"
        assert after.restarts <= after.max_restarts, where
        assert not (after.is_initialized and after.phase in ("starting", "awaiting ready", "restarting")), where
        if before.is_halted() and event != "reconfigure":
            assert after.is_halted(), where
            assert not {"start", "report ready", "report restart"} & set(actions), where
        if event == "halt" and before.phase != "idle":
            assert "stop ranks" in actions, where
        if "start" in actions and before.phase != "idle":
            assert before.expects_ranks(), f"a loop over the lines could have ended before {where}"


def test_every_rule_applies_somewhere():
    used = {id(actions) for _, _, _, actions, _ in every_step()}
    assert [rule for rule in RULES if id(rule.actions) not in used] == []


def test_the_docs_have_every_phase_and_event():
    section = (ROOT / "docs" / "architecture.md").read_text("utf-8").partition("## A job's states")[2]
    assert [name for name in [*get_args(Phase), *EVENTS] if not re.search(rf"\b{name}\b", section)] == []
