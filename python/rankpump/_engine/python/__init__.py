"""The Python engine. Each module is the twin of the file in src/ with the same name, which has the reasons."""
