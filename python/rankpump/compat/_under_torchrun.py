"""A pump for ranks that torchrun starts. All that torchrun takes from us is a path for each stream to write to."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping

from rankpump._console.channel import Channel
from rankpump._console.sink import Console
from rankpump._logdir.writing.sink import LogDir
from rankpump._model.node import node_by_master
from rankpump._model.rank import Rank
from rankpump._model.sink import Sink
from rankpump._os import host
from rankpump._os.descriptors import make_named_pipe, shut_write_ends
from rankpump._otherlogs.summaries import Summaries, SummaryReader
from rankpump._pump.parts import PumpParts
from rankpump._sinks.base import AddingRanks
from rankpump._state.rank_state import STREAMS, StreamFacts
from rankpump._util.waiting import NEVER, Steps, Until, UntilRead

_LONGEST_ERROR = 8000


class LocalConsole(Console):
    """A console that chooses streams by local rank, as torchrun does. Global numbers can change at a restart."""

    def __init__(self, shows: Callable[[int, str], bool]) -> None:
        super().__init__()
        self._shows = shows

    def _channel_for(self, stream: StreamFacts) -> Channel | None:
        return super()._channel_for(stream) if self._shows(stream.rank.local_rank, stream.name) else None


class TorchrunPump:
    """Reads torchrun's ranks. It learns exit codes only from the summary of a torchrun that fails."""

    def __init__(self, console: Console, log_dir: str | None, env: Mapping[str, str]) -> None:
        """`env` is that of any of this node's ranks."""
        total, master = int(env["GROUP_WORLD_SIZE"]), (env["MASTER_ADDR"], env["MASTER_PORT"])
        node = node_by_master(int(env["GROUP_RANK"]), total, *master) if total > 1 else None
        sinks: list[Sink] = [console, LogDir(log_dir)] if log_dir else [console]
        self._parts = PumpParts(sinks, None, stage="filling", node=node)
        self._root = self._folder = tempfile.mkdtemp(prefix="rankpump-")
        self._ranks: list[Rank] = []
        self._pipes: set[tuple[int, int]] = set()  # the device and inode of each
        self._write_ends: list[int] = []  # ours, which keep EOF away until torchrun has opened its own

    def path(self, local_rank: int, name: str) -> str:
        """Gives the path of a stream's named pipe in the present attempt, or of another file of that rank's."""
        return os.path.join(self._folder, f"{local_rank}.{name}")

    def begin_attempt(self, envs: Mapping[int, Mapping[str, str]]) -> None:
        """`envs` is by local rank. torchrun has ended the ranks of any earlier attempt."""
        parts = self._parts
        if self._ranks:
            self._end_ranks()
            parts.loop.run(self._replace_attempt())
        self._folder = tempfile.mkdtemp(dir=self._root)
        parts.starter.call(lambda: parts.loop.publish(AddingRanks()))
        for local_rank, env in envs.items():
            self._add(int(env["RANK"]), local_rank)

    def close(self) -> None:
        """Reads the last output and closes, at the interpreter's exit."""
        parts = self._parts
        if parts.loop.is_forked:
            return
        try:
            error = getattr(sys, "last_value", None)  # what torchrun has just printed a traceback for
            self._end_ranks()
            parts.loop.run(parts.waiters.until_done(parts.table.attempt, NEVER))
            if error:
                parts.loop.call(lambda: self._record_failure(error))
        finally:
            parts.leaver.close(...)
            shutil.rmtree(self._root, ignore_errors=True)
        if (diagnosis := parts.diagnosis()).job.tally.failed:
            print(f"rankpump: {diagnosis.report()}", file=sys.stderr)
        if failure := parts.sinks.error(parts.snapshot()):
            print(f"rankpump: {failure}", file=sys.stderr)

    def _record_failure(self, error: BaseException) -> None:
        """Gives the ranks the exit codes in torchrun's summary. It runs on the loop, when all output has been read."""
        table, said = self._parts.table, Summaries()
        SummaryReader(said, ("", None)).take_launchers_lines(enumerate(str(error).split("\n")))
        # torchrun lists the first rank to exit last, as its "Root Cause".
        for order, told in enumerate(said.exits[-1:] + said.exits[:-1], 1):
            if told.rank is not None and (rank := table.attempt.ranks.get(told.rank)):
                if told.is_stop:
                    rank.mark_stopped()
                table.record_exit(rank, told.code, order)
        if not said.exits:
            text = f"{str(error).strip()[:_LONGEST_ERROR]}\ntorchrun ended with {type(error).__name__}"
            table.record_error(text.lstrip(), 1)

    def _add(self, number: int, local_rank: int) -> None:
        read_ends = {}
        for name in STREAMS:
            read_ends[name], write_end = make_named_pipe(self.path(local_rank, name))
            self._write_ends.append(write_end)
            self._pipes.add(((status := os.fstat(write_end)).st_dev, status.st_ino))
        place = local_rank, host.name()
        self._ranks.append(
            self._parts.starter.call(lambda: self._parts.pipes.add(read_ends, number, None, None, place))
        )

    def _end_ranks(self) -> None:
        """Brings EOF to the ranks' pipes. torchrun leaves its own ends of them open, even for a dead rank."""
        shut_write_ends(self._pipes)
        self._pipes.clear()
        while self._write_ends:
            os.close(self._write_ends.pop())
        while self._ranks:
            self._ranks.pop().finish()

    def _replace_attempt(self) -> Steps[None]:
        parts = self._parts
        yield UntilRead(parts.waiters.have_ended(parts.table.attempt))
        yield Until(parts.sinks.are_written(only_files=True))
        earlier = parts.table.attempt
        parts.table.replace_attempt()  # first, so that a log folder does not take that one's result for the job's
        yield from parts.sinks.store(earlier)
