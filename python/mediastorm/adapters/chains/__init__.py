"""The files, models and messages of `filter`, and its operators' work, free of Flink."""
