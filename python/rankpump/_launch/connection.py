"""One ssh process, up to the point where the far side has answered."""

import contextlib
import errno
import os
import re
import selectors
import subprocess
import time
from collections.abc import Callable
from typing import NamedTuple

from rankpump._diagnosis.quoting import last_lines
from rankpump._launch.hosts import Host
from rankpump._launch.scripts import END_OF_LOGIN, HAS_TERMINAL
from rankpump._model.errors import HostUnreachableError, ProgramNotFoundError, StartError, cannot_start
from rankpump._os.descendants import start_with_descendants

ANSWER_TIMEOUT = 60.0
_STDERR_LAG = 1.0  # how long after the answer its line on stderr may come; a wrapper may have dropped that
_MOST_KEPT = 64 << 10  # of what a login prints


class SessionSpec(NamedTuple):
    host: Host
    script: str
    token: str  # begins the line that the script answers with


class Ssh:
    """An ssh process whose three standard streams are pipes."""

    def __init__(self, command: list[str]) -> None:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        try:
            self.process, self.control = start_with_descendants(command, pipes)
        except OSError as error:
            raise cannot_start(error, command[0]) from None
        self.deadline = time.monotonic() + ANSWER_TIMEOUT
        self.said = b""  # the end of what ssh and the login have said on stderr

    def await_answer(self) -> bool:
        """Waits until the far side has answered. False if ssh has ended, or the deadline has passed."""
        raise NotImplementedError

    def login_text(self, most_lines: int) -> str:
        return "\n".join(last_lines(self.said, most_lines))

    def abort(self) -> None:
        self.control.kill()
        with contextlib.suppress(OSError), self.process:  # closing its stdin fails if it has not read the script
            pass


class Session(Ssh):
    """An ssh process that runs one script on the host."""

    def __init__(self, ssh: list[str], spec: SessionSpec) -> None:
        # The login shell may be csh or fish, which quote differently. All of them can run this, and the script follows.
        super().__init__([*ssh, spec.host.target, "exec sh"])
        self.answer: list[str] = []
        self.why_lost: Callable[[], str] = str  # what its master has said, if it has one of ours
        self.spec, self._unsent = spec, spec.script

    def send_script(self) -> None:
        """`await_answer` does this too. Calling it earlier lets several sessions start at once."""
        script, self._unsent = self._unsent, ""
        self.send(script)

    def send(self, text: str) -> None:
        """Writes to the script's stdin. If the connection is gone, ssh's exit says so."""
        if (stdin := self.process.stdin) and not stdin.closed:
            with contextlib.suppress(OSError):
                stdin.write(text.encode(errors="surrogateescape"))
                stdin.flush()

    def await_answer(self) -> bool:
        """Skips what the login prints. It ends with ssh, even if another process still holds ssh's pipes."""
        self.send_script()
        answer = re.compile(rf"^{self.spec.token} (.*)\n".encode(), re.MULTILINE)
        last_line, stdout, limit = f"{self.spec.token}{END_OF_LOGIN}\n".encode(), b"", self.deadline
        with selectors.DefaultSelector() as selector:
            for pipe in filter(None, (self.process.stdout, self.process.stderr)):
                selector.register(pipe, selectors.EVENT_READ)
            while selector.get_map() and time.monotonic() < limit and not (self.answer and last_line in self.said):
                if self.process.poll() is not None:
                    limit = 0  # one more read gets what it has left
                for key, _ in selector.select(0.05):
                    if not (data := os.read(key.fd, _MOST_KEPT)):
                        selector.unregister(key.fd)
                    elif key.fileobj is self.process.stderr:
                        self.said = self.said[-_MOST_KEPT:] + data
                    elif found := answer.search(stdout := stdout[-_MOST_KEPT:] + data):
                        self.answer = found[1].decode(errors="replace").split()
                        limit = min(limit, time.monotonic() + _STDERR_LAG)
        self.said = self.said.partition(last_line)[0]
        return bool(self.answer)


def cannot_start_on(host: str, code: int, message: str) -> OSError:
    """Makes the error for an ssh session that ended with `code` before its rank began."""
    message = message.strip() or f"ssh ended with code {code} and no message"
    if code == HAS_TERMINAL:
        return StartError(
            errno.EINVAL,
            f"cannot start on {host}: ssh gave it a terminal; put -T last in the ssh command",
        )
    if code == 127:
        return ProgramNotFoundError(errno.ENOENT, f"cannot start on {host}: {message}")
    if code == 126:
        return StartError(errno.EINVAL, f"cannot start on {host}: {message}")
    return HostUnreachableError(errno.EHOSTUNREACH, f"cannot reach {host}: {message}")
