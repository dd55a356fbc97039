"""The public import path of `mpeg7`."""
