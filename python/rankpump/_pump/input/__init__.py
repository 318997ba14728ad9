"""The ranks' stdin."""
