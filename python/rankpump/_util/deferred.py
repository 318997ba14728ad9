"""Logging, asyncio and the name `Popen`. Their modules are slow to import, so only a run that needs one pays for it."""

import contextlib
import threading
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

from rankpump._util.threads import Reply
from rankpump._util.waiting import Caller

if TYPE_CHECKING:
    from logging import Logger
    from subprocess import Popen as Popen
else:

    def __getattr__(name: str) -> object:
        """Lets `typing.get_type_hints` resolve an annotation that says `deferred.Popen`."""
        if name != "Popen":
            raise AttributeError(name)
        from subprocess import Popen

        return Popen


_T = TypeVar("_T")


def logger() -> "Logger":
    import logging

    return logging.getLogger("rankpump")


def _asyncio() -> ModuleType:
    import asyncio

    return asyncio


def this_task() -> Caller:
    return Caller(threading.get_ident(), _asyncio().current_task())


async def let_others_run() -> None:
    await _asyncio().sleep(0)


async def finish_on_a_thread(work: Callable[[], object]) -> None:
    """The work goes on even if the task is cancelled."""
    await _asyncio().shield(_asyncio().to_thread(work))


async def answer_of(reply: Reply[_T]) -> _T:
    event_loop, is_done = _asyncio().get_running_loop(), _asyncio().Event()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # the event loop has closed
            event_loop.call_soon_threadsafe(is_done.set)

    reply.on_done(wake)
    await is_done.wait()
    return reply.get()
