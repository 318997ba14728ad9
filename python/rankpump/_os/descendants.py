"""Picks the platform's way to keep a process and its descendants together: a process group, or a Job Object."""

import sys

if sys.platform == "win32":
    from rankpump._os.job_object import confirm_survivors, start_with_descendants
else:
    from rankpump._os.unix import confirm_survivors, start_with_descendants

__all__ = ["confirm_survivors", "start_with_descendants"]
