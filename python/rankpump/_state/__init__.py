"""A pump's state, and the one thread that owns it. Sinks and the pump's own parts read it and hear its events."""
