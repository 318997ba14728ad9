"""The exact phrases of libraries. They only sharpen a verdict: a test empties these lists, and none turns false.

Each entry is a regular expression that may match anywhere in a line, since frameworks wrap each other's messages. It is
tried on the line with a 0 in place of each digit. Add one only if the general words in words.py do not cover it.
"""

from typing import Literal

Meaning = Literal["peer went away", "peer did not answer", "peer disagreed", "surely own", "to be ignored"]

PHRASES: dict[Meaning, tuple[str, ...]] = {
    "peer went away": (
        # gloo
        r"Connection closed by peer",
        r"(?:Read error|writev) \[[^ ]{1,60}\]:0+: ",
        r"connectFullMesh failed",
        # NCCL
        r"remote process exited or there was a network error",
        r"ncclRemoteError",
        r"NCCL communicator was aborted",
        # torch's store
        r"ailed to recv, got 0 bytes",
        r"(?:sendBytes|recvValue) failed on",
        # JAX, Horovod, MPICH, mlx and Julia
        r"Polled an error from coordination service",
        r"JAX distributed service detected fatal errors",
        r"Horovod has been shut down",
        r"Communication error with rank 0",
        r"was closed by the peer",
        r"ProcessExitedException",
        r"Worker 0+ terminated\.",
    ),
    "peer did not answer": (
        # gloo
        r"Timed out waiting 0+ms for (?:recv|send) operation to complete",
        r"Application timeout caused pair closure",
        r"failed to pass monitoredBarrier",
        # NCCL
        r"Watchdog caught collective operation timeout",
        r"\[TC\]\[rank=0+\]\S* Operation timed out",
        # torch's store
        r"The client socket has timed out",
        r"wait timeout after",
        r"seconds waiting for clients",
        # JAX and DeepEP
        r"[Tt]ask.{0,200}heartbeat timeout",
        r"timeout check failed",
    ),
    "peer disagreed": (
        r"op\.preamble\.length <= op\.nbytes",  # gloo
        r"Detected mismatch between collectives",  # torch
        r"DDP expects same model across all ranks",
        r"Message truncated|MPI_ERR_TRUNCATE",
    ),
    "surely own": (
        r"CUDA error during end event query",
        r"The server socket has failed to listen",
        r"DataLoader worker \(pid",
    ),
    # Ranks print these whether they are at fault or not.
    "to be ignored": (
        r"Some NCCL operations have failed or timed out",
        r"To avoid data inconsistency, we are taking the entire process down",
        r"dump signal",
        r'Failed to check the "should dump" flag',
        r"TCPStore\.cpp:0+\] \[c00d\] (?:sendBytes|recvValue) failed",
        r"destroy_process_group\(\) was not called",
    ),
}
