"""`rankpump logs`: plays a log folder back through a pump, so that its lines show as they did in `run`."""

import argparse
import time

from rankpump._cli import output
from rankpump._cli.controls import CommandPump
from rankpump._engine.interface import IndexRun
from rankpump._logdir.format.events import RankStarted
from rankpump._logdir.reading.replay import DATA, END, EVENT, GAP, IDLE, POLL, Choice, Player, Replay
from rankpump._logdir.reading.run import NoLogsError, StoredRun, open_run
from rankpump._logdir.reading.unrecorded import UNRECORDED
from rankpump._model.time_index import ENTRY, time_of
from rankpump._os.signal_server import serve_signals
from rankpump._os.signals import ENDING, QUIT
from rankpump._sinks.selection import Selection
from rankpump._state.rank_state import RankFacts
from rankpump._text.plain import strip_controls_in_lines
from rankpump._util.ranges import name_ranks

_INCOMPLETE_STATUS = 1
_SHORTEST_WAIT, _LONGEST_WAIT = 0.001, 0.05  # for room in a sink


def logs(options: argparse.Namespace) -> int:
    console, sinks = output.sinks_for(options)
    run = _await_run(options) if options.follow else open_run(options.folder, options.run, output.say)
    selection = Selection("utf-8", options.contains, options.exclude)
    times = options.since, options.until
    replay = Replay(run, Choice(console.choice, selection, *times, options.tail, options.attempt, options.follow))
    console.is_stderr_for_messages = True
    pump = _PlayingPump(sinks, console, options.engine)
    controls = pump.controls
    run.folder.tell = controls.say

    def interrupt(number: int) -> None:
        controls.drop_console_backlog()
        pump.end_for(number)

    def work() -> int:
        try:
            for note in _notes(run, console.choice.ranks):
                controls.say(note)
            pump.play(replay)
            controls.finish_files(pump.ending.is_set)
        finally:
            pump.close()
        status = controls.say_last_words([])
        is_whole = not (run.folder.problems or replay.lacks_a_launcher or _has_lost_its_times(run))
        return 128 + pump.first_signal if pump.first_signal else status or (0 if is_whole else _INCOMPLETE_STATUS)

    return serve_signals(work, dict.fromkeys(ENDING + QUIT, interrupt))


def _await_run(options: argparse.Namespace) -> StoredRun:
    """Waits until the folder has a run. The job may still be in a scheduler's queue."""
    has_told = False
    while True:
        try:
            return open_run(options.folder, options.run, output.say)
        except (FileNotFoundError, NoLogsError):
            if not has_told:
                output.say(f"waiting for a job to write to {options.folder}")
            has_told = True
            time.sleep(POLL)


def _has_lost_its_times(run: StoredRun) -> bool:
    return run.id != UNRECORDED and not all(map(run.has_times, run.launchers))


def _notes(run: StoredRun, chosen: frozenset[int | str] | None) -> list[str]:
    notes = run.notes_on_other_runs()
    if not all(map(run.has_times, run.launchers)):
        notes.append(f"{run.folder.path} has no times for this run, so its logs are shown rank by rank")
    records = [record for launcher in run.launchers for record in launcher.attempts.values()]
    present = {rank for record in records for rank in (*record.ranks, *(event.end.rank for event in record.forgotten))}
    if not run.is_running and (absent := {number for number in chosen or () if isinstance(number, int)} - present):
        notes.append(
            f"--ranks names {name_ranks(absent)}, but the run has {name_ranks(present) if present else 'none'}"
        )
    elif present and not any(launcher.logs for launcher in run.launchers):
        notes.append("no logs of this run were found")
    return notes


class _PlayingPump(CommandPump):
    """A pump whose ranks come from a log folder. One thread adds them, and feeds them bytes with their times."""

    def play(self, replay: Replay) -> None:
        engine = self._parts.engine
        # The key of each stream, by the identity of its rank's start and its name. A rank's number can be reused.
        keys: dict[tuple[int, str], int] = {}
        replay.player = Player(lambda log: keys.get((id(log.rank), log.name)), self._play_run)
        for kind, log, when, data in replay:
            if self.ending.is_set():
                break
            if log:
                if (stream := (id(log.rank), log.name)) not in keys:
                    keys |= {(id(log.rank), name): key for name, key in self._add_rank(log.rank).items()}
                if kind == DATA:
                    self._feed(keys[stream], data, when)
                else:
                    engine.feed(keys[stream], b"", True, when)  # ends an unfinished line
                if kind == END:
                    engine.end_streams([keys[stream]], "eof", 0, 0)
            if kind == IDLE:
                self.ending.wait(POLL)
            elif kind in (GAP, EVENT):
                self.controls.say(data.decode(), self.ending.is_set)
        engine.end_streams(list(keys.values()), "eof", 0, 0)

    def _add_rank(self, start: RankStarted) -> dict[str, int]:
        """Returns its streams' keys. The pump gives it a number of its own, since attempts repeat theirs."""
        rank, names = self._parts.intake.reserve(None, None), [log.stream for log in start.logs]
        label, host = strip_controls_in_lines(start.label), start.host and strip_controls_in_lines(start.host)
        place = start.rank, label, start.local_rank, host, start.attempt
        rank.recorded = RankFacts(*place, start.pid, has_stdin=False, handle=rank.handle)
        self._parts.intake.admit(rank, names, lambda: dict.fromkeys(names, (None, b"")))
        return {name: rank.stream_key(name) for name in names}

    def _play_run(self, run: IndexRun) -> int:
        count, paused = (0, None) if self.ending.is_set() else self._parts.engine.play(run)
        if paused is not None:
            self._feed(paused, b"", time_of(run.first_tick + ENTRY.unpack_from(run.entries, run.start)[0]))
        return count

    def _feed(self, stream: int, data: bytes, when: float) -> None:
        """Delivers the bytes, and waits until the sinks have room for more."""
        wait = _SHORTEST_WAIT
        while not self._parts.engine.feed(stream, data, False, when) and not self.ending.wait(wait):
            data, wait = b"", min(wait * 1.2, _LONGEST_WAIT)
