"""What a record holds. src/queue/batch.rs has the same numbers."""

from typing import Final

MAX_LINE: Final = 1 << 20  # by default, a longer line comes in pieces

BYTES: Final = 0
LINES: Final = 1  # whole lines, each with its LF
REDRAW: Final = 2
PIECE: Final = 3  # of a long line, more of which follows
END: Final = 4  # of the route's stream
MESSAGE: Final = 5  # words of the launcher or of the queue itself
UNFINISHED: Final = 6  # a last line that has no ending
