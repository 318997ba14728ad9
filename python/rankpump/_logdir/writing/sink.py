"""`LogDir`: a file of exact bytes for each stream, with a record of events, the times of reads and the result."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Sequence

from rankpump._engine.interface import INDEX_TAG, Mishap, Route
from rankpump._logdir import folder_format
from rankpump._logdir.folder_format import RECORDS, RESULT_FILE, RUN_FIELD, Fields
from rankpump._logdir.writing import claims, naming
from rankpump._logdir.writing.excerpts import Excerpts
from rankpump._logdir.writing.record import EventWriter
from rankpump._logdir.writing.recorder import EventRecorder, Trimmed
from rankpump._logdir.writing.results import ResultFiles, set_old_results_aside
from rankpump._logdir.writing.trimming import Trimmer
from rankpump._model.outcome import Tally
from rankpump._os import files
from rankpump._results.rank_result import RankResult
from rankpump._results.result import Result
from rankpump._sinks.base import SMALLEST_LOG_LIMIT, SPILL_LIMIT, Overflow, QueuedSink
from rankpump._sinks.log_files import Log, LogFiles
from rankpump._sinks.queue import SinkQueue
from rankpump._sinks.selection import Ranks, Streams
from rankpump._sinks.template import Template
from rankpump._state.attempt import Attempt
from rankpump._state.facts import RankFacts, StreamFacts
from rankpump._util import checks
from rankpump._util.clock import unix_time
from rankpump._util.waiting import Steps, Until


class LogDir(QueuedSink):
    """Appends each stream's exact bytes to a file of its own, and records times and exits for `open_logs`.

    Args:
        path: The folder. `{run}` in it becomes the run's id.
        name: A template for the files' names, with the fields of a console's prefix except {time}. No two streams may
            get the same name.
        max_bytes: A size such as "500M". Each stream then keeps only its start and its newest output.
    """

    __module__ = "rankpump"
    _is_durable = True
    _files_per_stream = 1

    def __init__(
        self,
        path: str | os.PathLike[str],
        name: str = "rank-{rank}.{stream}.log",
        *,
        ranks: Ranks = None,
        streams: Streams = None,
        overflow: Overflow = "spill",
        spill_limit: int = SPILL_LIMIT,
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
        self._unopened: dict[int, StreamFacts] = {}  # by tag: the streams for whose logs there was no room
        self._refused: Counter[int] = Counter()  # by tag, the bytes in a log's gaps
        self._has_sequel = False  # another attempt is to follow the one whose result is being stored
        self._forgotten_until = 0  # the queue's position after the last output of any rank that has been forgotten
        self._is_closing = False

    def __repr__(self) -> str:
        return f"LogDir({self._given!r})"

    def _may_have_earlier_run(self) -> bool:
        return os.path.exists(naming.latest_folder(self._template))

    def _open(self) -> None:
        """From now on the folder reads as this run's, whatever fails later."""
        try:
            place = claims.take_place(self._template, node := self._host.node)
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

    def _begin(self, place: claims.RunPlace) -> None:
        node, self._run, self._root, self._sign = self._host.node, place.run, place.root, place.sign
        self._node, self._start, self._is_closing = node and node.number, int(unix_time()), False
        self._must_tell_of_subfolder = place.is_subfolder
        self._index = folder_format.index_path(self._root, self._run, self._node)
        files.append(self._index, b"")
        spec = self._spec._replace(on_mishap=self._on_mishap)
        if self._limit:
            self._trimmer = Trimmer(self._limit, self._run, self._index, self._start)
            self._queue = self._trimmer.queue = self._host.open_queue(spec._replace(consumer=self._trimmer))
            self._files = self._trimmer.files = LogFiles(self._queue, self._host.loop.warn)
        else:
            self._queue = self._host.open_queue(spec._replace(destination=f"{os.getpid()}:logs:{id(self)}"))
            self._files = LogFiles(self._queue, self._host.loop.warn)
            self._queue.keep_index(self._index, self._start)
        record = folder_format.events_path(self._root, self._run, self._node)
        self._events = EventWriter(record, self._sign, self._host.open_queue, self._files.warn_of_refusal)
        self._excerpts, nodes = Excerpts(self._selects_stream, self._limit), node.total if node else 1
        self._recorder = EventRecorder(self._events, self._excerpts, self._run, nodes, self._start, self._limit)
        self._results = ResultFiles(self._root, self._node, self._encode_result)
        self._events.flush()  # first, so that a reader finds the run that the result names
        empty = Result(timed_out=False, complete=False, lost={}, _ranks={}, _tally=Tally())
        self._results.set(empty._while_running(), 0, has_sequel=False)
        self._results.write()

    def _before_adding(self) -> None:
        self._tell_of_subfolder()

    def _tell_of_subfolder(self) -> None:
        """Not as it opens, since the pump's owner has yet to say where warnings go."""
        if self._must_tell_of_subfolder:
            self._must_tell_of_subfolder = False
            subfolder = folder_format.concurrent_path(self._given, self._run)
            self._host.loop.warn(f"another run is using {self._given}, so this one writes to {subfolder}")

    def _route(self, stream: StreamFacts) -> Route:
        attempt, (name,) = stream.rank.attempt, self._name.fill(stream)
        self._recorder.stream_opening(attempt)
        folder = folder_format.attempt_folder(self._root, attempt)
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
        self._paths[stream.key] = path
        if not self._queue.has_reached(self._forgotten_until):  # this rank may go on where a forgotten one ended
            self._host.loop.run(self._until_written(self._forgotten_until))
        descriptor = self._open_log(path, stream)
        if self._trimmer:
            self._offsets[stream.key] = self._trimmer.admit(stream, path, descriptor)
            return Route(self._queue.number, stream.key, "exact")
        if descriptor is None:
            self._offsets[stream.key], self._unopened[stream.key] = 0, stream
            descriptor = os.open(os.devnull, os.O_RDONLY)  # it refuses all writes, so the engine counts the gap
        else:
            self._offsets[stream.key] = self._watch(path, descriptor, stream)
        return Route(self._queue.number, stream.key, "exact", file=descriptor)

    def _open_log(self, path: str, stream: StreamFacts) -> int | None:
        """None if there is no room for a new file. That must not cost a job its restart."""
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

    def _until_written(self, position: int) -> Steps[None]:
        yield Until(lambda: self._queue.has_reached(position))

    def _watch(self, path: str, descriptor: int, stream: StreamFacts) -> int:
        """Has the log made again if it goes. Returns the offset at which the stream begins in it."""
        loop, attempt, tag = self._host.loop, self._host.table.attempt, stream.key

        def redirect(new_descriptor: int) -> None:
            files.seek(new_descriptor, offset)  # the engine may have written nothing yet, and so not know the offset
            self._queue.replace_file(tag, new_descriptor)

        def bytes_written() -> int:
            return loop.call(lambda: attempt.bytes_read(stream.rank.number, stream.name) - self._refused[tag])

        log = Log(path, descriptor, lambda: self._is_open(tag), redirect, bytes_written)
        if offset := log.opened.st_size:
            files.seek(descriptor, offset)
        self._files.add(log)
        return offset

    def _is_open(self, tag: int) -> bool:
        return tag in self._offsets or self._host.table.is_open(tag)

    def _on_mishap(self, mishap: Mishap) -> None:
        _, tag, offset, number, error = mishap
        if not error:
            self._events.add("emptied", {"number": tag, "offset": offset, "position": number})
            return
        self._files.warn_of_refusal(self._path_of(tag), error)
        if number:
            self._refused[tag] += number
            self._recorder.write_refused(
                tag,
                offset,
                number,
                "there was no room for it" if tag in self._unopened else error.strerror or str(error),
            )

    def _path_of(self, tag: int | None) -> str:
        return self._index if tag == INDEX_TAG else self._paths.get(tag or 0, self._root)

    def _log_path(self, stream: StreamFacts) -> str:
        return folder_format.describe_log(self._paths[stream.key], bool(self._limit))

    def _withdraw(self, stream: StreamFacts) -> None:
        if path := self._paths.pop(stream.key, None):
            del self._owners[os.path.normcase(path)]
            self._offsets.pop(stream.key, None)
            self._files.discard(path)
            if self._trimmer:
                self._trimmer.withdraw(stream.key)

    def _added(self, rank: RankFacts, streams: Sequence[StreamFacts]) -> None:
        logs: list[Fields] = [
            {"stream": name, "number": key, "path": self._relative(self._paths[key]), "offset": self._offsets.pop(key)}
            for key, name, _ in streams
            if key in self._offsets
        ]
        self._excerpts.leaves_streams_out |= len(logs) < len(streams)
        self._recorder.rank_added(rank, logs)

    def _ended(self, rank: RankFacts, result: Callable[[], RankResult]) -> None:
        self._recorder.rank_ended(rank.attempt, result(), self._trimmed(rank.attempt))

    def _forgotten(self, rank: RankFacts, streams: Sequence[StreamFacts], result: Callable[[], RankResult]) -> None:
        trimmed, keys = self._trimmed(rank.attempt), [(rank.number, stream.name) for stream in streams]
        self._recorder.rank_forgotten(rank.attempt, result(), {key: trimmed.get(key, 0) for key in keys})
        self._forgotten_until = self._queue.mark()
        for path in filter(None, (self._paths.pop(stream.key, None) for stream in streams)):
            del self._owners[os.path.normcase(path)]
            self._files.discard(path)

    def _result_taken(self, result: Result, attempt: int) -> None:
        table = self._host.table
        self._has_sequel = not self._is_closing and (table.expects_ranks or attempt < table.attempt.number)
        if result.returncode is not None or self._is_closing:
            self._recorder.result_known(attempt, result, self._trimmed(attempt))

    def _note(self, name: str, fields: dict[str, object]) -> None:
        self._recorder.noted(name, fields)

    def _attempt_replaced(self, earlier: Attempt) -> None:
        self._owners.clear()
        self._paths = {tag: path for tag, path in self._paths.items() if tag == self._queue.failed_tag}

    def _describe_failure(self, queue: SinkQueue) -> str:
        path = getattr(queue.error, "filename", None) or self._path_of(queue.failed_tag)
        return f"{path}: {super()._describe_failure(queue)}"

    def _closing(self) -> None:
        self._is_closing = True
        self._files.close()

    def _lost_in_files(self) -> int:
        return self._files.lost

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

    def _store(self, result: Result, attempt: int, is_final: bool) -> None:
        self._results.set(result, attempt, is_final and self._has_sequel)
        of_results = self._try_to(self._results.write)
        if is_last := is_final and self._is_closing:
            self._events.add("end", {})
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

    def _encode_result(self, result: Result, attempt: int) -> str:
        fields = folder_format.result_fields(result, self._run, attempt, self._trimmed(attempt))
        return folder_format.encode_result(self._excerpts.result(fields, result))

    def _trimmed(self, attempt: int) -> Trimmed:
        return self._trimmer.trimmed[attempt] if self._trimmer else {}

    def _relative(self, path: str) -> str:
        return path[len(os.path.join(self._root, "")) :].replace(os.sep, "/")
