"""Whether a photo is an edited copy of one in a collection. verifier.py is the way in."""
