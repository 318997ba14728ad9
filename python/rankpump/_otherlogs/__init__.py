"""Reads the logs of other launchers into `Evidence`, for the same diagnosis as a live job gets."""
