"""A `multiprocessing` child, as the pump polls and signals it."""

import math
import os
import signal
import sys
import time
from typing import Any

from rankpump._os import liveness
from rankpump._os.process import Process, ProcessControl

if sys.platform != "win32":
    from rankpump._os.workers.shared_exit import share

if sys.platform == "linux":
    from rankpump._os.workers.children import Descendants

_LATE_CODE = 1.0  # the seconds to wait for another thread to store the exit code that it has collected


class WorkerProcess(Process):
    """A worker, with those methods of a `subprocess.Popen` that need no pipe."""

    stdin = stdout = stderr = None

    def __init__(self, name: str, popen: Any) -> None:
        """`popen` is the `_popen` of a `Process` that has been started."""
        self.args, self.pid = name, int(popen.pid)
        self.returncode: int | None = None
        self.is_code_lost = False
        self.was_terminated = False  # by `multiprocessing`, as a `Pool` does at the end of its `with` block
        self._popen = popen
        if sys.platform != "win32":
            share(popen)
        self._give_up_at = math.inf

    def poll(self) -> int | None:
        if (popen := self._popen) and (code := self._code_of(popen)) is not None:
            # On Windows only `terminate` gives a code below 0.
            self.was_terminated = sys.platform == "win32" or -code in popen.signals_sent
            self.returncode, self._popen = code, None  # its descriptors are closed when nobody has it any more
        return self.returncode

    def send_signal(self, sig: int) -> None:
        if self.poll() is None and (popen := self._popen) and self._give_up_at == math.inf:
            if sys.platform == "win32" and sig == signal.SIGTERM:
                popen.terminate()
            elif sys.platform == "win32":
                raise ValueError(f"a worker of multiprocessing on Windows can get only SIGTERM, not signal {sig}")
            else:
                os.kill(popen.pid, sig)

    def _code_of(self, popen: Any) -> int | None:
        if sys.platform == "win32":
            code: int | None = popen.poll()
        else:
            popen.collect_unless_busy()
            code: int | None = popen.code
            if code is None and popen.is_code_gone and not liveness.is_running(self.pid):
                self._give_up_at = min(self._give_up_at, time.monotonic() + _LATE_CODE)
                if time.monotonic() >= self._give_up_at:
                    code, self.is_code_lost = 0, True
        return code


class WorkerControl(ProcessControl):
    process: WorkerProcess
    shares_terminal = True

    def poll(self) -> int | None:
        code, self.is_code_lost = self.process.poll(), self.process.is_code_lost
        return code

    def was_stopped_by_its_owner(self, code: int) -> bool:
        return self.process.was_terminated and code < 0

    if sys.platform == "linux":
        _descendants: Descendants | None = None
        _are_descendants_asked = False

        def terminate(self) -> None:
            if self.process.poll() is None:
                self._descendants = Descendants(self.process.pid)
            super().terminate()

        def kill(self) -> None:
            super().kill()
            if self._descendants:
                self._descendants.send_signal(signal.SIGKILL)

        def may_have_survivors(self) -> bool:
            """Asks the descendants of a worker that has exited to end, and says whether any still runs."""
            if self._descendants and not self._are_descendants_asked:
                self._are_descendants_asked = True
                self._descendants.send_signal(signal.SIGTERM)
            return bool(self._descendants and self._descendants.running())
