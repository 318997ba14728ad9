"""Results made from plain data, with no process."""

from rankpump import RankResult, Receipt, Result
from rankpump._diagnosis.stacks import Stack
from rankpump._model.outcome import Tally


def rank(stderr="", code=1, stopped=False, old=0, quiet=0.0, stack=None, running=False, **fields):
    """`old` is how many of its first bytes came minutes ago, and `quiet` the seconds from its last byte to its end."""
    data = stderr.encode() if isinstance(stderr, str) else stderr
    return {
        "host": None,
        "returncode": None if running else code,
        "stopped": stopped,
        "stdout": None,
        "stderr": Receipt(bytes_read=len(data), tail=data[-4096:], idle=quiet, reason="eof"),
        "_command": "",
        "_running": running,
        "_logs": {},
        "_remark": "",
        "_outputs": {"stderr": (data, old, quiet)} if stopped or (code and not running) else None,
        "_stack_fields": tuple(stack or ()),
        **fields,
    }


def stopped(stderr="", **options):
    return rank(stderr, code=-15, stopped=True, **options)


def at(function, line=19, inside=None):
    """The stack of a rank in the user's `function`, and perhaps `inside` a function of torch that this calls."""
    library = [("/env/site-packages/torch/distributed/distributed_c10d.py", 900, inside)] if inside else []
    return Stack((("train.py", 40, "<module>"), ("train.py", line, function), *library))


def result(*ranks, hung_after=None, has_other_nodes=False):
    """The ranks exited in the order of their numbers."""
    made = {n: RankResult(rank=n, label=str(n), _exit_order=n + 1, **fields) for n, fields in enumerate(ranks)}
    return Result(
        timed_out=bool(hung_after),
        complete=True,
        lost={},
        _ranks=made,
        _tally=Tally().including(made.values()),
        _hung_after=hung_after,
        _has_other_nodes=has_other_nodes,
    )
