"""The Python verbs, which the command line and the benchmarks also use."""
