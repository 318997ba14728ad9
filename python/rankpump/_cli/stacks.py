"""`rankpump stacks`."""

import argparse
import time

from rankpump._cli import output
from rankpump._diagnosis.stacks import show_grouped
from rankpump._logdir.mailbox import Mailbox
from rankpump._logdir.reading.narration import describe_absences
from rankpump._logdir.reading.record import LauncherRecord
from rankpump._logdir.reading.run import StoredRun, open_run
from rankpump._model.evidence import Stack
from rankpump._os import files
from rankpump._text.plain import strip_controls_in_lines
from rankpump._util.waiting import Deadline

_MOST_GROUPS, _MOST_NAMED = 8, 4
_POLL = 0.1


def stacks(options: argparse.Namespace) -> int:
    run = open_run(options.folder, options.run, output.say)
    if not run.is_running:
        output.say("; ".join(["no launcher of this run is alive, so there are no stacks", *describe_absences(run)]))
        return 1
    taken, silent = _ask(run, Deadline(options.timeout))
    for line in describe_absences(run):
        output.say(line)
    if silent:
        hosts = [strip_controls_in_lines(one.header.host) if one.header else f"node {one.node}" for one in silent]
        more = f" and {len(hosts) - _MOST_NAMED} more" if hosts[_MOST_NAMED:] else ""
        output.say(
            f"the launcher on {', '.join(hosts[:_MOST_NAMED])}{more} has not answered within {options.timeout:g} s. "
            "It may be suspended, or starting its ranks. A Pump, torchrun and rankpump 0.2.0 never answer"
        )
    text = "\n".join(show_grouped(taken, _MOST_GROUPS)) or "no rank is running" * (not silent)
    status = output.print_all(f"{strip_controls_in_lines(text)}\n") if text else 0
    return status or int(bool(silent) or not any(stack.frames for stack in taken.values()))


def _ask(run: StoredRun, deadline: Deadline) -> tuple[dict[int, Stack], list[LauncherRecord]]:
    """Gives the stacks by rank, and the launchers that still run and have not answered."""
    mailbox = Mailbox(run.folder.path, run.id)
    try:
        requests = {mailbox.ask_for_stacks()}
    except OSError as error:
        raise files.explain(error, "a request for stacks to", run.folder.path) from None
    taken: dict[int, Stack] = {}
    waiting = list(run.launchers)
    while (waiting := [launcher for launcher in waiting if launcher.state == "running"]) and not deadline.has_passed():
        time.sleep(_POLL)
        requests.add(mailbox.latest_request())  # somebody else may have asked since
        for launcher in waiting[:]:
            if (answer := mailbox.stacks_of(launcher.node)) and answer.request in requests:
                taken |= {int(rank): stack for rank, stack in answer.by_rank.items()}
                waiting.remove(launcher)
            else:
                launcher.refresh()
    return dict(sorted(taken.items())), waiting
