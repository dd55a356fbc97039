"""Keep part of a stream, with a chain of classifiers that adapts to the load. api.py is the way in."""
