"""Turns the arguments of `spawn` into those of the engine's `start`, which takes a fraction of `Popen`'s time."""

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from rankpump._engine.interface import Input, ProcessSpec, StartOptions
from rankpump._os import programs
from rankpump._os.abilities import ENGINE_STARTS_RANKS
from rankpump._os.process import Child, Command
from rankpump._os.watchdog import WATCHDOG

_KNOWN_OPTIONS = frozenset(("stdin", "stdout", "stderr", "env", "cwd", "shell"))
_INPUTS: dict[int | None, Input] = {subprocess.DEVNULL: "null", subprocess.PIPE: "pipe", None: "inherited"}


def plan_start(key: int, args: Command, options: dict[str, Any]) -> tuple[StartOptions, list[ProcessSpec]] | None:
    """Gives the arguments for the engine's `start`, or None if the process needs `Popen`.

    Every error is left to `Popen` too, which meets it again and describes it.
    """
    if not (ENGINE_STARTS_RANKS and _are_plain(options)):
        return None
    try:
        words = _words(args, options.get("shell"))
        env, cwd = _variables(options.get("env")), options.get("cwd")
        cwd = None if cwd is None else os.fsdecode(cwd)
        os.fsencode("".join([*words, cwd or "", *(env or ()), *(env or {}).values()]))  # it raises for a bad character
        program = words[0] if os.sep in words[0] else programs.find(words[0], _search_path(env), cwd)
    except (OSError, TypeError, ValueError):
        return None
    sys.audit("subprocess.Popen", words[0], words, cwd, env)
    common = StartOptions(env, cwd, options["stderr"] == subprocess.STDOUT, WATCHDOG.descriptor())
    return common, [ProcessSpec(key, program, words, {}, _INPUTS[options["stdin"]])]


def _are_plain(options: dict[str, Any]) -> bool:
    """Says whether the engine knows all these options. A `Popen` that a test has replaced must be called, too."""
    has_pipes = options["stdout"] == subprocess.PIPE and options["stderr"] in (subprocess.PIPE, subprocess.STDOUT)
    is_stdin_known = options["stdin"] in (subprocess.DEVNULL, subprocess.PIPE, None)
    is_popen_real = subprocess.Popen is Child.__base__
    return has_pipes and is_stdin_known and is_popen_real and _KNOWN_OPTIONS.issuperset(options)


def _words(args: Command, is_for_shell: object) -> list[str]:
    if is_for_shell and isinstance(args, str):
        return ["/bin/sh", "-c", args]
    if is_for_shell or not isinstance(args, (list, tuple)):
        raise TypeError("Popen has rules of its own for these")
    return [word if type(word) is str else os.fsdecode(word) for word in args]


def _variables(env: Mapping[str, str] | None) -> dict[str, str] | None:
    if env is None:
        return None
    variables = dict(env)
    if "=" in "".join(variables) or not all(type(value) is str for value in variables.values()):
        raise ValueError("Popen converts or refuses these")
    return variables


def _search_path(env: Mapping[str, str] | None) -> str:
    return (os.environ if env is None else env).get("PATH", os.defpath)
