"""What a launcher and its relays tell each other. Both are of one version, so nothing here is a lasting format.

An attempt begins in three rounds, so that no rank starts until all can:

1. `Greet`, which each relay answers with `Hello`.
2. `Prepare`, which each answers with `Prepared`.
3. `Start`, which each answers with `Started`. The ranks' output follows once there is `Credit` for it.

A relay that cannot do its part answers with `Refused`.
"""

from typing import Literal, NamedTuple

from rankpump._model.evidence import EndOfReading, Killer

# Orders. srun gives each of them to every relay.


class Greet(NamedTuple):
    what_to_count: str  # "gpu", "cpu" or "auto" if the nodes are to count those, else empty
    env: dict[str, str]


class Invocation(NamedTuple):
    args: list[str]
    env: dict[str, str]


class Prepare(NamedTuple):
    sizes: list[int]  # how many ranks each node has
    programs: list[Invocation]  # one for all ranks, or one for each
    python: str  # the launcher's own
    attempt: int
    run_id: str
    address: str
    port: int
    window: int  # how many bytes of output a relay may send ahead of the launcher's sinks
    leftovers: dict[str, list[int]]  # by host: the sessions of earlier ranks that may not have ended yet
    variables: dict[str, str]  # of the launcher's, which srun has not passed on
    # The rest are options of the job.
    cwd: str
    stdin: str | int
    pty: bool
    merge_stderr: bool
    grace: float | None
    stop_timeout: float | None
    max_restarts: int
    master_addr: str | None
    master_port: int | None


class Start(NamedTuple):
    pass


class Credit(NamedTuple):
    taken: dict[str, int]  # by node: how many of its bytes of output the launcher has taken in all


Action = Literal["signal process", "signal program", "signal session", "stop", "stop unless Slurm does", "kill"]
"""After a TERM to the launcher, Slurm may be about to send the ranks one too. So that stop first waits for it."""


class Signal(NamedTuple):
    action: Action
    number: int
    ranks: list[int]


class Input(NamedTuple):
    rank: int
    data: str  # the bytes as Latin-1; empty for EOF


class Script(NamedTuple):
    node: int
    text: str


Order = Greet | Prepare | Start | Credit | Signal | Input | Script

# Reports.


class Hello(NamedTuple):
    host: str
    rank_count: int  # 0 unless `Greet` has asked it to count
    address: str  # node 0 alone gives these two
    port: int


class Prepared(NamedTuple):
    pass


class Started(NamedTuple):
    pids: list[int]  # of its ranks, in order; fewer if it has also sent `Refused`


class Refused(NamedTuple):
    status: int  # the exit status that the error calls for
    text: str


class Exited(NamedTuple):
    """A rank's first process has exited."""

    rank: int
    code: int
    killer: Killer | None


class Gone(NamedTuple):
    """No process is left of a rank that was to be stopped."""

    rank: int


class Ended(NamedTuple):
    """All of a rank's output has been sent."""

    rank: int
    reasons: dict[str, EndOfReading]  # by stream


class GotSignal(NamedTuple):
    """The relay itself has got a signal that is meant for the job."""

    number: int


class Warned(NamedTuple):
    text: str


class ScriptPrinted(NamedTuple):
    line: str


class Beat(NamedTuple):
    pass


BEAT = 10.0
"""A relay sends a `Beat` this often."""

Report = Hello | Prepared | Started | Refused | Exited | Gone | Ended | GotSignal | Warned | ScriptPrinted | Beat
