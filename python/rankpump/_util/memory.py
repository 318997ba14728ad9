"""Advice to the C library's allocator."""

_LARGE_BLOCK = 4 << 20


def keep_freed() -> None:
    """glibc keeps as much freed memory as twice the largest block that it has seen freed.

    Without this block it gives memory back after each batch, and the page faults make a flood a third dearer.
    """
    bytes(_LARGE_BLOCK)
