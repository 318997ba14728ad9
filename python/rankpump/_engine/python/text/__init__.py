"""What is done to a stream's bytes on their way to a queue. Nothing here does I/O or takes a lock."""
