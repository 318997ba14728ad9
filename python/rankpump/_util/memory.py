"""Advice to the C library's allocator."""

_LARGE_BLOCK = 4 << 20


def keep_freed() -> None:
    """Allocates and frees a large block, since glibc then keeps twice that much freed memory.

    Otherwise it gives memory back after each batch, and the page faults make a flood cost a third more CPU.
    """
    bytes(_LARGE_BLOCK)
