"""Where a rank's output can come from: a process, pipes, pseudo-terminals or files."""
