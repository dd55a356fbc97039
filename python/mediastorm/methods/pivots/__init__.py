"""Pivots: choosing them by Sparse Spatial Selection, and the lower bounds that distances to them give."""
