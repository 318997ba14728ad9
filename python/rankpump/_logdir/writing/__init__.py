"""Writes a log folder: the logs, the record of events, and the results."""
