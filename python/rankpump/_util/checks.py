"""Checks of arguments, with messages that name the argument."""

import functools
import math
import operator
import re
import signal
import types
from collections.abc import Collection
from typing import SupportsIndex, TypeVar

_Text = TypeVar("_Text", bound=str)

_LAZY_CODE = 0x20 | 0x80 | 0x200  # CO_GENERATOR, CO_COROUTINE and CO_ASYNC_GENERATOR; `inspect` is slow to import
_LAZY_TYPES = frozenset((types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType))


def whole_number(name: str, value: SupportsIndex, least: int = 0, most: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if (number := operator.index(value)) < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if most is not None and number > most:
        raise ValueError(f"{name} must be at most {most}, not {number}")
    return number


def seconds(name: str, value: float | None, is_time_left: bool = False) -> float | None:
    """Checks a number of seconds. None and infinity both mean no limit.

    A wait's timeout `is_time_left`: callers work it out from a deadline of their own, so it may be below zero.
    """
    if value is None:
        return None
    if not hasattr(value, "__float__") or (isinstance(value, bool) and not is_time_left):
        raise TypeError(f"{name} must be a number of seconds or None, not {value!r}")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf if value > 0 else -math.inf
    if math.isnan(number) or (number < 0 and not is_time_left):
        raise ValueError(f"{name} must be 0 or more seconds, not {value}")
    return None if number == math.inf else max(0.0, number)


def size(name: str, value: SupportsIndex | str, least: int, most: int | None = None) -> int:
    """A number of bytes, or text such as "500M" or "2 GiB". K, M, G and T are powers of 1,000."""
    if isinstance(value, str):
        if not (found := re.fullmatch(r"\s*([0-9]{1,18}(?:\.[0-9]+)?)\s*(?:([kmgt])(i?))?b?\s*", value.lower())):
            raise ValueError(f"{name} must be a size such as 500M or 2GiB, not {value!r}")
        value = round(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " "))
    return whole_number(f"{name}, in bytes,", value, least, most)


def one_of(name: str, value: _Text, choices: Collection[str]) -> _Text:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def signal_number(value: SupportsIndex) -> int:
    return whole_number("signal", value, most=signal.NSIG - 1)


def terminate_function(function: object) -> None:
    if function is not None and not callable(function):
        raise TypeError(f"terminate must be a function of no arguments, not {function!r}")
    runs_when_called("terminate", function)


def runs_when_called(name: str, function: object, advice: str = "give a plain function") -> None:
    """Refuses an async function or a generator, which does nothing when called. `has_run` finds wrapped ones."""
    while isinstance(function, functools.partial):
        function = function.func
    for called in (function, type(function).__call__):
        flags = getattr(getattr(called, "__code__", None), "co_flags", 0)
        if isinstance(flags, int) and flags & _LAZY_CODE:
            raise TypeError(f"{name} cannot await an async function or run a generator: {advice}")


def has_run(name: str, returned: object, advice: str = "give a plain function") -> None:
    if type(returned) in _LAZY_TYPES:
        if isinstance(returned, types.CoroutineType):
            returned.close()  # or Python would warn too
        raise TypeError(f"{name} cannot await an async function or run a generator: {advice}")
