"""`LogDir`: a file of exact bytes for each stream, with a record of events, the times of reads and the result."""

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Callable
from typing import get_args

from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._engine.interface import INDEX_TAG, Mishap, Route
from rankpump._logdir.format import paths
from rankpump._logdir.format.events import LogEmptied, LogEntry, RunEnded
from rankpump._logdir.format.paths import RECORDS, RESULT_FILE, RUN_FIELD
from rankpump._logdir.format.ranks import Trimmed
from rankpump._logdir.format.result_file import encode_result, store_result
from rankpump._logdir.writing import claims, naming
from rankpump._logdir.writing.event_writer import EventWriter
from rankpump._logdir.writing.excerpts import Excerpts
from rankpump._logdir.writing.recorder import EventRecorder
from rankpump._logdir.writing.results import ResultFiles, set_old_results_aside
from rankpump._logdir.writing.trimming import Trimmer
from rankpump._model.events import PumpEvent
from rankpump._model.outcome import JobEvidence
from rankpump._os import files
from rankpump._sinks.base import (
    SMALLEST_LOG_LIMIT,
    SPILL_LIMIT,
    AddingRanks,
    FileWork,
    FolderWanted,
    Outlet,
    Overflow,
    QueuedSink,
    ResultTaken,
    Size,
)
from rankpump._sinks.log_files import Log, LogFiles
from rankpump._sinks.queue import QueueSpec, describe_error
from rankpump._sinks.selection import Ranks, Streams
from rankpump._sinks.template import Template
from rankpump._state.pump_loop import Drained
from rankpump._state.rank_state import RankState, StreamFacts, StreamState
from rankpump._state.table import AttemptReplaced, RankAdded, RankEnded, RankForgotten
from rankpump._util import checks
from rankpump._util.clock import unix_time


