"""The console as Python draws it: on terminals, in colour, folded or grouped, and on objects that are no files."""
