"""Reads what ranks printed and where they stood, and says which one caused a failure. It is all pure functions."""
