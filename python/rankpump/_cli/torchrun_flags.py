"""The flags that a user of torchrun may bring along: some are other names for ours, and the rest get advice."""

import argparse
import os

from rankpump._cli import values
from rankpump._cli.parser import Parser

_KEEP_TORCHRUN = "keep torchrun, with --logs-specs rankpump"
_NO_RENDEZVOUS = f"give --nnodes, --node-rank, --master-addr and --master-port; or for a rendezvous {_KEEP_TORCHRUN}"
_ALWAYS_BOTH = "give --log-dir DIR, which keeps all output, while --ranks and --stderr-ranks choose what is shown"
_NOT_NEEDED = "leave it out"

_ADVICE = {
    ("--rdzv-backend", "--rdzv-endpoint", "--rdzv-id", "--rdzv-conf"): _NO_RENDEZVOUS,
    ("--tee", "-t", "--redirects", "-r"): _ALWAYS_BOTH,
    ("--local-ranks-filter",): "give --ranks, with global numbers",
    ("--log-line-prefix-template",): "give --prefix, such as '[{host}:{rank}] '",
    ("--duplicate-stdout-filters", "--duplicate-stderr-filters"): "give --contains TEXT, here or to `rankpump logs`",
    ("--local-addr",): "give --master-addr",
    ("--role",): "give --env ROLE_NAME=NAME",
    ("--no-python",): f"{_NOT_NEEDED}, since any program can be the command; -m runs a module",
    ("--run-path", "--start-method"): f"{_NOT_NEEDED}, since each rank is a program of its own; -m runs a module",
    ("--monitor-interval",): f"{_NOT_NEEDED}, since exits are noticed at once; --hang-timeout finds hangs",
    ("--exit-barrier-timeout",): f"{_NOT_NEEDED}, since nodes do not wait for each other; --timeout limits the job",
    ("--signals-to-handle",): f"{_NOT_NEEDED}: INT, TERM and HUP stop the job, and other signals go on to the ranks",
    ("--logs-specs", "--event-log-handler"): "give --log-dir DIR, which records the events too",
    ("--numa-binding", "--virtual-local-rank"): f"do that in a script around the command, or {_KEEP_TORCHRUN}",
}


class _Advise(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, _: object, value: object, flag: str | None = None) -> None:
        parser.error(f"{flag} is a flag of torchrun that rankpump lacks: {self.const}")


def add_to(parser: Parser) -> None:
    add = parser.group("torchrun")  # the help leaves out a group that has only hidden flags
    add("--nproc-per-node", type=values.rank_count, help=argparse.SUPPRESS)
    add("--shutdown-timeout", type=values.seconds, help=argparse.SUPPRESS)
    for flags, advice in _ADVICE.items():
        add(*flags, action=_Advise, nargs="?", const=advice, dest=argparse.SUPPRESS, help=argparse.SUPPRESS)


def translate(parser: Parser, options: argparse.Namespace) -> None:
    """Moves the values of torchrun's flags to ours."""
    for theirs, ours in (("nproc_per_node", "n"), ("shutdown_timeout", "stop_timeout")):
        if (value := getattr(options, theirs)) is not None:
            if getattr(options, ours) not in (None, value):
                parser.error(f"{_flag(ours)} and {_flag(theirs)} are one setting, but have different values")
            setattr(options, ours, value)
    if options.standalone:
        alone = {"nnodes": 1, "node_rank": 0, "hosts": None, "hostfile": None}
        if other := next((name for name, value in alone.items() if getattr(options, name) not in (None, value)), None):
            parser.error(
                f"--standalone means this node alone, so it cannot go with {_flag(other)} {getattr(options, other)}"
            )
        options.nnodes, options.node_rank = 1, 0
        os.environ.pop("MASTER_PORT", None)  # as in torchrun, the job then gets a free port
        if options.master_addr is None and "MASTER_ADDR" not in dict(options.env):
            options.master_addr = "127.0.0.1"  # an inherited one may be another node's


def _flag(name: str) -> str:
    return "-n" if name == "n" else "--" + name.replace("_", "-")
