"""Chains of classifiers that tune their own thresholds, and a simulator of them."""
