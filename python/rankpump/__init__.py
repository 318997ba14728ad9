"""Drains the output of many processes to EOF, in whole labelled lines."""

from rankpump._version import VERSION as _VERSION

__version__ = _VERSION

# Each name is imported when it is first used, so that a launcher pays only for what it needs.
_HOMES = {
    "Callback": "_sinks.callback",
    "Capture": "_sinks.capture",
    "Chunk": "_sinks.line",
    "Console": "_console.sink",
    "Error": "_model.errors",
    "Handshake": "_sinks.handshake",
    "HandshakeError": "_model.errors",
    "Job": "_job.job",
    "JsonLog": "_sinks.jsonlog",
    "Line": "_sinks.line",
    "Lines": "_sinks.lines",
    "LogDir": "_logdir.writing.sink",
    "LogFile": "_sinks.logfile",
    "Logging": "_sinks.log_records",
    "Logs": "_logdir.reading.logs",
    "NotInitializedError": "_model.errors",
    "Pump": "_pump.pump",
    "Rank": "_model.rank",
    "RankError": "_results",
    "RankResult": "_results",
    "Receipt": "_results",
    "Result": "_results",
    "Sink": "_model.sink",
    "SinkError": "_results",
    "StateError": "_model.errors",
    "announce": "_os.announce",
    "open_logs": "_logdir.reading.logs",
    "run": "_job.job",
}

TYPE_CHECKING: bool = False  # `typing` is slow to import; without the annotation, Jedi skips the block
if TYPE_CHECKING:
    from rankpump._console.sink import Console as Console
    from rankpump._job.job import Job as Job
    from rankpump._job.job import run as run
    from rankpump._logdir.reading.logs import Logs as Logs
    from rankpump._logdir.reading.logs import open_logs as open_logs
    from rankpump._logdir.writing.sink import LogDir as LogDir
    from rankpump._model.errors import Error as Error
    from rankpump._model.errors import HandshakeError as HandshakeError
    from rankpump._model.errors import NotInitializedError as NotInitializedError
    from rankpump._model.errors import StateError as StateError
    from rankpump._model.rank import Rank as Rank
    from rankpump._model.sink import Sink as Sink
    from rankpump._os.announce import announce as announce
    from rankpump._pump.pump import Pump as Pump
    from rankpump._results import RankError as RankError
    from rankpump._results import RankResult as RankResult
    from rankpump._results import Receipt as Receipt
    from rankpump._results import Result as Result
    from rankpump._results import SinkError as SinkError
    from rankpump._sinks.callback import Callback as Callback
    from rankpump._sinks.capture import Capture as Capture
    from rankpump._sinks.handshake import Handshake as Handshake
    from rankpump._sinks.jsonlog import JsonLog as JsonLog
    from rankpump._sinks.line import Chunk as Chunk
    from rankpump._sinks.line import Line as Line
    from rankpump._sinks.lines import Lines as Lines
    from rankpump._sinks.log_records import Logging as Logging
    from rankpump._sinks.logfile import LogFile as LogFile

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
