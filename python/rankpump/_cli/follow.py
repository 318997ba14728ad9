"""`rankpump follow`."""

from __future__ import annotations

import argparse
import contextlib
import glob
import os
import re
import stat
import threading

from rankpump import _closing, _host, _waiting
from rankpump._cli import signals
from rankpump._cli.output import CONSOLE_TIME, Output
from rankpump._monitor import Deadline
from rankpump._pump import Pump

_RESCAN = 0.5


def follow(options: argparse.Namespace) -> int:
    for path in options.paths:
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"{path} is not a regular file, so it cannot be followed")
    output = Output(options)
    pump = Pump(*output.sinks, engine=options.engine)
    core, ending = pump._core, threading.Event()
    finder = _Finder(options.paths, [path for path in (options.log_dir, options.json) if path])
    output.attach(core, ending.set)
    interruptions: list[int] = []

    def interrupt(number: int) -> None:
        output.hurry(0 if interruptions else CONSOLE_TIME)
        interruptions.append(number)
        ending.set()

    def work() -> None:
        deadline, is_last = Deadline(0 if options.once else options.timeout), False
        try:
            while not is_last:
                is_last = ending.is_set() or deadline.left() == 0
                paths = finder.new_paths()
                if paths and options.log_dir:
                    _host.make_room(len(paths) * 2, may_raise_limit=True)
                for path in paths:
                    pump.follow(path, label=path)
                ending.wait(deadline.left_within(_RESCAN))
            if not options.once:
                output.hurry(None)
            _closing.finish_input(core)
            is_done = _waiting.have_ended(core, core.attempt.members.values(), _waiting.this_thread())
            # A signal or a reader that leaves ends the wait for big files too.
            while not core.monitor.wait(is_done, Deadline(CONSOLE_TIME / 4)) and not ending.is_set():
                pass
            if not core.open_streams:
                _waiting.until_done(core, core.attempt, Deadline(None))
        finally:
            pump.close(CONSOLE_TIME)

    signals.serve(work, dict.fromkeys(signals.ENDING, interrupt))
    result = pump.snapshot()
    missing = [rank.label for rank in result if rank.stdout and rank.stdout.reason == "missing"] + finder.unmatched()
    words = [f"{path}: no such file" for path in missing]
    words += (f"the console lost {count:,} bytes" for count in result.lost.values() if output.unexplained_loss(result))
    has_failed = any(rank.stdout and rank.stdout.reason == "error" for rank in result) or (options.once and missing)
    status = output.last_words(result, words)
    return 128 + interruptions[0] if interruptions else status or int(bool(has_failed))


class _Finder:
    def __init__(self, patterns: list[str], own_paths: list[str]) -> None:
        """`own_paths` are our logs: following them would never end."""
        self._globs = [text for text in patterns if glob.has_magic(text) and not os.path.exists(text)]
        self._plain = [text for text in patterns if text not in self._globs]
        self._own = tuple(os.path.join(os.path.abspath(path), "") for path in own_paths)
        self._known: set[str] = set()
        self._matched: set[str] = set()
        self._identities: set[tuple[int, int]] = set()  # of the files at the last scan

    def new_paths(self) -> list[str]:
        found, identities = [], set()
        for path in self._candidates():
            absolute, identity = os.path.abspath(path), None
            with contextlib.suppress(OSError):
                status = os.stat(path)
                if not stat.S_ISREG(status.st_mode):
                    continue
                identity = status.st_dev, status.st_ino
            # A file that we know under another name has been rotated or linked, and its lines would show twice.
            is_renamed = identity in self._identities or identity in identities
            if absolute not in self._known and not is_renamed and not os.path.join(absolute, "").startswith(self._own):
                found.append(path)
            self._known.add(absolute)
            identities |= {identity} if identity else set()
        self._identities = identities
        return found

    def unmatched(self) -> list[str]:
        return [pattern for pattern in self._globs if pattern not in self._matched]

    def _candidates(self) -> list[str]:
        paths = list(self._plain)
        for pattern in self._globs:
            if matches := glob.glob(pattern, recursive=True):
                self._matched.add(pattern)
                paths += sorted(matches, key=_natural_order)
        return paths


def _natural_order(path: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path)]
