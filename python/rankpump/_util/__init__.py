"""Tools that know nothing of rankpump: argument checks, deadlines, number ranges, threads, a disk spool."""
