"""`Pump` and `Rank`, and the parts that take each rank from added to ended."""