class LogDir(QueuedSink):
    """Appends each stream's exact bytes to a file of its own, and records times and exits for `open_logs`.

    Args:
        path: The folder. `{run}` in it becomes the run's id.
        name: A template for the files' names, with the fields of a console's prefix except {time}. No two streams may
            get the same name.
        max_bytes: A size such as "500M". Each stream then keeps only its start and its newest output.
    """

    __module__ = "rankpump"

    def __init__(
        self,
        path: str | os.PathLike[str],
        name: str = "rank-{rank}.{stream}.log",
        *,
        ranks: Ranks = None,
        streams: Streams = None,
        overflow: Overflow = "spill",
        spill_limit: Size = SPILL_LIMIT,
        max_bytes: int | str | None = None,
    ) -> None:
        super().__init__(ranks, streams, overflow, spill_limit)
        self._given = os.fspath(path)
        self._template = files.absolute("the log folder", path)
        self._name = Template("name", name, with_time=False)
        self._limit = None if max_bytes is None else checks.size("max_bytes", max_bytes, SMALLEST_LOG_LIMIT)
        self._trimmer: Trimmer | None = None  # it writes the logs if they have a limit, and otherwise the engine does
        self._owners: dict[str, StreamFacts] = {}  # of this attempt's files, by path
        self._paths: dict[int, str] = {}  # by tag
        self._offsets: dict[int, int] = {}  # by tag, until its rank is added: the log's size before this run
        self._unopened: dict[int, StreamState] = {}  # by tag: the streams for whose logs there was no room
        self._refused: Counter[int] = Counter()  # by tag, the bytes in a log's gaps
        self._will_restart = False  # another attempt is to follow the one whose result is being stored
        self._forgotten_until = 0  # the queue's position after the last output of any rank that has been forgotten
        self._is_closing = False

    def __repr__(self) -> str:
        return f"LogDir({self._given!r})"

    def _open(self) -> Outlet:
        """Takes the folder. From now on it reads as this run's, whatever fails later."""
        try:
            place = claims.take_place(self._template, node := self._pump.node)
            try:
                self._begin(place)
            except BaseException:
                place.sign.remove()
                raise
            finally:
                if place.is_first:
                    set_old_results_aside(place.root, place.run, range(node.total if node else 0))
        except OSError as error:
            raise files.explain(error, "to the log folder", self._given) from None
        if RUN_FIELD in self._template:
            naming.link_latest(self._template, self._run)
        events = self._pump.events
        for kind in get_args(PumpEvent):
            events.subscribe(kind, self._recorder.add)
        events.subscribe(AddingRanks, lambda _: self._tell_of_subfolder())
        events.subscribe(RankAdded, lambda event: self._on_added(event.rank))
        events.subscribe(RankEnded, lambda event: self._on_ended(event.rank))
        events.subscribe(RankForgotten, lambda event: self._on_forgotten(event.rank))
        events.subscribe(AttemptReplaced, self._on_replaced)
        events.subscribe(ResultTaken, self._on_result)
        events.subscribe(FolderWanted, lambda question: question.answers.append((self._root, self._run)))
        events.subscribe(Drained, self._on_drained)
        work = FileWork(self._check_files, lambda: self._files.lost, self._store)
        return Outlet(self._choice, self._route, self._withdraw, False, work, files_per_stream=1, routes_at_once=False)

    def _begin(self, place: claims.RunPlace) -> None:
        node, self._run, self._root, self._sign = self._pump.node, place.run, place.root, place.sign
        self._node, self._start, self._is_closing = node and node.number, int(unix_time()), False
        self._must_tell_of_subfolder = place.is_subfolder
        self._index = paths.index_path(self._root, self._run, self._node)
        files.append(self._index, b"")
        spec = self._spec._replace(on_mishap=self._on_mishap, describe_error=self._describe_error)
        if self._limit:
            self._trimmer = Trimmer(self._limit, self._run, self._index, self._start)
            self._queue = self._trimmer.queue = self._pump.open_queue(spec._replace(consumer=self._trimmer))
            self._files = self._trimmer.files = LogFiles(self._queue, self._pump.loop.warn)
        else:
            self._queue = self._pump.open_queue(spec._replace(destination=f"{os.getpid()}:logs:{id(self)}"))
            self._files = LogFiles(self._queue, self._pump.loop.warn)
            self._queue.keep_index(self._index, self._start)
        record = paths.events_path(self._root, self._run, self._node)
        self._events = EventWriter(record, self._sign, self._files.warn_of_refusal)
        self._events.queue = self._pump.open_queue(
            QueueSpec("block", 0, consumer=self._events, describe_error=self._describe_error)
        )
        self._excerpts, nodes = Excerpts(self._choice, self._limit), node.total if node else 1
        self._recorder = EventRecorder(self._events, self._excerpts, self._run, nodes, self._start, self._limit)
        self._results = ResultFiles(self._root, self._node, self._encode_result)
        self._events.flush()  # first, so that a reader finds the run that the result names
        self._results.set(Diagnosis(JobEvidence().while_running()), 0, will_restart=False)
        self._results.write()

    def _tell_of_subfolder(self) -> None:
        """Warns once that the run writes to a subfolder. At the opening, nobody has said where warnings go yet."""
        if self._must_tell_of_subfolder:
            self._must_tell_of_subfolder = False
            subfolder = paths.concurrent_path(self._given, self._run)
            self._pump.loop.warn(f"another run is using {self._given}, so this one writes to {subfolder}")

    def _route(self, state: StreamState) -> Route:
        stream = state.facts
        attempt, (name,) = stream.rank.attempt, self._name.fill(stream)
        self._recorder.stream_opening(attempt)
        folder = paths.attempt_folder(self._root, attempt)
        path = os.path.normpath(os.path.join(folder, name))
        is_ours = RESULT_FILE.fullmatch(os.path.basename(path)) or RECORDS in name.split("/")
        if is_ours or not path.startswith(os.path.join(folder, "")):
            raise ValueError(f"the log name {name!r} is not that of a file of its own inside {self._given!r}")
        owner = self._owners.setdefault(os.path.normcase(path), stream)
        if owner is not stream:
            raise ValueError(
                f"the {owner.name} of rank {owner.rank.number} and the {stream.name} of rank {stream.rank.number} "
                f"would share the log {name!r}: put {{rank}} and {{stream}} in the name"
            )
        self._paths[stream.key], state.log = path, paths.describe_log(path, bool(self._limit))
        if not self._queue.has_reached(self._forgotten_until):  # this rank may go on where a forgotten one ended
            self._pump.loop.wait_until(functools.partial(self._queue.has_reached, self._forgotten_until))
        descriptor = self._open_log(path, stream)
        if self._trimmer:
            self._offsets[stream.key] = self._trimmer.admit(stream, path, descriptor)
            return Route(self._queue.number, stream.key, "exact")
        if descriptor is None:
            self._offsets[stream.key], self._unopened[stream.key] = 0, state
            descriptor = os.open(os.devnull, os.O_RDONLY)  # it refuses all writes, so the engine counts the gap
        else:
            self._offsets[stream.key] = self._watch(path, descriptor, state)
        return Route(self._queue.number, stream.key, "exact", file=descriptor)

    def _open_log(self, path: str, stream: StreamFacts) -> int | None:
        """Opens a log. It gives None if there is no room for a new file, which must not cost a job its restart."""
        try:
            return files.open_to_append(path)
        except OSError as error:
            if not files.is_out_of_room(error):
                raise files.explain(error, "the log", path) from None
            self._queue.error = self._queue.error or OSError(error.errno, error.strerror, path)
            self._files.warn_of_refusal(path, error)
            return None

    def _open_late_logs(self) -> None:
        for tag, stream in list(self._unopened.items()):
            with contextlib.suppress(OSError):
                if tag in self._offsets:  # the engine may not have its stand-in yet
                    continue
                if self._is_open(tag) and (path := self._paths.get(tag)):
                    self._watch(path, descriptor := files.open_to_append(path), stream)
                    self._queue.replace_file(tag, descriptor)
                self._unopened.pop(tag, None)

    def _watch(self, path: str, descriptor: int, stream: StreamState) -> int:
        """Arranges for the log to be made again if it is deleted. Returns the stream's first offset in it."""
        tag = stream.facts.key

        def redirect(new_descriptor: int) -> None:
            files.seek(new_descriptor, offset)  # the engine may have written nothing yet, and so not know the offset
            self._queue.replace_file(tag, new_descriptor)

        def bytes_written() -> int:
            return self._pump.loop.call(lambda: stream.inspect(0)[0] - self._refused[tag])

        log = Log(path, descriptor, lambda: self._is_open(tag), redirect, bytes_written)
        if offset := log.opened.st_size:
            files.seek(descriptor, offset)
        self._files.add(log)
        return offset

    def _is_open(self, tag: int) -> bool:
        return tag in self._offsets or tag in self._pump.table.open_streams

    def _on_mishap(self, mishap: Mishap) -> None:
        _, tag, offset, number, error = mishap
        if not error:
            self._events.add(LogEmptied(tag, offset, number), is_urgent=True)
            return
        self._files.warn_of_refusal(self._path_of(tag), error)
        if number:
            self._refused[tag] += number
            cause = "there was no room for it" if tag in self._unopened else error.strerror or str(error)
            self._recorder.write_refused(tag, offset, number, cause)

    def _path_of(self, tag: int | None) -> str:
        return self._index if tag == INDEX_TAG else self._paths.get(tag or 0, self._root)

    def _withdraw(self, stream: StreamFacts) -> None:
        if path := self._paths.pop(stream.key, None):
            del self._owners[os.path.normcase(path)]
            self._offsets.pop(stream.key, None)
            self._files.discard(path)
            if self._trimmer:
                self._trimmer.withdraw(stream.key)

    def _on_added(self, rank: RankState) -> None:
        logs = [
            LogEntry(name, key, self._relative(self._paths[key]), self._offsets.pop(key))
            for key, name, _ in rank.stream_facts()
            if key in self._offsets
        ]
        self._excerpts.leaves_streams_out |= len(logs) < len(rank.streams)
        self._excerpts.note_variables(rank.variables)
        self._recorder.rank_added(rank.facts(), logs, self._pump.table.attempt.planned_size)

    def _on_ended(self, rank: RankState) -> None:
        self._recorder.rank_ended(rank.attempt, rank.evidence(), self._trimmed(rank.attempt))

    def _on_forgotten(self, rank: RankState) -> None:
        self._recorder.rank_forgotten(rank.attempt, rank.evidence(), self._trimmed(rank.attempt))
        self._forgotten_until = self._queue.mark()
        for path in filter(None, (self._paths.pop(stream.key, None) for stream in rank.stream_facts())):
            del self._owners[os.path.normcase(path)]
            self._files.discard(path)

    def _on_result(self, event: ResultTaken) -> None:
        table = self._pump.table
        self._will_restart = not self._is_closing and (table.expects_ranks or event.attempt < table.attempt.number)
        if event.diagnosis.returncode is not None or self._is_closing:
            self._recorder.result_known(event.attempt, event.diagnosis, self._trimmed(event.attempt))

    def _on_replaced(self, event: AttemptReplaced) -> None:
        self._owners.clear()
        self._paths = {tag: path for tag, path in self._paths.items() if tag == self._queue.failed_tag}

    def _on_drained(self, event: Drained) -> None:
        self._is_closing = True
        self._files.close()

    def _describe_error(self, error: BaseException) -> str:
        return f"{getattr(error, 'filename', None) or self._path_of(self._queue.failed_tag)}: {describe_error(error)}"

    def _check_files(self, is_final: bool) -> None:
        self._tell_of_subfolder()
        with self._trimmer.lock if self._trimmer else contextlib.nullcontext():
            have_logs_gone = self._files.check(is_final)
        self._open_late_logs()
        with contextlib.suppress(OSError):
            if not (self._trimmer or self._queue.has_dropped_all or os.path.exists(self._index)):
                files.append(self._index, b"")
                self._queue.keep_index(self._index, self._start)
        if self._events.is_missing():
            self._try_to(self._events.flush)
        if have_logs_gone:
            self._results.note_deletion()
        self._try_to(self._results.write)

    def _store(self, diagnosis: Diagnosis, attempt: int, is_final: bool) -> None:
        self._results.set(diagnosis, attempt, is_final and self._will_restart)
        of_results = self._try_to(self._results.write)
        if is_last := is_final and self._is_closing:
            self._events.add(RunEnded())
        # These wait in memory and lose nothing, so the sink has failed only for as long as they are not on the disk.
        self._events.queue.error = self._try_to(self._events.flush) or of_results
        if is_last:
            self._sign.remove()

    def _try_to(self, write: Callable[[], None]) -> OSError | None:
        try:
            write()
        except OSError as error:
            self._files.warn_of_refusal(error.filename or self._root, error)
            return error
        return None

    def _encode_result(self, diagnosis: Diagnosis, attempt: int) -> str:
        stored = store_result(diagnosis, self._run, attempt, self._trimmed(attempt))
        return encode_result(self._excerpts.result(stored, diagnosis))

    def _trimmed(self, attempt: int) -> Trimmed:
        return self._trimmer.trimmed[attempt] if self._trimmer else {}

    def _relative(self, path: str) -> str:
        return path[len(os.path.join(self._root, "")) :].replace(os.sep, "/")


def may_have_earlier_run(sink: LogDir) -> bool:
    return os.path.exists(naming.latest_folder(sink._template))  # noqa: SLF001
