"""What OpenSSH adds to a plain ssh: options, and a master that logs in once for the sessions through its socket."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from typing import NamedTuple

from rankpump._diagnosis.quoting import last_lines
from rankpump._launch.connection import Ssh
from rankpump._launch.hosts import Host
from rankpump._os.host import make_socket_folder
from rankpump._os.watchdog_script import TRAP

_TURNED_OFF = re.compile(r"(?i)(ControlPath[= ]+|-S ?)none\b|ControlMaster[= ]+(no|false)\b")
_QUERY_TIMEOUT, _SOCKET_CHECK = 10.0, 0.005
_MOST_LAST_LINES, _PARTING_TIME = 5, 0.5
_NOT_ABOUT_A_LOSS = ("debug", "channel ")  # the second begins the line about a refused session

# When the launcher exits, even by SIGKILL, this stdin closes. The background shell then removes the folder
# and kills its process group.
# What ssh says goes to a file, since a pipe that nobody reads would block all the sessions in the end.
_MASTER_WRAPPER = f"""folder=$1; shift; exec 3<&0 >/dev/null 2>"$folder/said"
({TRAP}; read -r _ <&3; rm -rf "$folder"; kill -s KILL 0) &
exec "$@" 3<&- </dev/null
"""


class NoSocketError(Exception):
    """A master of ours cannot have a socket, as on a file system that is full or has none."""


class UsersSharing(NamedTuple):
    """What the user's own configuration says of a host."""

    socket: str
    is_in_use: bool  # a master is there, or the first session will become one


def version(program: str) -> tuple[int, int] | None:
    """Gives OpenSSH's version, or None. A program not named ssh is not asked: it could take -V for anything."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if os.path.basename(program) == "ssh":
            said = subprocess.check_output([program, "-V"], input=b"", stderr=subprocess.STDOUT, timeout=_QUERY_TIMEOUT)
            if found := re.match(rb"OpenSSH_(\d+)\.(\d+)", said):
                return int(found[1]), int(found[2])
    return None


def with_our_options(ssh: list[str], its_version: tuple[int, int]) -> list[str]:
    """Adds our options. The user's own win: ssh takes the first value for -o, and the last of -T and -t."""
    # No prompt can be answered, since ssh has no terminal. A command in ssh's configuration would forbid ours.
    options = ["-oBatchMode=yes", "-oServerAliveInterval=15", *["-oRemoteCommand=none"] * (its_version >= (7, 6))]
    return [ssh[0], "-T", *(ssh[1:-1] if ssh[-1] == "--" else ssh[1:]), *options]


def is_sharing_turned_off(ssh: list[str]) -> bool:
    return bool(_TURNED_OFF.search(" ".join(ssh)))


def users_sharing(ssh: list[str], host: Host, ask: Callable[[list[str]], str]) -> UsersSharing:
    settings = dict(line.partition(" ")[::2] for line in ask([*ssh, "-G", host.target]).splitlines())
    socket, makes_master = settings.get("controlpath", ""), settings.get("controlmaster", "false") != "false"
    if not socket or makes_master:
        return UsersSharing(socket, bool(socket))
    return UsersSharing(socket, ask([*ssh, "-O", "check", host.target]).startswith("Master running"))


def through_master(ssh: list[str], socket: str) -> list[str]:
    """The command for a session that fails if the master refuses it. ssh would otherwise log in by itself."""
    words = [re.sub(r"^-J(?=.)", "-oProxyJump=", word) for word in ssh[1:]]  # -J is an error beside ProxyCommand
    while "-J" in words[:-1]:
        at = words.index("-J")
        words[at : at + 2] = [f"-oProxyJump={words[at + 1]}"]
    return [ssh[0], "-oControlMaster=no", "-oProxyCommand=false", *words, "-S", socket]


class Query(Ssh):
    """An ssh that only prints something, and does not log in."""

    def __init__(self, command: list[str]) -> None:
        super().__init__(command)
        self.deadline = time.monotonic() + _QUERY_TIMEOUT

    def await_answer(self) -> bool:
        self.said = b"".join(self.process.communicate())
        return self.process.returncode == 0


class Master(Ssh):
    """A master that we have started. It has no session itself, so no rank's end closes the others' connection."""

    def __init__(self, ssh: list[str], host: Host) -> None:
        try:
            self.folder = make_socket_folder()
        except OSError:
            raise NoSocketError from None
        self._has_waited_for_end = False
        self.socket = os.path.join(self.folder, "ssh")
        # Of two values for an -o option ssh takes the first, and of two for -S the last.
        command = [ssh[0], "-oControlMaster=yes", "-oControlPersist=no", *ssh[1:], "-N", "-S", self.socket, host.target]
        try:
            super().__init__(["/bin/sh", "-c", _MASTER_WRAPPER, "rankpump", self.folder, *command])
        except BaseException:
            os.rmdir(self.folder)
            raise

    def await_answer(self) -> bool:
        """Waits for the socket, which ssh makes once it has logged in."""
        while not os.path.exists(self.socket) and self.process.poll() is None and time.monotonic() < self.deadline:
            time.sleep(_SOCKET_CHECK)
        self.said = self._read_said(0)
        return os.path.exists(self.socket)

    def last_words(self) -> str:
        """What it has said since the login, such as why the connection was lost."""
        if not self._has_waited_for_end:  # it lets its sessions go a moment before it says why
            self._has_waited_for_end = True
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(_PARTING_TIME)
        lines = last_lines(self._read_said(len(self.said)), _MOST_LAST_LINES)
        return next((line for line in reversed(lines) if not line.startswith(_NOT_ABOUT_A_LOSS)), "")

    def _read_said(self, start: int) -> bytes:
        with contextlib.suppress(OSError), open(os.path.join(self.folder, "said"), "rb") as file:
            file.seek(start)
            return file.read()
        return b""

    def failed_to_make_socket(self) -> bool:
        return self.folder in self.login_text(2)

    def abort(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        super().abort()
