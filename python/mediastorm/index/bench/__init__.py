"""The benchmarks of indexing."""
