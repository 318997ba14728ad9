"""Records a run that is refused before it starts, or its log folder would go on telling of the run before it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from rankpump._launch.request import exit_status_for
from rankpump._model.sink import Sink
from rankpump._pump.assembly import Assembly
from rankpump._sinks.base import BaseSink

_MAX_LINE = 1 << 20


def record(sinks: Iterable[Sink], text: str, exit_status: int) -> None:
    """In each of these sinks that may have stored an earlier result. The caller can use them again afterwards."""
    for sink in sinks:
        if isinstance(sink, BaseSink) and not sink._given_host and sink._may_have_earlier_run():
            with contextlib.suppress(Exception):  # the refusal is the error to tell of
                _record_in(sink, text, exit_status)


def _record_in(sink: BaseSink, text: str, exit_status: int) -> None:
    parts = Assembly([sink], "python", None, _MAX_LINE, "filling")
    parts.loop.post(lambda: parts.table.record_error(text, exit_status))
    parts.close(...)
    sink._given_host = None


@contextlib.contextmanager
def recorded_in(sinks: Iterable[Sink], describe: Callable[[Exception], str] = str) -> Iterator[None]:
    """For an exception from the block."""
    try:
        yield
    except Exception as error:
        record(sinks, describe(error), exit_status_for(error))
        raise
