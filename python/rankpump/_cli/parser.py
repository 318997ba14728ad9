"""What the parsers of all subcommands share: their form, and the flags for output."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from rankpump._cli import values

AddFlag = Callable[..., None]


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        # argparse makes one for every flag, and would import shutil to ask for the width.
        super().__init__(prog, max_help_position=32, width=100)


class Parser(argparse.ArgumentParser):
    def __init__(
        self, prog: str, usage: str, description: str, epilog: str | None = None, lists_help: bool = True
    ) -> None:
        # No abbreviations: a flag added later would break the scripts that used one.
        super().__init__(
            prog, usage, description, epilog, formatter_class=_Formatter, allow_abbrev=False, add_help=lists_help
        )
        if not lists_help:
            self.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\nusage: {self.usage}\n`{self.prog} --help` says more.\n")

    def group(self, title: str) -> AddFlag:
        """Begins a section of the help. Each flag that is added to it can also be typed with `_` for `-`."""
        section = self.add_argument_group(title)

        def add(*names: str, **settings: Any) -> None:
            action = section.add_argument(*names, **settings)
            if spellings := ["--" + name[2:].replace("-", "_") for name in names if "-" in name[2:]]:
                settings.update(dest=action.dest, help=argparse.SUPPRESS)
                section.add_argument(*spellings, **settings)

        return add


def add_output_flags(parser: Parser, prefix: str, reads_logs: bool = False, add_main: AddFlag | None = None) -> None:
    """`add_main` adds to the group at the top of the help, where the flags that most users need then go."""
    add = parser.group("console")
    fields = "{rank} {local_rank} {host} {label} {stream} {pid} {time}"
    add(
        "--prefix",
        default=prefix,
        metavar="TEMPLATE",
        help=f"text before each line, with {fields} (default: {prefix!r})",
    )
    (add_main or add)("--ranks", type=values.rank_numbers, metavar="0,4-7", help="show only these ranks")
    (add_main or add)(
        "--stderr-ranks",
        type=values.rank_numbers,
        metavar="LIST",
        help="show stderr of these ranks, or all (default: as --ranks)",
    )
    add("--contains", action="append", metavar="TEXT", help="show only lines with TEXT (repeatable)")
    matches = "as --contains, with a regular expression of Python's"
    add("--match", action="append", dest="contains", type=values.pattern, metavar="REGEX", help=matches)
    add("--exclude", action="append", metavar="TEXT", help="hide lines with TEXT (repeatable)")
    add("--fold", action="store_true", help="show identical lines of several ranks once")
    add("--group", action="store_true", help="show each rank's output as one block when it ends")
    add("--color", choices=("auto", "always", "never"), default="auto", help="colour the prefixes (default: auto)")
    overflow, policies = "block" if reads_logs else "spill", ("spill", "block", "drop")
    add(
        "--overflow",
        choices=policies,
        default=overflow,
        help=f"what the console does when it falls behind (default: {overflow})",
    )
    add = parser.group("copies" if reads_logs else "logs, which the filters above do not affect")
    if reads_logs:
        parser.set_defaults(log_dir=None, log_limit=None)
    else:
        (add_main or add)(
            "--log-dir", metavar="DIR", help="keep all output, for `logs` and `report`; {run} becomes the run's id"
        )
        add("--log-limit", type=values.size, metavar="SIZE", help="keep only so much of each stream, such as 500M")
    add("--json", metavar="FILE", help="write a JSON object for each line")
    parser.group("engine")("--engine", choices=("auto", "rust", "python"), help="default: RANKPUMP_ENGINE, else auto")
