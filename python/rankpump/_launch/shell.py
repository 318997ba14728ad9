"""Runs a short POSIX script on a rank's host, and collects what it prints: here by /bin/sh, elsewhere by an agent."""

import itertools
import os
import queue
import subprocess
from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

from rankpump._os import signals
from rankpump._os.process import ProcessControl
from rankpump._util.waiting import Deadline

ANSWER = b"="
"""Begins each line of a script's output, which tells it from the other lines of an agent's session."""

_CONNECTION_CHECK = 0.2

Answers = dict[str, list[str]]
"""The lines that a script has piped into `answer KEY`, by key."""


class Shell(Protocol):
    def start_script(self, script: str) -> Callable[[Deadline], Answers]:
        """The script must be one line. The call that is returned waits for its end, and at the deadline gives up."""


class RemoteControl(ProcessControl):
    """A rank on another host."""

    is_ours = is_remote = True
    shell: Shell
    group: int  # the id of its session there


def wrap(script: str, name: str) -> str:
    """Gives a script its `answer`, which writes line by line so that parallel commands tear no line."""
    each_line = f"""while IFS= read -r line || [ -n "$line" ]; do printf '%s\\n' "={name} $1 $line"; done"""
    return f"answer() {{ {each_line}; }}; {{ {script}; }} </dev/null 2>/dev/null; wait; echo ={name}"


def collect(lines: list[bytes]) -> Answers:
    answers: Answers = defaultdict(list)
    for line in lines:
        if len(parts := os.fsdecode(line).removesuffix("\n").split(" ", 2)) == 3:
            answers[parts[1]].append(parts[2])
    return answers


class LocalShell:
    def start_script(self, script: str) -> Callable[[Deadline], Answers]:
        # It comes on stdin, since a script about many ranks can be too long for an argument.
        shell = subprocess.Popen(
            ["/bin/sh"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

        def finish(deadline: Deadline) -> Answers:
            with shell:
                try:
                    output = shell.communicate(os.fsencode(wrap(script, "") + "\n"), deadline.left())[0]
                except subprocess.TimeoutExpired as late:
                    output = late.output or b""
                    signals.kill_group(shell.pid)
            return collect(output.split(b"\n"))

        return finish


class RemoteScripts:
    """Sorts out the lines of the scripts that run on one other host."""

    def __init__(self) -> None:
        self._names = itertools.count()
        self._outputs: dict[bytes, queue.SimpleQueue[bytes]] = {}  # of each that runs, by the first word of its lines

    def begin(self, script: str, is_hopeless: Callable[[], bool]) -> tuple[str, Callable[[Deadline], Answers]]:
        """Gives the command that the host must run, and the call that `Shell.start_script` returns."""
        name = str(next(self._names))
        last_line = (first_word := ANSWER + name.encode()) + b"\n"
        output = self._outputs[first_word] = queue.SimpleQueue()

        def finish(deadline: Deadline) -> Answers:
            lines: list[bytes] = []
            while last_line not in lines[-1:]:
                try:
                    lines.append(output.get(timeout=deadline.left_within(_CONNECTION_CHECK)))
                except queue.Empty:
                    if deadline.has_passed() or is_hopeless():
                        break
            del self._outputs[first_word]
            return collect(lines)

        return wrap(script, name), finish

    def take(self, line: bytes) -> None:
        """Takes a line from the host, which may be a script's."""
        if output := self._outputs.get(b"".join(line.split(None, 1)[:1])):
            output.put(line)
