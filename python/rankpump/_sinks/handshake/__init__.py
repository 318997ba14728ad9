"""`Handshake`, and a wait for its lines."""
