"""Recognise objects and gestures in video. api.py is the way in."""
