"""The `index` job and the stored index. phases.py has the paper's four phases, and job.py their Flink graph."""
