"""`Console`, the painters that write where the engine cannot, and the emulator and the screen for terminals."""
