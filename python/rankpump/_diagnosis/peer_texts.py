"""The words with which libraries say that a peer is gone. A rank that fails with only these is a victim.

Each entry is a regular expression that may match anywhere in a message, since frameworks wrap each other's messages.
"""

import functools
import re

from rankpump._model.evidence import PeerFailure

WENT_AWAY = (
    # gloo. A reset counts only after gloo's "[address]:port", because any client of a service can get one.
    r"Connection closed by peer",
    r"\]:\d{1,5}: (?:Connection reset by peer|Broken pipe)",
    # NCCL
    r"Some NCCL operations have failed or timed out",
    r"remote process exited or there was a network error",
    r"ncclRemoteError",
    # torch's TCPStore
    r"ailed to recv, got 0 bytes",
    r"sendBytes failed on",
    r"recvValue failed on",
    r"DistNetworkError: (?:Connection reset by peer|Broken pipe)",
    # JAX
    r"Polled an error from coordination service",
    r"JAX distributed service detected fatal errors",
    # mlx
    r"connection to a peer was lost",
    r"was closed by the peer",
    r"Too many send/recv errors",
    # Julia
    r"ProcessExitedException",
    r"Worker \d{1,9} terminated\.",
)

DID_NOT_ANSWER = (
    # gloo
    r"Timed out waiting \d{1,12}ms for (?:recv|send) operation to complete",
    r"Application timeout caused pair closure",
    r"failed to pass monitoredBarrier",
    # NCCL
    r"Watchdog caught collective operation timeout",
    # torch's TCPStore
    r"The client socket has timed out",
    r"wait timeout after",
    r"seconds waiting for clients",
    # JAX. Services have heartbeats too, but it calls its ranks tasks.
    r"[Tt]ask.{0,200}heartbeat timeout",
    # Python's threading and multiprocessing
    r"BrokenBarrierError",
)

OWN_FAULTS = (
    # NCCL's watchdog reports a fault of the rank's own GPU along with its usual words.
    r"CUDA error: ",
    r"device-side assert triggered",
    r"CUDA out of memory",
    r"The server socket has failed to listen",
    r"MPI_ABORT was invoked on rank",
    # The exceptions of these clients are about a service, even if they speak of a peer or a heartbeat.
    *(
        rf"{client}\.[\w.]{{0,80}}: "
        for client in "aiohttp botocore httpx kafka pika psycopg psycopg2 pymongo redis requests urllib3".split()  # noqa: SIM905
    ),
)
"""A message with one of these is the rank's own failure, whatever else it says."""


@functools.lru_cache(maxsize=64)
def peer_failure_in(message: str) -> PeerFailure | None:
    if _has(DID_NOT_ANSWER, message):
        return None if _has(OWN_FAULTS, message) else "did not answer"
    return "went away" if _has(WENT_AWAY, message) and not _has(OWN_FAULTS, message) else None


def _has(patterns: tuple[str, ...], message: str) -> bool:
    # One search for each is several times faster than one for all, since each begins with plain text.
    return any(re.search(pattern, message) for pattern in patterns)
