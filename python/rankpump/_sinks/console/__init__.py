"""`Console`, and the writing that Python does for it: on terminals, in colour, folded, grouped, or to objects."""
