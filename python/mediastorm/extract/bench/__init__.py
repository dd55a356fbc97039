"""The benchmarks of extraction, and of each kind of features."""
