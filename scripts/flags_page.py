"""Prints docs/flags.md, from the command's own parsers. `make docs` runs it."""

import argparse

from rankpump._cli.arguments import PARSERS

HEAD = """\
# Flags

<!-- `make docs` writes this page from the command's parsers. To change it, change their help. -->

These are the options that `--help` lists. [The command](command.md) explains signals, stopping and exit statuses.
In a flag such as `--log-dir`, you may type `_` for the `-` between words."""


def table(actions):
    yield "\n| Flag | Meaning |\n|---|---|"
    for action in actions:
        value = "{" + ",".join(action.choices) + "}" if action.choices else action.metavar or action.dest.upper()
        names = (f"`{name}`" if action.nargs == 0 else f"`{name} {value}`" for name in action.option_strings)
        yield f"| {', '.join(names)} | {action.help} |"


def page():
    yield HEAD
    for build in PARSERS.values():
        parser = build()
        yield f"\n## {parser.prog}\n\n`{parser.usage}`"
        for group in parser._action_groups:
            if shown := [
                flag for flag in group._group_actions if flag.help != argparse.SUPPRESS and flag.dest != "help"
            ]:
                yield f"\n**{group.title[0].upper()}{group.title[1:]}**"
                yield from table(shown)


print(*page(), sep="\n")
