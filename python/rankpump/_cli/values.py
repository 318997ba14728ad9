"""Reads the values of flags."""

import argparse
import os
import re

from rankpump._launch.options import HIGHEST_PORT, STDIN_WORDS
from rankpump._sinks.base import SMALLEST_LOG_LIMIT
from rankpump._util import checks, ranges


def natural(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"must be a whole number, at least {least}, not {text!r}")
    return int(text)


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise argparse.ArgumentTypeError(
            f"{text!r} is no regular expression ({error}); --contains takes text"
        ) from None


def seconds(text: str) -> float:
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be 0 or more seconds, not {text!r}")


def size(text: str) -> int:
    try:
        return checks.size("the limit", text, SMALLEST_LOG_LIMIT)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def rank_numbers(text: str) -> list[int] | str:
    if text == "all":
        return text
    try:
        return [int(number) for number in ranges.expand(text)]
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error}: give numbers as in 0,4-7, or all") from None


def variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise argparse.ArgumentTypeError(f"{name} is not set here, so there is no value to pass on")
    return name, value if equals else os.environ[name]


def rank_count(text: str) -> int | str:
    if text in ("gpu", "cpu", "auto"):
        return text
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number, at least 1, or gpu, cpu or auto, not {text!r}")
    return int(text)


def node_count(text: str) -> int:
    """Reads a count of nodes. It refuses torchrun's MIN:MAX, which is for nodes that come and go."""
    least, colon, most = text.partition(":")
    if colon and least != most:
        raise argparse.ArgumentTypeError(f"{text!r} needs a rendezvous: use torchrun --logs-specs rankpump for that")
    return natural(least, 1)


def port(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= HIGHEST_PORT:
        raise argparse.ArgumentTypeError(f"must be a port from 1 to {HIGHEST_PORT}, not {text!r}")
    return int(text)


def readers(text: str) -> int | str:
    if text not in STDIN_WORDS and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be none, all, prompt or a rank's number, not {text!r}")
    return int(text) if text.isdecimal() else text
