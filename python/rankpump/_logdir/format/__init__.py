"""The stored format, for its writer and its readers alike. docs/log-format.md describes it for users.

Later releases must read all of it. They may add events and fields, so a reader ignores those that it does not know.
"""
