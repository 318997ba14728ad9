"""Importing this puts one shared pump in place of the threads and the helper process of Horovod's `safe_shell_exec`."""

import contextlib
import sys

from horovod.runner.common.util import safe_shell_exec

from rankpump import LogFile, Pump

PUMP = Pump()


def _log(file, name, index, is_dated, streams=None):
    prefix = "{time:%a %b %e %T %Y}" * is_dated + f"[{index}]<{name}>:"
    return LogFile(file, "" if None in (index, name) else prefix, streams=streams)


def prefix_connection(src_connection, dst_stream, prefix, index, prefix_output_with_timestamp):
    rank = PUMP.add_pipes(src_connection, sinks=_log(dst_stream, prefix, index, prefix_output_with_timestamp))
    rank.wait()
    rank.forget()


def execute(command, env=None, stdout=None, stderr=None, index=None, events=None, prefix_output_with_timestamp=False):
    files = {"stdout": stdout or sys.stdout, "stderr": stderr or sys.stderr}
    sinks = [_log(file, name, index, prefix_output_with_timestamp, name) for name, file in files.items()]
    rank = PUMP.spawn(command, shell=True, env=env, stdin=None, sinks=sinks)
    try:
        while rank.returncode is None and not any(event.is_set() for event in events or ()):
            with contextlib.suppress(TimeoutError):
                rank.wait(0.1 if events else None)
    finally:
        rank.stop(safe_shell_exec.GRACEFUL_TERMINATION_TIME_S)
        code = rank.wait()
        rank.forget()
    return code if code >= 0 else 128 - code


safe_shell_exec.prefix_connection, safe_shell_exec.execute = prefix_connection, execute
