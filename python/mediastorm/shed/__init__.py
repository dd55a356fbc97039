"""Classify many sources while reading only a share of them. api.py is the way in."""
