"""The built-in stages of a pipeline."""
