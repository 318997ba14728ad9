"""Terminals: an emulator for one stream, and the real screen that the streams share. It knows no pump."""
