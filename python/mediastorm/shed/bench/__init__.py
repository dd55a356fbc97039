"""`bench shed`."""
