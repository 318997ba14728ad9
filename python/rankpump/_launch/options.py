"""`JobOptions`: the one place where the keywords of `run` and `Job`, and the command's flags, are checked."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rankpump._model.errors import OptionError
from rankpump._pump.stopping import checked_timeout
from rankpump._sinks.handshake import Handshake
from rankpump._state.rank_state import STREAMS
from rankpump._util import checks

MOST_RANKS = 1 << 18  # on one host
MOST_NODES = 1 << 20
HIGHEST_PORT = 65535
STDIN_WORDS = ("none", "all", "prompt")
Words = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Args = Words | Callable[[int], Words]
Env = Mapping[str, str] | Callable[[int], Mapping[str, str]] | None


class JobOptions:
    """The attributes have the names of `run`'s keywords, and its docstring says what they mean."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        """`given` has the caller's arguments by name, and may have other names too."""
        self.args: list[str] | Callable[[int], Words]
        self.env: dict[str, str] | Callable[[int], Mapping[str, str]]
        self.args = given["args"] if callable(given["args"]) else checked_words(given["args"])
        self.env = given["env"] if callable(given["env"]) else checked_variables(given["env"] or {})
        self.cwd: str | None = None if given["cwd"] is None else os.fspath(given["cwd"])
        self.stdin, self.pty = _readers(given["stdin"]), bool(given["pty"])
        self.merge_stderr = bool(given["merge_stderr"])
        self.streams = STREAMS[:1] if self.merge_stderr else STREAMS
        self.engine: str | None = given["engine"]
        self.keep_going, self.check = bool(given["keep_going"]), bool(given["check"])

        self.grace = checks.seconds("grace", given["grace"])
        self.timeout = checks.seconds("timeout", given["timeout"])
        self.stop_timeout = checked_timeout("stop_timeout", given["stop_timeout"])
        self.warn_silent = _some_seconds("warn_silent", given["warn_silent"])
        self.hang_timeout = _some_seconds("hang_timeout", given["hang_timeout"])
        self.progress = _pattern("progress", given["progress"])
        if self.progress and given["hang_timeout"] is None and given["warn_silent"] is None:
            raise OptionError("`progress` says which lines count for `hang_timeout` or `warn_silent`: give one too")

        self.max_restarts = checks.whole_number("max_restarts", given["max_restarts"])
        if (delay := checks.seconds("restart_delay", given["restart_delay"] or 0)) is None:
            raise OptionError("`restart_delay` must be finite")
        self.restart_delay = delay

        ready, self.ready_timeout = given["ready"], checks.seconds("ready_timeout", given["ready_timeout"])
        if ready is None and given["ready_timeout"] is not None:
            raise OptionError("`ready_timeout` needs `ready`: give ready too, as the marker to wait for")
        self.ready = ready if ready is None or isinstance(ready, Handshake) else Handshake(ready)

        self.handle_signals = bool(given["handle_signals"])
        if self.handle_signals and threading.current_thread() is not threading.main_thread():
            raise ValueError("handle_signals=True works only on the main thread, where Python runs signal handlers")

        self.hosts: str | Iterable[str] | None = given["hosts"]
        self.hostfile: str | os.PathLike[str] | None = given["hostfile"]
        self.ssh: str | Sequence[str] | None = given["ssh"]
        self.slurm = bool(given["slurm"])
        self.srun: str | Sequence[str] | None = given["srun"]
        self.nnodes = _number_if_given("nnodes", given["nnodes"], 1, MOST_NODES)
        self.node_rank = _number_if_given("node_rank", given["node_rank"])
        self.master_addr = _master_address(given["master_addr"])
        self.master_port = _number_if_given("master_port", given["master_port"], 1, HIGHEST_PORT)

    def variable(self, name: str) -> str | None:
        """Gives a variable that all ranks get from the user, or inherit. None if only `env`'s function could tell."""
        return (os.environ.get(name) or None) if callable(self.env) else self.env.get(name, os.environ.get(name, ""))


def checked_size(n: int | None) -> int | None:
    return _number_if_given("n", n, 1, MOST_RANKS)


def _number_if_given(name: str, value: int | None, least: int = 0, most: int | None = None) -> int | None:
    return None if value is None else checks.whole_number(name, value, least, most)


def _some_seconds(name: str, value: float | None) -> float | None:
    if (seconds := checks.seconds(name, value)) == 0:
        raise OptionError(f"`{name}` must be more than 0 seconds")
    return seconds


def _pattern(name: str, value: str | re.Pattern[str] | None) -> re.Pattern[str] | None:
    if value is not None and not isinstance(getattr(value, "pattern", value), str):
        raise TypeError(f"{name} must be a regular expression for text, not {value!r}")
    try:
        return None if value is None else re.compile(value)
    except (re.error, OverflowError, RecursionError) as error:
        raise OptionError(f"`{name}` is not a valid regular expression ({error}): {value!r}") from None


def _master_address(address: str | None) -> str | None:
    if not isinstance(address, str | None):
        raise TypeError(f"master_addr must be a string, not {address!r}")
    if address is not None and (address.count(":") == 1 or not re.fullmatch(r"[\w.:%\[\]-]+", address)):
        raise OptionError(
            f"`master_addr` must be a host's name or address, not {address!r}: give a port by `master_port`"
        )
    return address


def _readers(stdin: str | int | None) -> str | int:
    """A rank's number, or one of the three words."""
    text = "none" if stdin is None else str(stdin)
    if text.isascii() and text.isdigit():
        return int(text)
    if text not in STDIN_WORDS:
        raise ValueError(f"stdin must be one of 'none', 'all' and 'prompt', or a rank's number, not {stdin!r}")
    return text


def checked_words(args: Words) -> list[str]:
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


def checked_variables(env: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(env, Mapping) or not all(isinstance(text, str) for item in env.items() for text in item):
        raise TypeError(f"env must map strings to strings, not {env!r}")
    for name, value in env.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name!r} cannot be an environment variable: it needs a name without =, and no NUL")
        os.fsencode(name + value)  # raises for text that the system cannot take
    return dict(env)
