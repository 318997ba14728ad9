"""What a forked child must set right, since it has the parent's memory but none of its other threads."""

import os
import sys
import threading
from collections.abc import Callable


def after_each_fork(work: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=work)


def _forget_unfinished_imports() -> None:
    """Lets the child import afresh what another thread was importing at the fork.

    Our threads import many modules at their first use. Python would make the child wait for that thread for ever, and
    has no public call that ends the wait.
    """
    locks = sys.modules["_frozen_importlib"]._module_locks
    for name, weak_lock in list(locks.items()):
        if getattr(weak_lock(), "owner", None) != threading.get_ident():
            locks.pop(name, None)
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                # A package's modules go with it, because only a first import makes them its attributes.
                for part in [part for part in sys.modules if f"{part}.".startswith(f"{name}.")]:
                    del sys.modules[part]


after_each_fork(_forget_unfinished_imports)
