"""Pivots: Sparse Spatial Selection, and the lower bounds that distances to pivots give. It does no I/O."""
