"""`bench recognize`."""
