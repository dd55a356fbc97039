"""The index as it lies in a store: its writers, its merger and its readers."""
