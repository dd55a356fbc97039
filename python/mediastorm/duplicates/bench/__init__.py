"""`bench duplicates`."""
