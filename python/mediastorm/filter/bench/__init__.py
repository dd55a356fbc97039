"""`bench filter`."""
