"""What a launcher gets back: errors, `Result` and the report. It is all plain data and text."""
