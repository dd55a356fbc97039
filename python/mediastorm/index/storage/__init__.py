"""A collection as it lies in a store: segments, the manifest that lists them, compaction, and a reader's mirror."""
