"""Drains the output of many processes to EOF, in whole labelled lines."""

from rankpump._version import VERSION as _VERSION

__version__ = _VERSION

# Each name is imported when it is first used, so that a launcher pays only for what it needs.
_HOMES = {
    "Callback": "_sinks.callback",
    "Capture": "_sinks.capture",
    "Chunk": "_sinks.line",
    "Console": "_sinks.console.sink",
    "Error": "_results.names",
    "Handshake": "_sinks.handshake",
    "HandshakeError": "_results.names",
    "Job": "_job.job",
    "JsonLog": "_sinks.jsonlog",
    "Line": "_sinks.line",
    "Lines": "_sinks.lines",
    "LogDir": "_sinks.folder.sink",
    "Logging": "_sinks.log_records",
    "Logs": "_reading.logs",
    "NotInitializedError": "_results.names",
    "Pump": "_pump.pump",
    "Rank": "_results.names",
    "RankError": "_results.rank_error",
    "RankResult": "_results.rank_result",
    "Receipt": "_results.rank_result",
    "Result": "_results.result",
    "Sink": "_results.names",
    "SinkError": "_results.result",
    "StateError": "_results.names",
    "announce": "_os.announce",
    "open_logs": "_reading.logs",
    "run": "_job.job",
}

TYPE_CHECKING: bool = False  # `typing` is slow to import; without the annotation, Jedi skips the block
if TYPE_CHECKING:
    from rankpump._job.job import Job as Job
    from rankpump._job.job import run as run
    from rankpump._os.announce import announce as announce
    from rankpump._pump.pump import Pump as Pump
    from rankpump._reading.logs import Logs as Logs
    from rankpump._reading.logs import open_logs as open_logs
    from rankpump._results.names import Error as Error
    from rankpump._results.names import HandshakeError as HandshakeError
    from rankpump._results.names import NotInitializedError as NotInitializedError
    from rankpump._results.names import Rank as Rank
    from rankpump._results.names import Sink as Sink
    from rankpump._results.names import StateError as StateError
    from rankpump._results.rank_error import RankError as _RankError
    from rankpump._results.rank_result import RankResult as RankResult
    from rankpump._results.rank_result import Receipt as Receipt
    from rankpump._results.result import Result as Result
    from rankpump._results.result import SinkError as SinkError
    from rankpump._sinks.callback import Callback as Callback
    from rankpump._sinks.capture import Capture as Capture
    from rankpump._sinks.console.sink import Console as Console
    from rankpump._sinks.folder.sink import LogDir as LogDir
    from rankpump._sinks.handshake import Handshake as Handshake
    from rankpump._sinks.jsonlog import JsonLog as JsonLog
    from rankpump._sinks.line import Chunk as Chunk
    from rankpump._sinks.line import Line as Line
    from rankpump._sinks.lines import Lines as Lines
    from rankpump._sinks.log_records import Logging as Logging

    class RankError(_RankError):
        """The job did not succeed, and the message is the report. It is also a `subprocess.CalledProcessError`.

        Its `returncode` is the result's, or 1 if that has none. `cmd` is that of the rank that failed, `output` and
        `stderr` are the last 4 KiB of that rank's streams, and `result` is the whole `Result`.
        """

        result: Result

else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'rankpump' has no attribute {name!r}")
        value = globals()[name] = getattr(__import__(f"rankpump.{_HOMES[name]}", fromlist=[name]), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

    del TYPE_CHECKING
