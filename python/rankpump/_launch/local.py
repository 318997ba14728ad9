"""Starts a job's ranks on this host."""

import _socket  # as in _os/watchdog.py
import contextlib
import errno
import os
import subprocess
from collections.abc import Callable

from rankpump._launch import descriptors
from rankpump._launch.batches import BatchStarter
from rankpump._launch.commands import Placement, RankCommand, StartRequest, commands_for
from rankpump._launch.environment import Environment, World
from rankpump._launch.options import JobOptions
from rankpump._model.errors import cannot_start
from rankpump._model.node import Node
from rankpump._os import host
from rankpump._os.abilities import FILES_TO_WATCH_AN_EXIT, HAS_POSIX_SHELL
from rankpump._pump.parts import PumpParts

TORCHS_PORT = 29500


def free_port(address: str) -> int:
    with contextlib.suppress(OSError), contextlib.closing(_socket.socket()) as probe:
        probe.bind((address, 0))
        return int(probe.getsockname()[1])
    return TORCHS_PORT  # in a sandbox without a network


class Launcher:
    """Starts ranks on this host alone. Its subclasses change where ranks are placed, or how they start."""

    node: Node | None = None
    is_remote = False

    def __init__(self, options: JobOptions) -> None:
        self.options = options
        self._run_id = os.urandom(8).hex()

    def connect(self, n: int | str | None, parts: PumpParts, is_cancelled: Callable[[], bool]) -> bool:
        """Begins an attempt, by doing what `placements` needs. It may block. False if the start is cancelled."""
        return True

    def placements(self, n: int | None) -> list[Placement]:
        """Gives each rank of this launcher its place. `n` is None if the user has given no number."""
        return [Placement(rank, rank, n or 1) for rank in range(n or 1)]

    def world_size(self, placements: list[Placement]) -> int:
        return len(placements)

    def start(self, placements: list[Placement], request: StartRequest) -> None:
        """Starts the ranks, after checking all that can be checked."""
        commands = commands_for(placements, self.options, request.is_stdin_inherited)
        self._make_room(commands, request)
        passing = list(filter(descriptors.named_by, commands))
        descriptors.refuse_unusable(passing, self.is_remote, request.attempt)
        nodes, run_id = (self.node.total, self.node.job) if self.node else (1, self._run_id)
        master = self._master_address, lambda: self._master_port(request.attempt)
        environment = Environment(
            self.options,
            World(self.world_size(placements), nodes, run_id, request.attempt, nodes == 1, *master),
            commands,
        )
        if self.options.cwd is not None and not os.path.isdir(self.options.cwd):
            raise NotADirectoryError(errno.ENOTDIR, "the working directory is no folder", self.options.cwd)
        if self.options.cwd is not None and not os.path.isdir(os.path.join(self.options.cwd, ".")):
            raise cannot_start(OSError(errno.EACCES, "its working directory cannot be entered"), self.options.cwd)
        if HAS_POSIX_SHELL:
            batches = BatchStarter(self.options, commands, environment, request)  # which checks that the programs exist
            if not passing and batches.start_all():
                return
        for command in commands:
            if request.may_start_more():
                self._start_by_popen(command, environment, request)

    def flush_signals(self) -> None:
        """Returns when the signals that were sent have left this process, which is about to be suspended."""

    def why_no_restart(self) -> str | None:
        """Gives a reason if another attempt cannot have the hosts that this one had. It may block."""
        return None

    def end_attempt(self, warn: Callable[[str], None], is_cancelled: Callable[[], bool] | None) -> None:
        """Frees what the attempt has held, once its ranks seem to have ended. It may block.

        If another attempt is to follow, `is_cancelled` is given, and it also waits until their end is sure.
        """

    def _master_address(self) -> str:
        return "127.0.0.1"

    def _master_port(self, attempt: int) -> int:
        return free_port("127.0.0.1")

    def _make_room(self, commands: list[RankCommand], request: StartRequest, more: int = 0) -> None:
        for_sinks = sum(outlet.files_per_stream for outlet in request.parts.sinks.outlets.values())
        per_rank = (1 + self.options.pty * 2 + for_sinks) * len(self.options.streams) + FILES_TO_WATCH_AN_EXIT
        for_input = sum(command.stdin == "pipe" for command in commands)
        host.make_room(more + per_rank * len(commands) + for_input, request.may_raise_limit)

    def _start_by_popen(self, command: RankCommand, environment: Environment, request: StartRequest) -> None:
        popen_options = {
            "env": environment.whole(command),
            "cwd": self.options.cwd,
            "stdin": {"null": subprocess.DEVNULL, "pipe": subprocess.PIPE, "inherited": None}[command.stdin],
            "stderr": subprocess.STDOUT if self.options.merge_stderr else subprocess.PIPE,
            "pass_fds": descriptors.named_by(command),
        }
        rank = request.reserve(command)
        try:
            request.parts.processes.spawn(rank, command.args, self.options.pty, popen_options)
        except OSError as error:
            if rank.control:  # it did start, so the error is a sink's
                raise
            raise cannot_start(error, command.args[0]) from None
