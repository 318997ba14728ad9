"""Answers `rankpump stacks`, which asks through the log folder."""

import functools

from rankpump._logdir.mailbox import Mailbox, Stacks
from rankpump._state.attempt import Attempt
from rankpump._state.pump_loop import PumpLoop
from rankpump._util.waiting import Deadline, Steps, Until

_POLL = 1.0


def answer_requests(loop: PumpLoop, attempt: Attempt, mailbox: Mailbox, node: int | None) -> Steps[None]:
    answered = ""
    yield Until(lambda: not attempt.running_processes, Deadline(_POLL))
    if attempt.running_processes and not loop.is_closing:
        yield from loop.on_helper("mail", mailbox.expect_requests)
        if attempt.number and (earlier := (yield from loop.on_helper("mail", lambda: mailbox.stacks_of(node)))):
            answered = earlier.request
    while attempt.running_processes and not loop.is_closing:
        if (request := (yield from loop.on_helper("mail", mailbox.latest_request))) not in ("", answered):
            from rankpump._job import stack_taking  # deferred: it needs the diagnosis

            taken = yield from stack_taking.take(loop, [rank for rank in attempt.ranks.values() if rank.is_running])
            answer = Stacks(answered := request, {str(number): stack for number, stack in taken.stacks.items()})
            yield from loop.on_helper("mail", functools.partial(mailbox.put_stacks, node, answer))
        yield Until(lambda: not attempt.running_processes, Deadline(_POLL))
