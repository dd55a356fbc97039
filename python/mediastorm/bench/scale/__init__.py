"""`bench scale`: one collection that grows to a hundred million vectors, measured as it does."""
