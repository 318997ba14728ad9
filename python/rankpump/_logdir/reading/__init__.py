"""Reads a log folder back: its lines in order of time, its events and its result. Nothing here writes to it."""
