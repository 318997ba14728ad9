"""In place of `torch.distributed.elastic.multiprocessing.tail_log.TailLog`."""

from __future__ import annotations

import locale
import logging
import os
from collections.abc import Callable, Mapping
from typing import IO

from rankpump._pump.pump import Pump
from rankpump._sinks.callback import Callback
from rankpump._sinks.line import Line

_MAX_LINE = 64 << 20


class TailLog:
    """Copies the lines of growing files to `dst`, each behind `[{name}{key}]:` or its own prefix.

    The files need not exist yet. `interval_sec` is accepted and not used: files are looked at every 50 ms, or less
    often when there are hundreds.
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
        self._pump: Pump | None = None
        self._stopped = False

    def start(self) -> TailLog:
        if self._pump or not self._log_files or not self._dst:
            return self
        files = dict(self._log_files)
        headers = [self._prefixes.get(key, f"[{self._name}{key}]:") for key in files]

        failed: set[int] = set()

        def show(line: Line) -> None:
            text = line.text + "\n"
            try:
                if self._filter(text):
                    self._dst.write(headers[line.rank] + text)
            except Exception:
                # One line must not silence the rest, nor a broken `dst` fill the log.
                if line.rank not in failed:
                    failed.add(line.rank)
                    logging.getLogger("rankpump").exception("cannot copy a line of %s", headers[line.rank])

        self._pump = Pump(Callback(show, encoding=locale.getpreferredencoding(False)), max_line=_MAX_LINE)
        for path in files.values():
            self._pump.follow(path)
        return self

    def stop(self) -> None:
        """Reads the files to their ends. It leaves `dst` open."""
        pump, self._pump = self._pump, None
        if pump:
            pump.__exit__(None, None, None)
        self._stopped = True

    def stopped(self) -> bool:
        return self._stopped
