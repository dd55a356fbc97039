"""Queries against a local mirror of the segments, here or in the `search` job. searcher.py is the way in."""
