"""Whether one picture is an edited copy of another: the descriptors to ask the index with, and the alignment."""
