"""From photos to records, here or in the `extract` job."""
