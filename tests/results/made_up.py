"""Results made from plain data, with no process."""

from rankpump import Result
from rankpump._diagnosis.diagnosis import Diagnosis
from rankpump._model.evidence import Evidence, ReceiptData, Stack, StreamTail
from rankpump._model.outcome import JobEvidence, Silence, Tally
from rankpump._os import signals


def rank(stderr="", code=1, stopped=False, old=0, quiet=0.0, stack=None, running=False, **fields):
    """`old` is how many of its first bytes came minutes ago, and `quiet` the seconds from its last byte to its end."""
    data = stderr.encode() if isinstance(stderr, str) else stderr
    evidence = Evidence(
        rank=0,
        label="",
        returncode=None if running else code,
        stopped=stopped,
        stderr=ReceiptData(bytes_read=len(data), tail=data[-4096:], idle=quiet, reason="eof"),
        is_running=running,
        signal=signals.name_for_exit(code),
        stack=stack or Stack(),
        outputs={"stderr": StreamTail(data, old, quiet)} if stopped or (code and not running) else {},
    )
    return evidence._replace(**fields)


def stopped(stderr="", **options):
    return rank(stderr, code=-15, stopped=True, **options)


def at(function, line=19, inside=None):
    """The stack of a rank in the user's `function`, and perhaps `inside` a function of torch that this calls."""
    library = [("/env/site-packages/torch/distributed/distributed_c10d.py", 900, inside)] if inside else []
    return Stack((("train.py", 40, "<module>"), ("train.py", line, function), *library))


def result(*ranks, hung_after=None, order=None, **fields):
    """`order` has the ranks' numbers in the order of their exits. By default they rise."""
    order = list(order or range(len(ranks)))
    made = {n: rank._replace(rank=n, label=str(n), exit_order=order.index(n) + 1) for n, rank in enumerate(ranks)}
    job = JobEvidence(made, Tally().including(made.values()), complete=True, **fields)
    return Result(Diagnosis(job._replace(timed_out=True, silence=Silence(hung_after, True)) if hung_after else job))


def from_case(entry):
    """A rank of a case in failures/."""
    code, texts = entry["exit"], {name: entry.get(name, "").encode() for name in ("stdout", "stderr")}
    made = stopped() if code is None else rank(code=code)
    # The cases are from Linux, whose signals Windows lacks.
    signal = {6: "SIGABRT", 9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}.get(
        -code if (code := code or 0) < 0 else code - 128
    )
    receipts = {name: ReceiptData(len(data), data[-4096:], 0.0, "eof") for name, data in texts.items()}
    outputs = {name: StreamTail(data) for name, data in texts.items() if made.outputs}
    return made._replace(outputs=outputs, signal=signal or made.signal, **receipts)
