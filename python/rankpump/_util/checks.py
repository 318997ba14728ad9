"""Checks of arguments, with messages that name the argument."""

import math
import operator
from collections.abc import Collection
from typing import SupportsIndex


def whole_number(name: str, value: SupportsIndex, least: int = 0, most: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if (number := operator.index(value)) < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if most is not None and number > most:
        raise ValueError(f"{name} must be at most {most}, not {number}")
    return number


def seconds(name: str, value: float | None, is_time_left: bool = False) -> float | None:
    """None and infinity both mean no limit.

    A wait's timeout `is_time_left`: callers work it out from a deadline of their own, so it may be below zero.
    """
    if value is None:
        return None
    if not hasattr(value, "__float__") or (isinstance(value, bool) and not is_time_left):
        raise TypeError(f"{name} must be a number of seconds or None, not {value!r}")
    number = float(value)
    if math.isnan(number) or (number < 0 and not is_time_left):
        raise ValueError(f"{name} must be 0 or more seconds, not {value}")
    return None if number == math.inf else max(0.0, number)


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
