"""The system calls for pseudo-terminals."""

import os
import sys

if sys.platform == "win32":

    def open_pty() -> tuple[int, int]:
        raise NotImplementedError("pty=True needs a pseudo-terminal of the Unix kind, which Windows lacks")

    def set_size(master: int, columns: int, lines: int) -> None: ...

    def has_unread_output(slave: int) -> bool:
        return False

else:
    import fcntl
    import struct
    import termios
    import tty

    def open_pty() -> tuple[int, int]:
        """The master and the slave. It is raw, or LF would become CRLF and logs would not be exact."""
        master, slave = os.openpty()
        tty.setraw(slave)
        return master, slave

    def set_size(master: int, columns: int, lines: int) -> None:
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def has_unread_output(slave: int) -> bool:
        return any(fcntl.ioctl(slave, termios.TIOCOUTQ, bytes(4)))
