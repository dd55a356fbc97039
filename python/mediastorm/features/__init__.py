"""From pictures to vectors (MPEG-7, SIFT and neural models), and the distances between vectors."""
