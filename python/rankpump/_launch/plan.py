"""What each rank is to run, where, and with which variables."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rankpump._os.files import folder_as_typed

MOST_RANKS = 1 << 18  # on one host
MASTER_PORTS = range(20000, 30000)  # for a master on another host; below those that Linux hands out by itself

DEFAULTS = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
"""Each applies only if the rank's host has not set that variable."""

if sys.platform == "win32":
    DEFAULTS["PYTHONIOENCODING"] = "utf-8"  # on a pipe, Python would write the ANSI code page

Words = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Args = Words | Callable[[int], Words]
Env = Mapping[str, str] | Callable[[int], Mapping[str, str]] | None


class Seat(NamedTuple):
    """A rank's place in the job."""

    rank: int
    local_rank: int
    local_size: int
    host: str | None = None


class Order(NamedTuple):
    """What one rank is to run."""

    seat: Seat
    args: list[str]
    env: Mapping[str, str]
    has_stdin: bool


class Plan:
    def __init__(
        self, args: Args, env: Env, cwd: str | os.PathLike[str] | None, stdin: str, merge_stderr: bool, pty: bool
    ):
        self._args = args if callable(args) else _words(args)
        self._env = env if callable(env) else _variables(env or {})
        self.cwd = None if cwd is None else os.fspath(cwd)
        self.stdin, self.merge_stderr, self.pty = stdin, merge_stderr, pty
        self.streams = ("stdout",) if merge_stderr else ("stdout", "stderr")

    def orders(self, seats: list[Seat]) -> list[Order]:
        """Calls the user's functions for all ranks, so that their errors come before any rank starts."""
        return [
            Order(
                seat,
                _words(self._args(seat.rank)) if callable(self._args) else self._args,
                _variables(self._env(seat.rank)) if callable(self._env) else self._env,
                self.stdin == "all" or (self.stdin == "0" and seat.rank == 0),
            )
            for seat in seats
        ]


def _words(args: Words) -> list[str]:
    given = [args] if isinstance(args, str | os.PathLike) else args
    if not isinstance(given, Sequence) or not all(isinstance(word, str | os.PathLike) for word in given):
        raise TypeError(f"args must be a list of strings or paths, not {args!r}")
    words = [os.fspath(word) for word in given]
    if not words or not words[0]:
        raise ValueError("the command is empty: name a program")
    if any("\0" in word for word in words):
        raise ValueError(f"an argument cannot have a NUL character: {args!r}")
    return words


def _variables(env: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(env, Mapping) or not all(isinstance(text, str) for item in env.items() for text in item):
        raise TypeError(f"env must map strings to strings, not {env!r}")
    for name, value in env.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name!r} with the value {value!r} cannot be an environment variable")
    return dict(env)


class Environment:
    """One attempt's variables. The master's address and port are only worked out if the user has not set them."""

    def __init__(
        self,
        orders: list[Order],
        world_size: int,
        master_address: Callable[[], str],
        master_port: Callable[[], int],
        cwd: str | None,
    ) -> None:
        self._inherited = {**DEFAULTS, **os.environ}
        if sys.platform != "win32":
            self._inherited["PWD"] = folder_as_typed(cwd)
        self._inherited_bytes = _encoded(self._inherited)
        has_address = os.environ.get("MASTER_ADDR") or all("MASTER_ADDR" in order.env for order in orders)
        self._shared = {
            "WORLD_SIZE": str(world_size),
            "MASTER_ADDR": os.environ.get("MASTER_ADDR", "") if has_address else master_address(),
            "MASTER_PORT": os.environ.get("MASTER_PORT") or str(master_port()),
        }

    def additions(self, order: Order) -> dict[str, str]:
        """What the rank gets on top of its host's own environment."""
        seat = order.seat
        place = {"RANK": str(seat.rank), "LOCAL_RANK": str(seat.local_rank), "LOCAL_WORLD_SIZE": str(seat.local_size)}
        return {**self._shared, **place, **order.env}

    def on_this_host(self, order: Order) -> dict[str, str]:
        return self._inherited | self.additions(order)

    def as_bytes(self, order: Order) -> dict[bytes, bytes]:
        """`on_this_host`, without encoding the inherited variables again for each of thousands of ranks."""
        return self._inherited_bytes | _encoded(self.additions(order))

    def search_path(self, order: Order) -> str:
        return order.env.get("PATH", self._inherited.get("PATH", os.defpath))


def _encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    how = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
    return {name.encode(*how): value.encode(*how) for name, value in variables.items()}
