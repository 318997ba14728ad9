"""Drop-ins for the pipe loops of other projects, with their signatures and contracts."""

from rankpump.compat._submitit import copy_process_streams
from rankpump.compat._torch import TailLog

__all__ = ["TailLog", "copy_process_streams"]
