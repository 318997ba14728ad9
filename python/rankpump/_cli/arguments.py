"""The command's flags."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from rankpump._engine.choice import choose
from rankpump._sinks.base import SMALLEST_LOG_LIMIT
from rankpump._util import checks, ranges
from rankpump._version import VERSION

_RUN_EPILOG = """\
Each rank gets RANK, LOCAL_RANK, WORLD_SIZE, LOCAL_WORLD_SIZE, MASTER_ADDR and MASTER_PORT.
Ctrl-\\ shows where Python ranks are, if py-spy is installed. The job goes on.

exit status:
  the code of the rank that failed first (128 + N for signal N), or
  2         bad usage                 126, 127  a rank cannot start
  74        a log or console failed   128 + N   interrupted by signal N
  124       timed out or hung         141       the reader of stdout left

examples:
  rankpump run -n 4 python train.py
  rankpump run -n 8 --hosts 'node[01-16]' --fold --log-dir logs python train.py
"""


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        # argparse makes one for every flag, and would import shutil to ask for the width.
        super().__init__(prog, max_help_position=32, width=100)


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, usage: str, description: str, epilog: str | None = None) -> None:
        # No abbreviations: a flag added later would break the scripts that used one.
        super().__init__(prog, usage, description, epilog, formatter_class=_Formatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\nusage: {self.usage}\n`{self.prog} --help` says more.\n")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    action, *rest = argv or [""]
    parsers = {"run": _run_parser, "follow": _follow_parser, "logs": _logs_parser, "report": _report_parser}
    if action not in parsers:
        _parse_top_level(argv)
    parser = parsers[action]()
    options = parser.parse_args(rest) if action == "run" else parser.parse_intermixed_args(rest)
    options.action = action
    if action == "run":
        options.command = options.command[1:] if options.command[:1] == ["--"] else options.command
        if not options.command:
            parser.error("give a command to run")
    return options


def _parse_top_level(argv: Sequence[str]) -> NoReturn:
    parser = _Parser(
        "rankpump",
        "rankpump {run,follow,logs,report} ...",
        "Shows the output of many processes in whole labelled lines, and loses none of it.",
        "commands:\n"
        "  run     start ranks, here or on other hosts\n"
        "  follow  show files as they grow\n"
        "  logs    show a log folder's lines, in order of time\n"
        "  report  say how the job in a log folder has ended, and why\n\n"
        "`rankpump COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="store_true", help="show the version and the engine")
    if argv and not argv[0].startswith("-"):
        parser.error(f"unknown command {argv[0]!r}")
    if not parser.parse_args(argv[:1]).version:
        parser.error("give a command")
    print(f"rankpump {VERSION} ({choose(None)} engine)")
    sys.exit(0)


def _run_parser() -> _Parser:
    parser = _Parser(
        "rankpump run",
        "rankpump run -n N [options] [--] COMMAND...",
        "Starts N ranks of a command and shows all their output. The first failure stops the others.",
        _RUN_EPILOG,
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    add = parser.add_argument_group("ranks").add_argument
    add("-n", type=_positive, default=1, help="how many; with hosts or under srun, on each node (default: 1)")
    add(
        "--env",
        type=_variable,
        action="append",
        metavar="NAME[=VALUE]",
        help="set, or pass on, a variable (repeatable)",
    )
    add("--stdin", choices=("none", "0", "all"), default="none", help="who gets our input (default: none)")
    add("--pty", action="store_true", help="give each stream a pseudo-terminal, so that programs do not buffer")
    add("--merge-stderr", action="store_true", help="send each rank's stderr into its stdout, in exact order")
    add = parser.add_argument_group("starting and ending").add_argument
    add("--ready", metavar="TEXT", help="fail unless each rank prints a line with TEXT")
    add("--ready-timeout", type=_seconds, metavar="SECONDS", help="how long they have for that")
    add("--timeout", type=_seconds, metavar="SECONDS", help="stop the ranks after this long")
    add(
        "--hang-timeout",
        type=_some_seconds,
        metavar="SECONDS",
        help="when no rank prints for this long, show their stacks and stop them",
    )
    add(
        "--stop-timeout",
        type=_seconds,
        default=5.0,
        metavar="SECONDS",
        help="from SIGTERM to SIGKILL, for ranks to save their work; inf waits (default: 5)",
    )
    add("--keep-going", action="store_true", help="let the other ranks go on when one fails")
    add(
        "--max-restarts",
        type=_natural,
        default=0,
        metavar="N",
        help="start all ranks again after a failure or hang, N times",
    )
    add(
        "--grace",
        type=_seconds,
        default=2.0,
        metavar="SECONDS",
        help="how long a descendant may hold a pipe (default: 2)",
    )
    add(
        "--warn-silent",
        type=_seconds,
        metavar="SECONDS",
        help="warn of ranks that have stopped printing for this long",
    )
    add = parser.add_argument_group("other hosts").add_argument
    add("--hosts", metavar="A,B", help="run on these by ssh; node[01-16], user@host and host:N work")
    add("--hostfile", metavar="FILE", help="the same, a host a line; slots=N or host:N overrides -n")
    add("--ssh", metavar="COMMAND", help="in place of ssh, such as 'ssh -p 2222'")
    _add_output_options(parser, "[{rank}] ")
    return parser


def _follow_parser() -> _Parser:
    parser = _Parser(
        "rankpump follow",
        "rankpump follow [options] FILE_OR_GLOB...",
        "Shows files as they grow, until Ctrl-C. Each file is a rank, and need not exist yet.\n"
        "Quote a glob, and it also picks up the files that appear later.",
        "example:\n  rankpump follow 'slurm-1234-*.out'",
    )
    parser.add_argument("paths", nargs="+", metavar="FILE_OR_GLOB", help=argparse.SUPPRESS)
    parser.add_argument("--once", action="store_true", help="read what is there now, and end")
    parser.add_argument("--timeout", type=_seconds, metavar="SECONDS", help="end after this long")
    _add_output_options(parser, "[{label}] ")
    return parser


def _logs_parser() -> _Parser:
    parser = _folder_parser(
        "logs",
        "Shows the lines of a log folder's last run on stdout, from all ranks, attempts and nodes, in order of time.\n"
        "The launcher's events come between them, on stderr.",
        "A TIME is 03:14, 2026-01-31 03:14:07, or 10m, 90s or 2h before the run's end.\n\n"
        "example:\n  rankpump logs logs --since 10m --prefix '{time} [{rank}] '",
    )
    add = parser.add_argument_group("which lines").add_argument
    add("--since", metavar="TIME", help="from this time on")
    add("--until", metavar="TIME", help="up to this time")
    add("--tail", type=_natural, metavar="N", help="the last N")
    add("--attempt", type=_natural, metavar="N", help="of this attempt, counted from 0")
    add("--follow", action="store_true", help="go on until the job ends")
    _add_output_options(parser, "[{rank}] ", reads_logs=True)
    return parser


def _report_parser() -> _Parser:
    parser = _folder_parser(
        "report",
        "Says how a log folder's last run has ended, and which rank caused a failure, for all its nodes together.",
        "The exit status is 0 only if the job has succeeded, and 2 if the folder cannot be read.",
    )
    parser.add_argument("--json", action="store_true", help="print the final result, with the fields of result.json")
    parser.add_argument("--html", metavar="FILE", help="also write a page, with a picture of ranks against time")
    return parser


def _folder_parser(action: str, description: str, epilog: str) -> _Parser:
    parser = _Parser(f"rankpump {action}", f"rankpump {action} [options] DIR", description, epilog)
    parser.add_argument("folder", metavar="DIR", help=argparse.SUPPRESS)
    parser.add_argument("--run", metavar="ID", help="an earlier run in the folder")
    return parser


def _add_output_options(parser: _Parser, prefix: str, reads_logs: bool = False) -> None:
    add = parser.add_argument_group("console").add_argument
    fields = "{rank} {local_rank} {host} {label} {stream} {pid} {time}"
    add("--prefix", default=prefix, metavar="TEMPLATE", help=f"with {fields} (default: {prefix!r})")
    add("--ranks", type=_rank_numbers, metavar="0,4-7", help="show only these ranks")
    add("--contains", action="append", metavar="TEXT", help="show only lines with TEXT (repeatable)")
    matches = "as --contains, with a regular expression of Python's"
    add("--match", action="append", dest="contains", type=_pattern, metavar="REGEX", help=matches)
    add("--exclude", action="append", metavar="TEXT", help="hide lines with TEXT (repeatable)")
    add("--fold", action="store_true", help="show identical lines of several ranks once")
    add("--group", action="store_true", help="show each rank's output as one block when it ends")
    add("--color", choices=("auto", "always", "never"), default="auto", help="colour the prefixes (default: auto)")
    overflow, policies = "block" if reads_logs else "spill", ("spill", "block", "drop")
    add("--overflow", choices=policies, default=overflow, help=f"when it falls behind (default: {overflow})")
    add = parser.add_argument_group("copies" if reads_logs else "logs, which always get everything").add_argument
    if reads_logs:
        parser.set_defaults(log_dir=None, log_limit=None)
    else:
        add("--log-dir", metavar="DIR", help="a folder for `logs` and `report`; {run} in it becomes the run's id")
        add("--log-limit", type=_size, metavar="SIZE", help="keep only so much of each stream, such as 500M")
    add("--json", metavar="FILE", help="a JSON object for each line")
    parser.add_argument("--engine", choices=("auto", "rust", "python"), help="default: RANKPUMP_ENGINE, else auto")


def _natural(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"must be a whole number, at least {least}, not {text!r}")
    return int(text)


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise argparse.ArgumentTypeError(
            f"{text!r} is no regular expression ({error}); --contains takes text"
        ) from None


def _positive(text: str) -> int:
    return _natural(text, least=1)


def _seconds(text: str) -> float:
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be 0 or more seconds, not {text!r}")


def _some_seconds(text: str) -> float:
    if not (seconds := _seconds(text)):
        raise argparse.ArgumentTypeError("must be more than 0 seconds")
    return seconds


def _size(text: str) -> int:
    try:
        return checks.size("the limit", text, SMALLEST_LOG_LIMIT)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _rank_numbers(text: str) -> list[int]:
    try:
        return [int(number) for number in ranges.expand(text)]
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise argparse.ArgumentTypeError(f"{name} is not set here, so there is no value to pass on")
    return name, value if equals else os.environ[name]
