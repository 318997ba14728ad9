"""The flags that a user of torchrun may bring along: some are other names for ours, and the rest get advice."""

import argparse
import os
from collections.abc import Callable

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

# By the name of torchrun's flag: ours, and how to read its value.
_VARIABLES: dict[str, tuple[str, Callable[[str], object]]] = {
    "nnodes": ("nnodes", values.node_count),
    "node_rank": ("node_rank", values.natural),
    "master_addr": ("master_addr", str),
    "master_port": ("master_port", values.port),
    "nproc_per_node": ("n", values.rank_count),
    "max_restarts": ("max_restarts", values.natural),
    "shutdown_timeout": ("stop_timeout", values.seconds),
    "log_dir": ("log_dir", str),
}
_PLACING = ("nnodes", "node_rank", "master_addr", "master_port", "standalone", "rdzv_endpoint")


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
    _take_variables(parser, options)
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


def _take_variables(parser: Parser, options: argparse.Namespace) -> None:
    """Fills in the flags that were not given from torchrun's variables, which Kubeflow sets."""
    if "TORCHELASTIC_RUN_ID" in os.environ:  # we are inside a rank, so they were meant for its launcher
        return
    given = {name[4:].lower(): text for name, text in os.environ.items() if name.startswith("PET_") and text}
    if options.slurm or options.hosts is not None or options.hostfile is not None or options.standalone:
        given = {name: text for name, text in given.items() if name not in _PLACING}
    options.standalone |= given.get("standalone", "0") != "0"
    for theirs, (ours, read) in _VARIABLES.items():
        if theirs in given and getattr(options, ours) is None and not (options.standalone and theirs in _PLACING):
            try:
                setattr(options, ours, read(given[theirs]))
            except argparse.ArgumentTypeError as error:
                parser.error(f"PET_{theirs.upper()}: {error}")
    if "rdzv_endpoint" in given and (options.nnodes or 1) > 1 and options.node_rank is None:
        parser.error(f"PET_RDZV_ENDPOINT asks for a rendezvous, which rankpump lacks: {_NO_RENDEZVOUS}")


def _flag(name: str) -> str:
    return "-n" if name == "n" else "--" + name.replace("_", "-")
