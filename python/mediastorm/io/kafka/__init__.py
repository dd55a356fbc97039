"""Kafka for clients. The jobs' source and sink are in runtime/flink/."""
