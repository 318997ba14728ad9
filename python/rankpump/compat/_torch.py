"""In place of `torch.distributed.elastic.multiprocessing.tail_log.TailLog`."""

from __future__ import annotations

import locale
import logging
import os
from collections.abc import Callable, Mapping
from typing import IO

from rankpump._os.followed_file import READ_SIZE
from rankpump._pump.pump import Pump
from rankpump._sinks.callback import Callback
from rankpump._text.framer import Block, Framer

_MAX_LINE = 64 << 20


class _TailingPump(Pump):
    def __init__(self, interval: float, sink: Callback) -> None:
        super().__init__(sink)
        self._parts.follower.longest_rest = interval / 2  # halved, because a poll can come one round late


class TailLog:
    """Copies the lines of growing files to `dst`, each behind `[{name}{key}]:` or its own prefix.

    The files need not exist yet. Each is looked at about every `interval_sec` seconds, or sooner while it grows;
    with hundreds of files it can be less often. Each frame of a progress bar that it sees becomes a line.
    """

    __module__ = "rankpump.compat"

    def __init__(
        self,
        name: str,
        log_files: Mapping[int, str | os.PathLike[str]],
        dst: IO[str],
        log_line_prefixes: Mapping[int, str] | None = None,
        interval_sec: float = 0.1,
        log_line_filter: Callable[[str], bool] = lambda _: True,
    ) -> None:
        self._name, self._log_files, self._dst = name, log_files, dst
        self._prefixes, self._filter = log_line_prefixes or {}, log_line_filter
        self._interval = interval_sec
        self._pump: Pump | None = None
        self._copiers: list[_Copier] = []
        self._stopped = False

    def start(self) -> TailLog:
        """Begins to copy, in the background."""
        if self._pump or not self._log_files or not self._dst:
            return self
        headers = (self._prefixes.get(key, f"[{self._name}{key}]:") for key in self._log_files)
        self._copiers = [_Copier(header, self._dst, self._filter) for header in headers]
        self._pump = _TailingPump(
            self._interval, Callback(lambda chunk: self._copiers[chunk.rank].take(chunk.data), raw=True)
        )
        for path in self._log_files.values():
            self._pump.follow(path)
        return self

    def stop(self) -> None:
        """Reads the files to their ends. It leaves `dst` open."""
        pump, self._pump = self._pump, None
        if pump:
            pump.__exit__(None, None, None)
            for copier in self._copiers:
                copier.finish()
        self._stopped = True

    def stopped(self) -> bool:
        """Says whether `stop` has been called."""
        return self._stopped


class _Copier:
    """Copies one file's lines. A bar's frame has no ending until the next is drawn, so it is shown without one."""

    def __init__(self, header: str, destination: IO[str], wants: Callable[[str], bool]) -> None:
        self._header, self._destination, self._wants = header, destination, wants
        self._framer, self._encoding = Framer(_MAX_LINE), locale.getpreferredencoding(False)
        self._is_in_bar = False  # the last ending was a CR
        self._is_ending_owed = False  # by a frame that has been shown
        self._has_failed = False

    def take(self, data: bytes) -> None:
        is_all_there_is = len(data) < READ_SIZE  # otherwise the read may have cut a frame in two
        last_return, last_newline = data.rfind(b"\r"), data.rfind(b"\n")
        if last_return != last_newline:
            self._is_in_bar = last_return > last_newline
        if self._is_ending_owed and (data := data.lstrip(b"\r")):
            data, self._is_ending_owed = data.removeprefix(b"\n"), False
        self._show(self._framer.push(data))
        if self._is_in_bar and is_all_there_is and (frame := self._framer.finish()):
            self._is_ending_owed = True
            self._show(frame)

    def finish(self) -> None:
        self._show(self._framer.finish())

    def _show(self, blocks: list[Block]) -> None:
        for block, _ in blocks:
            for line in block.decode(self._encoding, "replace").split("\n"):
                try:
                    if self._wants(f"{line}\n"):
                        self._destination.write(f"{self._header}{line}\n")
                except Exception:
                    # One line must not silence the rest, nor a broken `dst` fill the log.
                    if not self._has_failed:
                        self._has_failed = True
                        logging.getLogger("rankpump").exception("cannot copy a line of %s", self._header)
