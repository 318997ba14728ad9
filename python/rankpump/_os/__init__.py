"""What the operating system offers, made alike on all: processes, descriptors, files and Win32."""
