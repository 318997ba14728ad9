"""Has the engine start a process for `spawn`, where the arguments allow. That takes a fraction of `Popen`'s time."""

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from rankpump._engine.interface import Engine, Input, ProcessSpec, StartOptions
from rankpump._os import programs
from rankpump._os.abilities import ENGINE_STARTS_RANKS
from rankpump._os.descendants import adopt_session
from rankpump._os.process import Command, StartedPopen
from rankpump._os.watchdog import WATCHDOG
from rankpump._state.rank_state import RankState

_KNOWN_OPTIONS = frozenset(("stdin", "stdout", "stderr", "env", "cwd", "shell"))
_INPUTS: dict[int | None, Input] = {subprocess.DEVNULL: "null", subprocess.PIPE: "pipe", None: "inherited"}


class QuickStarter:
    """Only the starter's thread uses it."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._is_possible = engine, ENGINE_STARTS_RANKS
        self._spare: list[int] = []

    def start(self, rank: RankState, args: Command, options: dict[str, Any]) -> dict[str, int] | None:
        """Gives the rank its process, and returns our ends of the pipes. If it returns None, nothing has started.

        It leaves every error to `Popen`, which meets it again and describes it.
        """
        if not (self._is_possible and _are_plain(options)):
            return None
        try:
            words = _words(args, options.get("shell"))
            env, cwd = _variables(options.get("env")), options.get("cwd")
            cwd = None if cwd is None else os.fsdecode(cwd)
            program = words[0] if os.sep in words[0] else programs.find(words[0], _search_path(env), cwd)
            self._spare = self._spare or self._engine.spare_descriptors()
        except (OSError, TypeError, ValueError):
            return None
        sys.audit("subprocess.Popen", words[0], words, cwd, env)
        common = StartOptions(env, cwd, options["stderr"] == subprocess.STDOUT, self._spare, WATCHDOG.descriptor())
        spec = ProcessSpec(rank.key, program, words, {}, _INPUTS[options["stdin"]])
        started, error = self._engine.start(common, [spec])
        if not started:
            self._is_possible = not isinstance(error, NotImplementedError)
            return None
        pid, rank.is_watched, pipes = started[0]
        rank.control = adopt_session(StartedPopen(args, pid))
        return pipes

    def close(self) -> None:
        self._is_possible = False
        while self._spare:
            os.close(self._spare.pop())


def _are_plain(options: dict[str, Any]) -> bool:
    """Says whether the engine knows all these options. A `Popen` that a test has replaced must be called, too."""
    has_pipes = options["stdout"] == subprocess.PIPE and options["stderr"] in (subprocess.PIPE, subprocess.STDOUT)
    is_stdin_known = isinstance(options["stdin"], int | None) and options["stdin"] in _INPUTS
    is_popen_real = subprocess.Popen is StartedPopen.__base__
    return has_pipes and is_stdin_known and is_popen_real and _KNOWN_OPTIONS.issuperset(options)


def _words(args: Command, is_for_shell: object) -> list[str]:
    if is_for_shell and isinstance(args, str):
        return ["/bin/sh", "-c", args]
    if is_for_shell or not isinstance(args, list | tuple):
        raise TypeError("Popen has rules of its own for these")
    return list(map(os.fsdecode, args))


def _variables(env: Mapping[str, str] | None) -> dict[str, str] | None:
    if env is None:
        return None
    variables = dict(env)
    if "=" in "".join(variables) or not all(type(value) is str for value in variables.values()):
        raise ValueError("Popen converts or refuses these")
    return variables


def _search_path(env: Mapping[str, str] | None) -> str:
    return (os.environ if env is None else env).get("PATH", os.defpath)
