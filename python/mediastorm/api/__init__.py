"""The Python API, which the command line and the benchmarks also use."""
