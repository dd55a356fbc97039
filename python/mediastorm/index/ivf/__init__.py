"""The IVF index: centroids, 8-bit codes, and the kernels that scan a list. It does no I/O."""
