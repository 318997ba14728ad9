"""The flags of `rankpump run`."""

import argparse
from collections.abc import Sequence

from rankpump._cli import torchrun_flags, values
from rankpump._cli.parser import Parser, add_output_flags

_DESCRIPTION = """\
Starts N ranks (processes) of a command and shows all their output. If one fails, it stops the
others and says which was the cause. Each gets RANK, WORLD_SIZE and torchrun's other variables.

examples:
  rankpump run -n 4 train.py --epochs 3
  rankpump run -n gpu --ranks 0 --stderr-ranks all --log-dir logs train.py
  rankpump run -n gpu --slurm --max-restarts 2 --log-dir logs train.py
  rankpump run -n 8 --hosts 'node[01-16]' train.py"""

_EPILOG = """\
As in torchrun, --nproc-per-node is -n, --shutdown-timeout is --stop-timeout, and any flag may have _ for -.
Ctrl-\\ shows where Python ranks are, if py-spy is installed. The job goes on.

exit status:
  the code of the rank that caused the failure (128 + N for signal N), or
  2         bad usage                 126, 127  a rank cannot start
  74        a log or console failed   128 + N   interrupted by signal N
  124       timed out or hung         141       the reader of stdout left
"""


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = build_parser()
    options = parser.parse_args(argv)
    options.command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not options.command:
        parser.error("give a module to run" if options.module else "give a command to run")
    torchrun_flags.translate(parser, options)
    for name, flag, value in (
        ("MASTER_ADDR", "addr", options.master_addr),
        ("MASTER_PORT", "port", options.master_port),
    ):
        if value is not None and (given := dict(options.env).get(name, str(value))) != str(value):
            parser.error(f"--master-{flag} {value} and --env {name}={given} contradict each other")
    if options.restart_delay is not None and options.max_restarts is None:
        parser.error("--restart-delay is the wait before a restart, so give --max-restarts too")
    if options.merge_stderr and options.stderr_ranks is not None:
        parser.error("--stderr-ranks and --merge-stderr cannot be used together: the ranks would have no stderr")
    return options


def build_parser() -> Parser:
    parser = Parser(
        "rankpump run", "rankpump run -n N [options] [--] COMMAND...", _DESCRIPTION, _EPILOG, lists_help=False
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    seconds = {"type": values.seconds, "metavar": "SECONDS"}

    add = add_main = parser.group("main options")
    add("-n", type=values.rank_count, help="ranks on each node: a number, gpu, cpu or auto (default: 1)")
    add("-m", "--module", action="store_true", help="COMMAND is a Python module, as in `python -m`")
    add("--hosts", metavar="A,B", help="run on these by ssh; node[01-16], user@host and host:N work")
    add("--slurm", action="store_true", help="run on all nodes of this Slurm allocation, from sbatch or salloc")
    add(
        "--max-restarts",
        type=values.natural,
        metavar="N",
        help="start all ranks again after a failure or a hang, up to N times",
    )
    add(
        "--stdin",
        type=values.readers,
        metavar="WHO",
        help="who gets our input: a rank, all, none, or prompt (default: 0, unless a terminal)",
    )

    add = parser.group("what ranks get")
    add(
        "--env",
        type=values.variable,
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="set, or pass on, a variable (repeatable)",
    )
    add("--pty", action="store_true", help="a pseudo-terminal for each stream, so that programs do not buffer")
    add("--merge-stderr", action="store_true", help="send each rank's stderr into its stdout, in exact order")

    add = parser.group("failures and hangs")
    add("--hang-timeout", **seconds, help="when no rank prints for this long, show their stacks and stop them")
    add("--warn-silent", **seconds, help="warn of ranks that have stopped printing for this long")
    add("--progress", metavar="REGEX", help="only lines that match count for --hang-timeout and --warn-silent")
    add("--keep-going", action="store_true", help="let the other ranks go on when one fails")
    add("--restart-delay", **seconds, help="wait this long before each restart")

    add = parser.group("starting and stopping")
    add("--ready", metavar="TEXT", help="fail unless each rank prints a line with TEXT")
    add("--ready-timeout", **seconds, help="how long the ranks have to print that line")
    add("--timeout", **seconds, help="stop the ranks after this long")
    add(
        "--stop-timeout",
        **seconds,
        help="for ranks to save before SIGKILL; inf waits (default: 30; 600 after a signal)",
    )
    add("--grace", **seconds, help="how long to read on if a rank's child outlives it; inf waits (default: 10)")

    add = parser.group("other hosts")
    add("--hostfile", metavar="FILE", help="as --hosts, from a file of yours or of PBS, LSF, SGE or MPI")
    add("--ssh", metavar="COMMAND", help="in place of ssh, such as 'ssh -p 2222'")
    add("--srun", metavar="COMMAND", help="in place of srun for --slurm, such as 'srun --container-image=x'")

    add = parser.group("a launcher on each node (under srun, no flag is needed)")
    add("--nnodes", type=values.node_count, metavar="N", help="how many nodes")
    add("--node-rank", type=values.natural, metavar="K", help="which one this is, from 0")
    add("--master-addr", metavar="HOST", help="the name or address of node 0")
    add("--master-port", type=values.port, metavar="PORT", help="a free port there (default on several nodes: 29500)")
    add("--standalone", action="store_true", help="this node alone, whatever Slurm's variables say")

    add_output_flags(parser, "[{rank}] ", add_main=add_main)
    torchrun_flags.add_to(parser)
    return parser
