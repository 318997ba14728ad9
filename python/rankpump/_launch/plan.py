"""What each rank is to run, where, and which ranks get input."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rankpump._engine.interface import Input
from rankpump._util import checks
from rankpump._util.checks import KeywordError
from rankpump._util.ranges import name_ranks

MOST_RANKS = 1 << 18  # on one host
HIGHEST_PORT = 65535
STDIN_WORDS = ("none", "all", "prompt")
MASTER_PORTS = range(20000, 30000)  # for a master on another host; below those that Linux hands out by itself

Words = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Args = Words | Callable[[int], Words]
Env = Mapping[str, str] | Callable[[int], Mapping[str, str]] | None


class Seat(NamedTuple):
    """A rank's place in the job."""

    rank: int
    local_rank: int
    local_size: int
    host: str | None = None
    node: int = 0  # the index of its host in the job


class Order(NamedTuple):
    """What one rank is to run."""

    seat: Seat
    args: list[str]
    env: Mapping[str, str]
    stdin: Input


class Master(NamedTuple):
    """Where the user has said that the ranks are to meet."""

    address: str | None
    port: int | None


def checked_master(address: str | None, port: int | None) -> Master:
    if not isinstance(address, str | None):
        raise TypeError(f"master_addr must be a string, not {address!r}")
    if address is not None and (address.count(":") == 1 or not re.fullmatch(r"[\w.:%\[\]-]+", address)):
        raise KeywordError(
            f"`master_addr` must be a host's name or address, not {address!r}: give a port by `master_port`"
        )
    return Master(address, None if port is None else checks.whole_number("master_port", port, 1, HIGHEST_PORT))


class Plan:
    def __init__(
        self,
        args: Args,
        env: Env,
        cwd: str | os.PathLike[str] | None,
        stdin: str | int | None,
        merge_stderr: bool,
        pty: bool,
        max_restarts: int,
        master: Master,
    ) -> None:
        self._args = args if callable(args) else _words(args)
        self._env = env if callable(env) else _variables(env or {})
        self.cwd = None if cwd is None else os.fspath(cwd)
        self.stdin, self.merge_stderr, self.pty = _readers(stdin), merge_stderr, pty
        self.is_stdin_inherited = False  # by rank 0
        self.max_restarts, self.master = max_restarts, master
        self.streams = ("stdout",) if merge_stderr else ("stdout", "stderr")

    def setting(self, name: str) -> str | None:
        """A variable that all ranks get from the user, or inherit. None if only a function of the rank could tell."""
        return (os.environ.get(name) or None) if callable(self._env) else self._env.get(name, os.environ.get(name, ""))

    def check_reader(self, size: int) -> None:
        if isinstance(self.stdin, int) and self.stdin >= size:
            raise KeywordError(f"`stdin` names rank {self.stdin}, but the job has only {name_ranks(range(size))}")

    def orders(self, seats: list[Seat]) -> list[Order]:
        """Calls the user's functions for all ranks, so that their errors come before any rank starts."""
        return [
            Order(
                seat,
                _words(self._args(seat.rank)) if callable(self._args) else self._args,
                _variables(self._env(seat.rank)) if callable(self._env) else self._env,
                self._input_of(seat.rank),
            )
            for seat in seats
        ]

    def _input_of(self, rank: int) -> Input:
        if self.stdin in ("all", "prompt", rank):
            return "pipe"
        return "inherited" if self.is_stdin_inherited and rank == 0 else "null"


def _readers(stdin: str | int | None) -> str | int:
    """A rank's number, or one of the three words."""
    text = "none" if stdin is None else str(stdin)
    if text.isascii() and text.isdigit():
        return int(text)
    if text not in STDIN_WORDS:
        raise ValueError(f"stdin must be one of 'none', 'all' and 'prompt', or a rank's number, not {stdin!r}")
    return text


def _words(args: Words) -> list[str]:
    given = [args] if isinstance(args, str | os.PathLike) else args
    if not isinstance(given, Sequence) or not all(isinstance(word, str | os.PathLike) for word in given):
        raise TypeError(f"args must be a list of strings or paths, not {args!r}")
    words = [os.fspath(word) for word in given]
    if not words or not words[0]:
        raise ValueError("the command is empty: name a program")
    if any("\0" in word for word in words):
        raise ValueError(f"an argument cannot have a NUL character: {args!r}")
    os.fsencode(" ".join(words))  # raises for text that the system cannot take
    return words


def _variables(env: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(env, Mapping) or not all(isinstance(text, str) for item in env.items() for text in item):
        raise TypeError(f"env must map strings to strings, not {env!r}")
    for name, value in env.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name!r} cannot be an environment variable: it needs a name without =, and no NUL")
        os.fsencode(name + value)  # raises for text that the system cannot take
    return dict(env)
