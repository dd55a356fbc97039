"""The `pivots` job and command. The algorithm is in index/pivots/, since searches use it too."""
