"""The sinks: where output goes."""
