"""Puts a run's events into words."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from rankpump._logdir.format.events import AttemptBegan, AttemptEnded, RankFinished, RunBegan, StoredEvent
from rankpump._logdir.format.ranks import StoredRank
from rankpump._logdir.reading.moments import clock, date_and_clock
from rankpump._logdir.reading.record import LauncherRecord, StoryEntry
from rankpump._logdir.reading.run import StoredRun
from rankpump._model.events import LauncherFailed, Message, SchedulerSaid, Signalled, StopBegan
from rankpump._model.evidence import describe_exit
from rankpump._model.time_index import TICKS_PER_SECOND
from rankpump._text.plain import strip_controls_in_lines
from rankpump._util import ranges
from rankpump._util.ranges import name_ranks

_LONGEST_COMMAND, _MOST_FATES = 500, 4
_TOGETHER = 0.1  # equal exits within so many seconds are told as one
_STARTS = RunBegan, AttemptBegan


class EventLine(NamedTuple):
    tick: int
    text: str
    attempt: int
    is_start: bool  # of the run or of that attempt


def narrate(story: list[StoryEntry], is_shared: bool) -> Iterator[EventLine]:
    """Gives the lines in order of time. If several launchers share the run, their messages name their nodes."""
    exits: dict[str, list[RankFinished]] = {}  # those that have not been told yet, by how the ranks ended
    untold: set[int] = set()  # the numbers in those; a forgotten rank's number can come again
    last_message = ""
    for event, attempt, node in sorted(story, key=lambda entry: entry.event.time):
        is_late = exits and event.time > next(iter(exits.values()))[0].time + _TOGETHER
        if not isinstance(event, RankFinished) or is_late or event.end.rank in untold:
            untold.clear()
            yield from _tell_exits(exits)
        if isinstance(event, RankFinished):
            untold.add(event.end.rank)
            exits.setdefault(_how_it_ended(event.end), []).append(event)
        elif text := _words(event, node):
            if isinstance(event, AttemptEnded | LauncherFailed) and text in last_message:
                continue
            last_message = text
            yield _line(
                event, attempt, f"node {node}: {text}" if is_shared and not isinstance(event, _STARTS) else text
            )
    yield from _tell_exits(exits)


def command_of(event: AttemptBegan) -> str:
    text = shlex.join(event.command or ())
    return strip_controls_in_lines(text[:_LONGEST_COMMAND]).replace("\n", " ") + "..." * (len(text) > _LONGEST_COMMAND)


def describe_absences(run: StoredRun) -> list[str]:
    """Tells of the launchers that will record no end, or have recorded nothing."""
    fates = [fate for launcher in run.launchers if (fate := _fate(launcher, run))]
    lines = fates[:_MOST_FATES] + [f"so did {len(fates) - _MOST_FATES} more"] * (len(fates) > _MOST_FATES)
    if missing := run.missing_nodes():
        lines.append(f"there is no record from node{'s' * (len(missing) > 1)} {ranges.show(missing, 5)}")
    return lines


def _fate(launcher: LauncherRecord, run: StoredRun) -> str | None:
    if launcher.state in ("running", "ended"):
        return None
    host = strip_controls_in_lines(launcher.header.host if launcher.header else "an unknown host")
    who = f"the launcher of node {launcher.node}" if run.launchers[1:] else f"the launcher on {host}"
    when = date_and_clock(run.last_sign_of(launcher))
    if launcher.state == "silent":
        return f"{who} has probably died: its last sign of life was at {when}"
    if launcher.is_damaged:
        return f"{who} has gone, and its damaged record does not say how it ended"
    return f"{who} died before it could record an end: its last sign of life was at {when}"


def _words(event: StoredEvent, node: int | None) -> str | None:
    match event:
        case RunBegan() if not node:
            return f"run {event.run} began on {event.host}, on {date_and_clock(event.time).split()[0]}"
        case AttemptBegan() if not node:
            return f"attempt {event.attempt} began" + (f": {command_of(event)}" if event.command else "")
        case Signalled(to="launcher"):
            return f"the launcher got {event.signal}"
        case Signalled():
            return f"sent {event.signal} to the ranks"
        case StopBegan():
            return f"stopping {name_ranks(event.ranks)}"
        case Message() | LauncherFailed() | SchedulerSaid():
            return event.text
        case AttemptEnded():
            return event.report
    return None


def _how_it_ended(rank: StoredRank) -> str:
    code = "exit unknown" if rank.returncode is None else describe_exit(rank.returncode, rank.signal)
    return f"{'stopped' if rank.stopped else 'ended'}: {code}"


def _tell_exits(exits: dict[str, list[RankFinished]]) -> Iterator[EventLine]:
    """Tells each group at its last exit, so that no rank seems to print after its end. It empties `exits`."""
    for how, events in sorted(exits.items(), key=lambda group: group[1][-1].time):
        who, first = name_ranks(event.end.rank for event in events), events[0].end
        has_own_label = len(events) == 1 and first.label != str(first.rank)
        yield _line(events[-1], events[-1].attempt, f"{who} ({first.label}) {how}" if has_own_label else f"{who} {how}")
    exits.clear()


def _line(event: StoredEvent, attempt: int, text: str) -> EventLine:
    text = f"{clock(event.time)} {strip_controls_in_lines(text)}"
    return EventLine(int(event.time * TICKS_PER_SECOND), text, attempt, isinstance(event, _STARTS))
