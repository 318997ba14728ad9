"""In a container the command may be process 1, which must reap every orphan."""

import os
import signal
import sys


def fork_if_init() -> None:
    """Process 1 stays here to reap and to pass signals on, and only its child returns, to be the command.

    The command could not reap them itself without taking exit codes from the threads that wait for the ranks.
    """
    if sys.platform == "linux" and os.getpid() == 1:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        earlier = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        if not (command := os.fork()):
            signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
            return
        while True:
            arrival = signal.sigwaitinfo(signal.valid_signals())
            is_from_terminal = arrival.si_code > 0 and arrival.si_signo != signal.SIGHUP  # the command got it too
            if arrival.si_signo != signal.SIGCHLD and not is_from_terminal:
                os.kill(command, arrival.si_signo)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == command:
                    code = os.waitstatus_to_exitcode(ended[1])
                    os._exit(code if code >= 0 else 128 - code)
