"""`LogDir`: a file of exact bytes for each stream, and the result beside them."""

import contextlib
import functools
import os
import re

from rankpump._engine.interface import Route
from rankpump._os import files
from rankpump._results import stored
from rankpump._results.result import Result
from rankpump._sinks.base import SPILL_LIMIT, Overflow, QueuedSink, Ranks, Texts
from rankpump._sinks.host import AttemptView, SinkQueue, StreamFacts
from rankpump._sinks.log_files import Log, LogFiles
from rankpump._sinks.template import Template

_ATTEMPT_FOLDER = re.compile(r"attempt-\d+")
_RESULT_FILE = re.compile(r"result(?:\.node-(\d+))?\.json")
_RESULT_TAG = 0  # stands for result.json in a failure; no stream has this tag


class LogDir(QueuedSink):
    """Appends each stream to a file in `path`, and writes result.json there. `name` is a template, like a prefix."""

    __module__ = "rankpump"
    _is_durable = True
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
        self._root = files.absolute("the log folder", path)
        self._name = Template("name", name, with_time=False)
        self._owners: dict[str, StreamFacts] = {}  # of this attempt's files, by path
        self._paths: dict[int, str] = {}  # by tag
        self._stored: dict[int, Result] = {}  # of the first attempt and the latest

    def __repr__(self) -> str:
        return f"LogDir({self._given!r})"

    def _folder(self, attempt: int) -> str:
        return os.path.join(self._root, f"attempt-{attempt}") if attempt else self._root

    def _open(self) -> None:
        # Only a real write shows whether the folder is writable, and that should be known before any rank starts.
        trial = self._scratch_path(self._root)
        try:
            os.close(files.open_to_append(trial))
            os.unlink(trial)
        except OSError as error:
            raise files.explain(error, "to the log folder", self._given) from None
        self._queue = self._host.open_queue(self._spec._replace(destination=f"{os.getpid()}:logs:{id(self)}"))
        self._files = LogFiles(self._queue, self._host.loop.warn)

    def _route(self, stream: StreamFacts) -> Route:
        folder, (name,) = self._folder(stream.rank.attempt), self._name.fill(stream)
        path = os.path.normpath(os.path.join(folder, name))
        if not path.startswith(os.path.join(folder, "")) or path == self._result_path(folder):
            raise ValueError(f"the log name {name!r} is not that of a file of its own inside {self._given!r}")
        owner = self._owners.setdefault(os.path.normcase(path), stream)
        if owner is not stream:
            raise ValueError(
                f"the {owner.name} of rank {owner.rank.number} and the {stream.name} of rank {stream.rank.number} "
                f"would share the log {name!r}: put {{rank}} and {{stream}} in the name"
            )
        self._paths[stream.key] = path
        try:
            descriptor = files.open_to_append(path)
        except OSError as error:
            raise files.explain(error, "the log", path) from None
        self._files.add(self._new_log(path, descriptor, stream))
        return Route(self._queue.number, stream.key, "exact", file=descriptor)

    def _new_log(self, path: str, descriptor: int, stream: StreamFacts) -> Log:
        loop, table, attempt = self._host.loop, self._host.table, self._host.table.attempt
        return Log(
            path,
            descriptor,
            is_open=lambda: table.is_open(stream.key) or stream.rank.number not in attempt.numbers,
            redirect=functools.partial(self._queue.replace_file, stream.key),
            bytes_given=lambda: loop.call(lambda: attempt.bytes_read(stream.rank.number, stream.name)),
        )

    def _log_path(self, stream: StreamFacts) -> str:
        return self._paths[stream.key]

    def _withdraw(self, stream: StreamFacts) -> None:
        if path := self._paths.pop(stream.key, None):
            del self._owners[os.path.normcase(path)]
            self._files.discard(path)

    def _attempt_replaced(self, earlier: AttemptView) -> None:
        self._owners.clear()
        if not self._queue.error:
            self._paths.clear()

    def _describe_failure(self, queue: SinkQueue) -> str:
        return f"{self._paths.get(queue.failed_tag or _RESULT_TAG, self._root)}: {super()._describe_failure(queue)}"

    def _closing(self) -> None:
        self._files.close()

    def _lost_in_files(self) -> int:
        return self._files.lost

    def _check_files(self, is_final: bool) -> None:
        if self._files.check(is_final):
            for attempt, result in list(self._stored.items()):  # they may have gone with the logs
                self._store(result, attempt)

    def _store(self, result: Result, attempt: int) -> None:
        if not self._stored:
            self._set_old_results_aside()
        kept = {number: earlier for number, earlier in self._stored.items() if not 0 < number < attempt}
        self._stored, folder = kept | {attempt: result}, self._folder(attempt)
        path, scratch = self._result_path(folder), self._scratch_path(folder)
        try:
            os.makedirs(folder, exist_ok=True)
            with open(scratch, "w", encoding="ascii") as file:
                file.write(stored.as_json(result))
            files.replace(scratch, path)
        except OSError as error:
            self._paths[_RESULT_TAG] = path
            self._queue.fail(error, _RESULT_TAG)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(scratch)

    def _set_old_results_aside(self) -> None:
        """An earlier run's would look like this run's: those of its restarts, and of nodes that this run lacks."""
        index, count = self._host.node or (0, 0)
        for folder in ["", *filter(_ATTEMPT_FOLDER.fullmatch, _names_in(self._root))] if index == 0 else []:
            for found in filter(None, map(_RESULT_FILE.fullmatch, _names_in(os.path.join(self._root, folder)))):
                is_replaced_soon = not folder and (int(found[1]) < count if found[1] else not count)
                if not is_replaced_soon:
                    with contextlib.suppress(OSError):
                        os.replace(path := os.path.join(self._root, folder, found[0]), f"{path}.old")

    def _result_path(self, folder: str) -> str:
        node = self._host.node
        return os.path.join(folder, "result.json" if node is None else f"result.node-{node[0]}.json")

    def _scratch_path(self, folder: str) -> str:
        # Random and not from the pid, because two hosts that share the folder may have the same pid.
        return os.path.join(folder, f".rankpump-{os.urandom(8).hex()}.tmp")


def _names_in(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return os.listdir(folder)
    return []
