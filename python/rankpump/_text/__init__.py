"""Framing, filtering, colours and thinning, for the Python engine and the facade alike. It does no I/O."""
