"""Importing this puts one shared pump in place of the two polling loops of torchx's local scheduler."""

import functools
import os

from torchx.schedulers import local_scheduler
from torchx.specs.api import is_terminal

from rankpump import Lines, LogFile, Pump

pump_of = functools.cache(lambda pid: Pump())  # a forked child cannot use its parent's


class Tee:
    def __init__(self, out, stdout, stderr):
        self.out, self._rank = out, pump_of(os.getpid()).follow(stdout, stderr, sinks=LogFile(out, prefix=""))

    def close(self):
        _end(self._rank)
        self.out.close()


def tail(app_id, log_file, scheduler):
    rank = pump_of(os.getpid()).follow(log_file, sinks=(lines := Lines()))
    try:
        while True:
            try:
                if not (line := lines.get(timeout=0.1)):
                    return
                yield line.text + line.end
            except TimeoutError:
                if not (app := scheduler.describe(app_id)) or is_terminal(app.state):
                    rank.finish(0)
    finally:
        lines.close()
        _end(rank)


def _end(rank):
    rank.finish(0)
    rank.wait()
    rank.forget()


local_scheduler.Tee, local_scheduler.LogIterator = Tee, tail
