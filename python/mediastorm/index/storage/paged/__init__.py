"""Paged segments: those of a large collection, which a reader fetches a page at a time, as it needs them."""
