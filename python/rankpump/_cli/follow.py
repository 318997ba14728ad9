"""`rankpump follow`, and the search for the files that it has yet to follow."""

import argparse
import contextlib
import glob
import os
import re
import stat

from rankpump._cli import output
from rankpump._cli.controls import CommandPump, Controls
from rankpump._console.sink import Console
from rankpump._os import host
from rankpump._os.followed_file import held_identities
from rankpump._os.signal_server import serve_signals
from rankpump._os.signals import ENDING, FORWARDED, QUIT
from rankpump._pump.pump import Pump
from rankpump._util.ranges import name_ranks
from rankpump._util.waiting import Deadline

_SOONEST_RESCAN, _LATEST_RESCAN = 0.5, 5.0  # the longer no file has appeared, the less often the globs are tried
_OUR_LOGS = re.compile(r"rank-\d+\.stdout\.log(?:\.[-.\d]+)?|result\.json|\.rankpump-.*")

_Identity = tuple[int, int]


def follow(options: argparse.Namespace) -> int:
    for path in options.paths:
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"{path} is not a regular file, so it cannot be followed")
    console, sinks = output.sinks_for(options)
    pump = CommandPump(sinks, console, options.engine)
    controls, ending = pump.controls, pump.ending
    finder = Finder(options.paths, options.log_dir, options.json)

    def interrupt(number: int) -> None:
        if pump.first_signal:
            controls.drop_console_backlog()
        controls.hurry_after_signal(number)
        pump.end_for(number)

    def work() -> int:
        deadline, is_last = Deadline(0 if options.once else options.timeout), False
        rest = _SOONEST_RESCAN
        try:
            while not is_last:
                is_last = ending.is_set() or deadline.left() == 0
                paths = finder.new_paths()
                if paths and options.log_dir:
                    host.make_room(len(paths) * 2, may_raise_limit=True)
                for path in paths:
                    pump.follow(path, label=path)
                rest = _SOONEST_RESCAN if paths else min(rest * 1.25, _LATEST_RESCAN)
                ending.wait(deadline.left_within(rest))
            if not options.once:
                controls.hurry_after_timeout()
            controls.finish_files(ending.is_set)  # a signal, or a reader that leaves, ends the wait for big files
        finally:
            pump.close()
        status = _conclude(pump, controls, finder, options)
        return 128 + pump.first_signal if pump.first_signal else status

    # The signals that `run` passes on have no rank to go to here. They must not end it in the middle of its logs.
    return serve_signals(work, {**dict.fromkeys(FORWARDED, lambda _: None), **dict.fromkeys(ENDING + QUIT, interrupt)})


def _conclude(pump: Pump, controls: Controls, finder: "Finder", options: argparse.Namespace) -> int:
    """Says what is missing, and returns the exit status."""
    result = pump.snapshot()
    missing = [rank.label for rank in result if rank.stdout and rank.stdout.reason == "missing"] + finder.unmatched()
    words = [f"{path}: no such file" for path in missing]
    named = options.ranks if isinstance(options.ranks, list) else []
    if absent := [number for number in named if number not in result]:
        words.append(f"--ranks names {name_ranks(absent)}, but the number of files is {len(result)}")
    if controls.has_unexplained_loss(result):
        for sink, count in result.lost.items():
            words.append(f"{'the console' if isinstance(sink, Console) else sink} lost {count:,} bytes")
    has_failed = any(rank.stdout and rank.stdout.reason in ("gap", "error") for rank in result)
    return controls.say_last_words(words) or int(has_failed or bool(options.once and missing))


class Finder:
    def __init__(self, patterns: list[str], log_dir: str | None, json_log: str | None) -> None:
        self._globs = [text for text in patterns if glob.has_magic(text) and not os.path.exists(text)]
        self._plain = [text for text in patterns if text not in self._globs]
        self._log_dir = log_dir and os.path.realpath(log_dir)
        self._outputs: set[_Identity] = set()
        outputs: list[int | str] = [1, 2, json_log or ""]
        for own_output in outputs:
            with contextlib.suppress(OSError):
                status = os.stat(own_output)
                self._outputs.add((status.st_dev, status.st_ino))
        self._known: set[str] = set()
        self._matched: set[str] = set()
        self._stamps: dict[_Identity, tuple[int, int]] = {}  # size and time of the files at the last scan
        self._held: set[_Identity | None] = set()
        if own := next((path for path in self._plain if self._is_our_output(path)), None):
            raise ValueError(f"{own} is this command's own output, so following it would never end")

    def new_paths(self) -> list[str]:
        found, stamps, held = [], {}, held_identities()
        for path in self._candidates():
            is_renamed = False
            with contextlib.suppress(OSError):
                status = os.stat(path)
                if not stat.S_ISREG(status.st_mode):
                    continue
                identity, stamp = (status.st_dev, status.st_ino), (status.st_size, status.st_mtime_ns)
                # Its lines would show twice. The inode alone does not tell: a new file often gets a deleted one's.
                is_renamed = identity in stamps or identity in held or self._stamps.get(identity) == stamp
                is_renamed |= identity in self._held and status.st_size >= self._stamps.get(identity, (0,))[0] > 0
                stamps[identity] = stamp
            if (absolute := os.path.abspath(path)) not in self._known:
                self._known.add(absolute)
                if not is_renamed and not self._is_our_output(path):
                    found.append(path)
        self._stamps, self._held = stamps, held
        return found

    def unmatched(self) -> list[str]:
        return [pattern for pattern in self._globs if pattern not in self._matched]

    def _is_our_output(self, path: str) -> bool:
        folder, name = os.path.split(os.path.realpath(path))
        with contextlib.suppress(OSError):
            if ((status := os.stat(path)).st_dev, status.st_ino) in self._outputs:
                return True
        return folder == self._log_dir and bool(_OUR_LOGS.fullmatch(name))

    def _candidates(self) -> list[str]:
        paths = list(self._plain)
        for pattern in self._globs:
            # Brackets may be part of the name, as in a job array's 12[1].out.
            if matches := glob.glob(pattern, recursive=True) or glob.glob(glob.escape(pattern)):
                self._matched.add(pattern)
                paths += sorted(matches, key=_natural_order)
        return paths


def _natural_order(path: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path)]
