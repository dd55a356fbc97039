"""Account for every offset of a collection's input topics, whatever Kafka skips, expires or loses."""
