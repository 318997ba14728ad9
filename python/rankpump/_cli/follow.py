"""`rankpump follow`."""

import argparse
import os
import threading

from rankpump._cli import output, signals
from rankpump._cli.finder import Finder
from rankpump._cli.output import CONSOLE_TIME
from rankpump._job.controls import Controls
from rankpump._os import host
from rankpump._pump.pump import Pump
from rankpump._util.deadline import Deadline

_RESCAN = 0.5


def follow(options: argparse.Namespace) -> int:
    for path in options.paths:
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"{path} is not a regular file, so it cannot be followed")
    console, sinks = output.sinks_for(options)
    pump = Pump(*sinks, engine=options.engine)
    controls, ending = Controls(pump, console), threading.Event()
    finder = Finder(options.paths, options.log_dir, options.json)
    controls.on_reader_left(ending.set)
    interruptions: list[int] = []

    def interrupt(number: int) -> None:
        controls.hurry(0 if interruptions else CONSOLE_TIME)
        interruptions.append(number)
        ending.set()

    def work() -> None:
        deadline, is_last = Deadline(0 if options.once else options.timeout), False
        try:
            while not is_last:
                is_last = ending.is_set() or deadline.left() == 0
                paths = finder.new_paths()
                if paths and options.log_dir:
                    host.make_room(len(paths) * 2, may_raise_limit=True)
                for path in paths:
                    pump.follow(path, label=path)
                ending.wait(deadline.left_within(_RESCAN))
            if not options.once:
                controls.hurry(None)
            controls.end_input()
            # A signal or a reader that leaves ends the wait for big files too.
            while not (are_read := controls.wait_for_ranks(CONSOLE_TIME / 4)) and not ending.is_set():
                pass
            if are_read:
                controls.wait_for_all()
        finally:
            pump.close(CONSOLE_TIME)

    signals.serve(work, dict.fromkeys(signals.ENDING, interrupt))
    result = pump.snapshot()
    missing = [rank.label for rank in result if rank.stdout and rank.stdout.reason == "missing"] + finder.unmatched()
    words = [f"{path}: no such file" for path in missing]
    if output.has_unexplained_loss(controls, result):
        words += (f"the console lost {count:,} bytes" for count in result.lost.values())
    has_failed = any(rank.stdout and rank.stdout.reason == "error" for rank in result) or (options.once and missing)
    status = output.say_last_words(controls, words)
    return 128 + interruptions[0] if interruptions else status or int(bool(has_failed))
