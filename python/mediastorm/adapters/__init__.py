"""The outside world: files, Kafka, Flink's REST API, the stores and the local stack."""
