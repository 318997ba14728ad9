"""`rankpump logs`: plays a log folder back through a pump, so that its lines show as they did in `run`."""

import argparse
import threading
import time

from rankpump._cli import output
from rankpump._cli.controls import CommandPump
from rankpump._logdir.reading.logs import choose
from rankpump._logdir.reading.record import LogInfo
from rankpump._logdir.reading.replay import DATA, END, EVENT, GAP, IDLE, POLL, Replay
from rankpump._logdir.reading.run import NoLogsError, StoredRun, open_run
from rankpump._logdir.reading.unrecorded import UNRECORDED
from rankpump._model.rank import Rank
from rankpump._os.signal_server import serve_signals
from rankpump._os.signals import ENDING, QUIT
from rankpump._sinks.selection import Selection
from rankpump._state.rank_state import RankFacts
from rankpump._text.plain import strip_controls_in_lines
from rankpump._util.ranges import name_ranks

_NOT_WHOLE = 1


def logs(options: argparse.Namespace) -> int:
    console, sinks = output.sinks_for(options)
    run = _await_run(options) if options.follow else open_run(options.folder, options.run, output.say)
    selection = Selection("utf-8", options.contains, options.exclude)
    times = options.since, options.until
    replay = Replay(run, choose(run, console.choice, selection, *times, options.tail, options.attempt, options.follow))
    console.is_stderr_for_messages = True
    pump = CommandPump(sinks, console, options.engine)
    controls, ending = pump.controls, threading.Event()
    controls.on_reader_left(ending.set)
    run.folder.tell = controls.say
    interruptions: list[int] = []

    def interrupt(number: int) -> None:
        controls.drop_console_backlog()
        interruptions.append(number)
        ending.set()

    def work() -> int:
        try:
            for note in _notes(run, console.choice.ranks):
                controls.say(note)
            _Player(pump, ending).play(replay)
            controls.finish_files(ending.is_set)
        finally:
            pump.close()
        status = controls.say_last_words([])
        is_whole = not (run.folder.problems or replay.lacks_a_launcher or _has_lost_its_times(run))
        return 128 + interruptions[0] if interruptions else status or _NOT_WHOLE * (not is_whole)

    return serve_signals(work, dict.fromkeys(ENDING + QUIT, interrupt))


def _await_run(options: argparse.Namespace) -> StoredRun:
    """The job may still be in a scheduler's queue."""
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
    notes = run.neighbours()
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


class _Player:
    def __init__(self, pump: CommandPump, ending: threading.Event) -> None:
        self._controls, self._playback, self._ending = pump.controls, pump.playback, ending
        # The keys of each rank's streams, by its attempt, its number and that of its first log. A number can be reused.
        self._ranks: dict[tuple[int, int, int], dict[str, int]] = {}

    def play(self, replay: Replay) -> None:
        playback, is_ending, keys = self._playback, self._ending.is_set, dict[LogInfo, int]()
        for kind, log, when, data in replay:
            if is_ending():
                break
            if log:
                key = keys.get(log) or keys.setdefault(log, self._key_of(log))
                if kind == DATA:
                    playback.feed(key, data, when, is_ending)
                else:
                    playback.break_line(key, when)
                if kind == END:
                    playback.end([key])
            if kind == IDLE:
                self._ending.wait(POLL)
            elif kind in (GAP, EVENT):
                self._controls.say(data.decode(), is_ending)
        playback.end([key for streams in self._ranks.values() for key in streams.values()])

    def _key_of(self, log: LogInfo) -> int:
        """It adds the log's rank, if that has not been added."""
        rank, place = log.rank, (log.rank.attempt, log.rank.rank, log.rank.logs[0].number)

        def facts(handle: Rank) -> RankFacts:
            label, host = strip_controls_in_lines(rank.label), rank.host and strip_controls_in_lines(rank.host)
            return RankFacts(rank.rank, label, rank.local_rank, host, rank.attempt, rank.pid, False, handle)

        if log.name not in self._ranks.get(place, ()):
            self._ranks[place] = self._playback.add(facts, dict.fromkeys(own.stream for own in rank.logs))
        return self._ranks[place][log.name]
