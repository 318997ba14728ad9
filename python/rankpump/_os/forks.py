"""What a forked child must set right, since it has the parent's memory but none of its other threads."""

import os
import sys
import threading
from collections.abc import Callable

from rankpump._os import threads


def after_each_fork(work: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=work)


def _forget_unfinished_imports() -> None:
    """Lets the child import afresh what one of our threads was importing at the fork.

    Our threads import many modules at their first use. Python would make the child wait for that thread for ever, and
    has no public call that ends the wait. What the program's own threads were importing is left to the program.
    """
    locks = sys.modules["_frozen_importlib"]._module_locks
    for name, weak_lock in list(locks.items()):
        owner = getattr(weak_lock(), "owner", None)
        is_ours = owner is None or owner in threads.running or name.startswith("rankpump")
        if is_ours and owner != threading.get_ident():
            locks.pop(name, None)
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                # Submodules are forgotten too: only their first import makes them attributes of the package.
                for part in [part for part in sys.modules if f"{part}.".startswith(f"{name}.")]:
                    del sys.modules[part]
    threads.running.intersection_update({threading.get_ident()})


after_each_fork(_forget_unfinished_imports)
