"""The engines, which handle every byte: their interface, the choice between them, and the one in Python."""
