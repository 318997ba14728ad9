"""`LogDir`: a file of exact bytes for each stream, and the result beside them."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

from rankpump._engine.interface import Route
from rankpump._os import log_files
from rankpump._sinks.base import SPILL_LIMIT, Overflow, QueuedSink, Ranks, Texts
from rankpump._sinks.queue import SinkQueue
from rankpump._sinks.template import Template
from rankpump._util.locks import Lock

if TYPE_CHECKING:
    from rankpump._pump.core import Core
    from rankpump._pump.table import Stream
    from rankpump._results.rank_result import Receipt
    from rankpump._results.result import Result

_FORMAT = 1
_RESULT_TAG = 0  # no stream has it


class LogDir(QueuedSink):
    """Appends each stream to a file in `path`, and writes result.json there. `name` is a template, like a prefix."""

    __module__ = "rankpump"
    _stores_result = _is_durable = True
    _files_per_stream = 1

    def __init__(
        self,
        path: str | os.PathLike[str],
        name: str = "rank-{rank}.{stream}.log",
        *,
        ranks: Ranks = None,
        streams: Texts = None,
        overflow: Overflow = "spill",
        spill_limit: int = SPILL_LIMIT,
    ) -> None:
        super().__init__(ranks, streams, overflow, spill_limit)
        self._given = os.fspath(path)
        self._root = log_files.absolute("the log folder", path)
        self._name = Template("name", name, with_time=False)
        self._lock = Lock()
        self._owners: dict[str, Stream] = {}  # of this attempt's files, by path
        self._paths: dict[int, str] = {}  # by tag

    def __repr__(self) -> str:
        return f"LogDir({self._given!r})"

    def _folder(self, attempt: int) -> str:
        return os.path.join(self._root, f"attempt-{attempt}") if attempt else self._root

    def _open(self, core: Core) -> None:
        # Only a real write tells, and it should tell before any rank starts.
        trial = self._scratch_path(self._root)
        try:
            os.close(log_files.open_to_append(trial))
            os.unlink(trial)
        except OSError as error:
            raise log_files.explain(error, "to the log folder", self._given) from None
        self._outlet = SinkQueue(core, self, destination=f"{os.getpid()}:logs:{id(self)}")

    def _route(self, stream: Stream) -> Route:
        folder, (name,) = self._folder(stream.member.attempt.number), self._name.fill(stream.member, stream.name)
        path = os.path.normpath(os.path.join(folder, name))
        if not path.startswith(os.path.join(folder, "")) or path == self._result_path(folder):
            raise ValueError(f"the log name {name!r} is not that of a file of its own inside {self._given!r}")
        owner = self._owners.setdefault(os.path.normcase(path), stream)
        if owner is not stream:
            raise ValueError(
                f"the {owner.name} of rank {owner.member.number} and the {stream.name} of rank {stream.member.number} "
                f"would share the log {name!r}: put {{rank}} and {{stream}} in the name"
            )
        self._paths[stream.key] = stream.log = path
        try:
            return Route(self._outlet.queue, stream.key, "exact", file=log_files.open_to_append(path))
        except OSError as error:
            raise log_files.explain(error, "the log", path) from None

    def _withdraw(self, stream: Stream) -> None:
        if path := self._paths.pop(stream.key, None):
            del self._owners[os.path.normcase(path)]

    def _begin_attempt(self) -> None:
        self._owners.clear()
        if not self._outlet.error:
            self._paths.clear()

    def _describe_failure(self, outlet: SinkQueue) -> str:
        return f"{self._paths.get(outlet.failed_tag or _RESULT_TAG, self._root)}: {super()._describe_failure(outlet)}"

    def _store(self, result: Result, attempt: int) -> None:
        import json

        folder = self._folder(attempt)
        path, scratch = self._result_path(folder), self._scratch_path(folder)
        with self._lock:
            try:
                os.makedirs(folder, exist_ok=True)
                with open(scratch, "w", encoding="ascii") as file:
                    file.write(json.dumps(_document(result)) + "\n")
                os.replace(scratch, path)
            except OSError as error:
                self._paths[_RESULT_TAG] = path
                self._outlet.fail(error, _RESULT_TAG)
            finally:
                with contextlib.suppress(OSError):
                    os.unlink(scratch)

    def _result_path(self, folder: str) -> str:
        node = self._core and self._core.node
        return os.path.join(folder, "result.json" if node is None else f"result.node-{node}.json")

    def _scratch_path(self, folder: str) -> str:
        # Random, because hosts that share the folder do not share their pids.
        return os.path.join(folder, f".rankpump-{os.urandom(8).hex()}.tmp")


def _document(result: Result) -> dict[str, object]:
    def without_tail(receipt: Receipt | None) -> dict[str, object] | None:
        return {name: value for name, value in receipt._public().items() if name != "tail"} if receipt else None

    lost: dict[str, int] = {}
    for sink, count in result.lost.items():
        lost[repr(sink)] = lost.get(repr(sink), 0) + count
    ranks = [{**r._public(), "stdout": without_tail(r.stdout), "stderr": without_tail(r.stderr)} for r in result]
    return {"format": _FORMAT, **result._public(), "lost": lost, "ranks": ranks}
