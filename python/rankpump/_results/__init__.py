"""What a launcher gets back: `Result` and its parts, as read-only views of the evidence."""
