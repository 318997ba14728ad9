"""Reads the command line. run_flags.py has the flags of `run`."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from rankpump._cli import run_flags, values
from rankpump._cli.parser import Parser, add_output_flags
from rankpump._engine.choice import choose
from rankpump._version import VERSION


def parse(argv: Sequence[str]) -> argparse.Namespace:
    action, *rest = argv or [""]
    if action not in PARSERS:
        _parse_top_level(argv)
    options = run_flags.parse(rest) if action == "run" else PARSERS[action]().parse_intermixed_args(rest)
    options.action = action
    return options


def _parse_top_level(argv: Sequence[str]) -> NoReturn:
    parser = Parser(
        "rankpump",
        "rankpump {run,follow,logs,report,stacks} ...",
        "Shows the output of many processes in whole labelled lines, and loses none of it.",
        "commands:\n"
        "  run     start ranks, here or on other hosts\n"
        "  follow  show files as they grow\n"
        "  logs    show a log folder's lines, in order of time\n"
        "  report  say how the job in a log folder has ended, and why\n"
        "  stacks  show where the ranks of a running job are, by its log folder\n\n"
        "`rankpump COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="store_true", help="show the version and the engine")
    if argv and not argv[0].startswith("-"):
        parser.error(f"unknown command {argv[0]!r}")
    if not parser.parse_args(argv[:1]).version:
        parser.error("give a command")
    print(f"rankpump {VERSION} ({choose(None)} engine)")
    sys.exit(0)


def _follow_parser() -> Parser:
    parser = Parser(
        "rankpump follow",
        "rankpump follow [options] FILE_OR_GLOB...",
        "Shows files as they grow, until Ctrl-C. Each file is a rank, and need not exist yet.\n"
        "Quote a glob, and it also picks up the files that appear later.",
        "example:\n  rankpump follow 'slurm-1234-*.out'",
    )
    parser.add_argument("paths", nargs="+", metavar="FILE_OR_GLOB", help=argparse.SUPPRESS)
    parser.add_argument("--once", action="store_true", help="read what is there now, and end")
    parser.add_argument("--timeout", type=values.seconds, metavar="SECONDS", help="end after this long")
    add_output_flags(parser, "[{label}] ")
    return parser


def _logs_parser() -> Parser:
    parser = _folder_parser(
        "logs",
        "Shows the lines of a log folder's last run on stdout, from all ranks, attempts and nodes, in order of time.\n"
        "The launcher's events come between them, on stderr.",
        "A TIME is 03:14, 2026-01-31 03:14:07, or 10m, 90s or 2h before the run's end.\n\n"
        "example:\n  rankpump logs logs --since 10m --prefix '{time} [{rank}] '",
    )
    add = parser.group("which lines")
    add("--since", metavar="TIME", help="from this time on")
    add("--until", metavar="TIME", help="up to this time")
    add("--tail", type=values.natural, metavar="N", help="the last N of those that the other flags choose")
    add("--attempt", type=values.natural, metavar="N", help="of this attempt, counted from 0")
    add("--follow", action="store_true", help="go on until the job ends")
    add_output_flags(parser, "[{rank}] ", reads_logs=True)
    return parser


def _report_parser() -> Parser:
    parser = _folder_parser(
        "report",
        "Says how a job's last run has ended, and which rank caused a failure, for all its nodes together.\n"
        "PATH is a log folder of rankpump's, or the logs of another launcher: files such as slurm-123.out,\n"
        "also as .gz, a folder of torchrun's or submitit's, or - for stdin.",
        "The exit status is 0 only if a log folder shows that the job succeeded, and 2 if the logs cannot be read.",
        takes_several=True,
    )
    parser.add_argument("--json", action="store_true", help="print the final result, with the fields of result.json")
    parser.add_argument("--html", metavar="FILE", help="also write a page, with a picture of ranks against time")
    return parser


def _stacks_parser() -> Parser:
    parser = _folder_parser(
        "stacks",
        "Asks the launchers of a running job where its Python ranks are, through the job's log folder. So it works\n"
        "from any host that can write to that. The nodes need py-spy. The job goes on.",
        "The exit status is 1 if a launcher has not answered, or no rank has a stack.",
    )
    help_text = "how long to wait for the answers (default: 30)"
    parser.add_argument("--timeout", type=values.seconds, default=30.0, metavar="SECONDS", help=help_text)
    return parser


def _folder_parser(action: str, description: str, epilog: str, takes_several: bool = False) -> Parser:
    usage = f"rankpump {action} [options] {'PATH...' if takes_several else 'DIR'}"
    parser = Parser(f"rankpump {action}", usage, description, epilog)
    if takes_several:
        parser.add_argument("paths", nargs="+", metavar="PATH", help=argparse.SUPPRESS)
    else:
        parser.add_argument("folder", metavar="DIR", help=argparse.SUPPRESS)
    parser.add_argument("--run", metavar="ID", help="an earlier run in the folder")
    return parser


PARSERS = {
    "run": run_flags.build_parser,
    "follow": _follow_parser,
    "logs": _logs_parser,
    "report": _report_parser,
    "stacks": _stacks_parser,
}
