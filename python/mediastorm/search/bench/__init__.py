"""The benchmarks of search."""
