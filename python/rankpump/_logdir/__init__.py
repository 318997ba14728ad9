"""Log folders: their format, and the code that writes and reads them."""
