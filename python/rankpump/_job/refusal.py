"""Records a run that is refused before it starts. Otherwise its log folder would still show the run before it."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator

from rankpump._model.errors import exit_status_for
from rankpump._model.sink import Sink
from rankpump._pump.parts import PumpParts
from rankpump._sinks.base import free_sink, is_in_use


def record(sinks: Iterable[Sink], text: str, exit_status: int) -> None:
    """Records it in each log folder that may have an earlier run. The caller can use the sinks again afterwards."""
    from rankpump._logdir.writing.sink import LogDir, may_have_earlier_run  # deferred: few jobs are refused

    for sink in sinks:
        if isinstance(sink, LogDir) and not is_in_use(sink) and may_have_earlier_run(sink):
            with contextlib.suppress(Exception):  # the refusal is the error to tell of
                parts = PumpParts([sink], "python", stage="filling")
                parts.loop.post(functools.partial(parts.table.record_error, text, exit_status))
                parts.leaver.close(...)
                free_sink(sink)


@contextlib.contextmanager
def recorded_in(sinks: Iterable[Sink], describe: Callable[[Exception], str] = str) -> Iterator[None]:
    """Records an exception from the block as a refused run."""
    try:
        yield
    except Exception as error:
        record(sinks, describe(error), exit_status_for(error))
        raise
