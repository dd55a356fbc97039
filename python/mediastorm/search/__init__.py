"""Queries against a local mirror of the segments, here or in the `search` job. Start at searcher.py."""
