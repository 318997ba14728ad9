"""Everything in the Python engine that depends on the platform."""

import sys

from rankpump._engine.python.sys.poller import Poller, Source

if sys.platform == "win32":
    from rankpump._engine.python.sys.windows import adopt, write_some
else:
    from rankpump._engine.python.sys.unix import adopt, write_some

__all__ = ["Poller", "Source", "adopt", "new_poller", "write_some"]


def new_poller(thread_reader: bool) -> Poller:
    if sys.platform != "win32" and not thread_reader:
        from rankpump._engine.python.sys.readiness import Readiness

        return Readiness()
    from rankpump._engine.python.sys.threads import Threads

    return Threads()
