"""What the benchmarks share: data, peers and the harness. A feature's own are in its bench/ folder."""
