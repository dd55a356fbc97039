"""`bench pivots`."""
